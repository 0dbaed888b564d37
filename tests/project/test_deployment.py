"""Containers, Windows, forks at awkward moments, and folders with files of the user's own."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading

import pytest

import graphc as mx
from backends import control_groups
from backends.cpu import target
from backends.cpu.backend import CpuBackend
from graphc._runtime import targets
from tests import ROOT


def run_python(program, folder=ROOT):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-W", "ignore", "-c", program]
    return subprocess.run(
        command,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


@pytest.fixture
def container(tmp_path):
    """A root with both versions of control group, whose limits lie at several levels."""
    files = {
        "proc/self/cgroup": "6:cpuset:/x\n5:cpu,cpuacct:/pod/one\n4:memory:/job\n0::/outer/inner\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "300\n",
        "sys/fs/cgroup/cpu/pod/one/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu/pod/one/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "50000\n",
        "sys/fs/cgroup/outer/inner/memory.max": "max\n",
        "sys/fs/cgroup/outer/inner/cpu.max": "max 100000\n",
        "sys/fs/cgroup/outer/memory.max": "200\n",
        "sys/fs/cgroup/outer/cpu.max": "250000 100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_limits_of_containers_and_jobs_are_found(container):
    assert list(control_groups.memory_limits(container)) == [300, 200]
    assert list(control_groups.cpu_quotas(container)) == [4, 2.5]
    assert list(control_groups.memory_limits(container / "no such system")) == []


@pytest.mark.parametrize(
    ("quotas", "setting", "expected"),
    [
        ([], "1", 1),
        ([], "3,1", 3),
        ([], "64", 4),
        ([], "", 4),
        ([], "0", 4),
        ([8, 2.5], "", 3),
        ([0.1], "2", 1),
        ([9], "", 4),
    ],
)
def test_threads_follow_affinity_quota_and_omp_num_threads(quotas, setting, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 4, 6}, raising=False)
    monkeypatch.setattr(target, "cpu_quotas", lambda: quotas)
    monkeypatch.setattr(target, "_quotas", target._quotas.__wrapped__)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert target.host_threads() == expected


def test_it_imports_plans_and_interprets_without_the_calls_that_windows_lacks(tmp_path):
    program = """
import os, sys
import numpy.random, concurrent.futures.thread, tempfile
for name in "register_at_fork fork sysconf sched_getaffinity pread fchmod getuid".split():
    delattr(os, name)
sys.modules.update(fcntl=None, resource=None, pwd=None)
import graphc as mx
net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2)
assert net.plan(data=(1, 3)).total_bytes
net.simple_bind(mx.reference(), data=(1, 3)).forward()
mx.nd.save("a.params", [mx.nd.array([1])])
writer = mx.recordio.MXRecordIO("a.rec", "w")
writer.write(b"record")
writer.close()
print(mx.recordio.MXRecordIO("a.rec", "r").read(), mx.nd.load("a.params")[0].asnumpy())
"""
    done = run_python(program, tmp_path)
    assert done.stdout == "b'record' [1.]\n", done.stderr


@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_cpu_kernels_say_that_they_do_not_run_on_windows(grad_req, monkeypatch):
    windows = target.Target("x86_64-pc-windows-msvc", "haswell", "+avx2,+fma")
    monkeypatch.setattr(targets, "backend_for", lambda *_: CpuBackend(windows))
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2)
    with pytest.raises(mx.MXNetError, match="WSL"):
        net.simple_bind(mx.cpu(), grad_req, data=(1, 3)).forward()


@pytest.mark.parametrize(
    ("file", "named"), [("planner.py", "planner.py"), ("backends/__init__.py", "backends")]
)
def test_a_file_that_is_in_the_way_is_named_and_not_run(file, named, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("print('run')")
    done = run_python("import graphc", tmp_path)
    assert f"ImportError: {tmp_path / named} is in the way" in done.stderr
    assert not done.stdout


def test_a_folder_of_data_is_not_in_the_way(tmp_path):
    (tmp_path / "planner").mkdir()
    assert run_python("import graphc", tmp_path).returncode == 0


@pytest.mark.parametrize(("file", "is_in_the_way"), [("mine.py", False), ("cpu.py", True)])
def test_a_plain_folder_beside_an_editable_install(file, is_in_the_way, tmp_path):
    program = """
import os, sys
from importlib.machinery import PathFinder

class Editable:  # as setuptools installs it: asked last, and for modules one level down too
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [os.path.join(root, *name.split(".")[:-1])])

root = os.path.dirname(PathFinder.find_spec("graphc").submodule_search_locations[0])
sys.path = [x for x in sys.path if x != root]
sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, Editable)
import graphc
"""
    (tmp_path / "backends").mkdir()
    (tmp_path / "backends" / file).touch()
    done = run_python(program, tmp_path)
    assert ("is in the way" in done.stderr) if is_in_the_way else done.returncode == 0, done.stderr


def test_a_first_step_imports_only_while_forks_wait():
    """A child would wait for ever for a module that another thread was importing."""
    program = """
import sys
import graphc as mx
from backends.forking import fork_lock

def report(event, details):
    if event == "import" and not fork_lock._is_owned():
        print(details[0])

sys.addaudithook(report)
net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=64)
executor = mx.sym.MakeLoss(net).simple_bind(mx.cpu(), memory_budget="min", data=(2, 64, 30, 30))
executor.forward(is_train=True)
executor.backward()
assert "Transform(" in executor.memory_plan.stage("kernels") and str(executor.memory_plan)
"""
    done = run_python(program)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def take_a_step():
    net = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(3, 3), num_filter=8)
    net.simple_bind(mx.reference(), memory_budget="min", data=(2, 3, 9, 9)).forward()
    return gc.isenabled()


def stop_in_a_cached_property(stop):
    def watch(frame, event, _):
        if event == "call" and frame.f_back.f_code.co_name == "__get__" and not gc.isenabled():
            sys.setprofile(None)
            stop()

    sys.setprofile(watch)
    take_a_step()


def stop_in_a_draw(stop):
    with mx.random._generator.bit_generator.lock:
        stop()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("work", [stop_in_a_cached_property, stop_in_a_draw])
def test_a_child_can_bind_and_collect_wherever_another_thread_was(work):
    stopped, forked = threading.Event(), threading.Event()

    def stop():
        stopped.set()
        forked.wait(0.5)  # the fork may be waiting for this thread

    thread = threading.Thread(target=work, args=[stop])
    thread.start()
    assert stopped.wait(20)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked.set()
        assert pool.apply_async(take_a_step).get(timeout=20)
    thread.join()
