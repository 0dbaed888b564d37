"""Threads, other processes, interrupts, dropped executors and very large networks."""

import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import graphc as mx
from backends.cpu import jit
from backends.cpu.maps import ParallelMap
from backends.cpu.runner import Worker
from backends.cpu.target import host_target
from graphc._support.collector import collector_paused
from tests import ROOT
from tests.support.harness import bind, fill_like_a_network, run_step

S = mx.sym


def small_executor(**options):
    symbol = S.Dropout(mx.zoo.densenet(10).get_children()[0])
    values = fill_like_a_network(symbol, data=(4, 3, 16, 16))
    return bind(symbol, values, mx.cpu(), **options)


def bits(executor=None):
    return b"".join(x.tobytes() for x in run_step(executor or small_executor()).values())


@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_a_dropped_executor_frees_its_memory_without_the_collector(grad_req):
    with collector_paused():
        executor = small_executor(grad_req=grad_req)
        executor.forward(data=np.ones((9, 3, 16, 16)))
        bits(executor)
        held = [executor._bound.arena.memory, executor.arg_arrays[1]._data]
        references = [weakref.ref(elements.base) for elements in held]
        del executor, held
        assert [reference() is None for reference in references] == [True, True]


@pytest.mark.exhaustive
def test_steps_and_binds_leave_no_objects_behind():
    def count_after(work, times):
        for _ in range(times):
            work()
        gc.collect()
        return len(gc.get_objects())

    executor, rows = small_executor(), iter([1, 2, 3, 4] * 100)

    def step():
        run_step(executor, data=np.ones((next(rows), 3, 16, 16)))

    def rebind():
        S.FullyConnected(S.var("x"), num_hidden=2).simple_bind(mx.cpu(), x=(2, 2)).forward()

    for work in step, rebind:
        settled = count_after(work, 20)
        assert count_after(work, 100) - settled < 20


def test_threads_take_turns_at_one_executor():
    executor = small_executor()
    images = executor.arg_dict["data"].asnumpy()
    expected = executor.forward()[0].asnumpy()
    barrier = threading.Barrier(4)

    def predict(_):
        for _ in range(20):
            executor.forward(data=images)
            barrier.wait()  # so that nothing writes while this reads
            result = executor.outputs[0].asnumpy()
            barrier.wait()
            assert result.tobytes() == expected.tobytes()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(predict, range(4)))


def test_new_parameters_wait_for_the_step_under_way():
    executor = S.square(S.var("x")).simple_bind(mx.reference(), x=(1,))
    with ThreadPoolExecutor(1) as pool, executor._bound.arena.lock:
        wait([pool.submit(executor.copy_params_from, {"x": [3]})], timeout=0.2)
        assert executor.arg_dict["x"].asscalar() == 0
    assert executor.arg_dict["x"].asscalar() == 3


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_gives_the_same_bits(method):
    expected = bits()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(bits).get(timeout=300) == expected


def compile_a_kernel():
    return jit.address_of(Worker("float64"), host_target()) > 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_fork_while_another_thread_compiles_can_compile():
    is_held = threading.Event()

    def hold():
        with jit.fork_lock:
            is_held.set()
            time.sleep(0.2)

    threading.Thread(target=hold).start()
    is_held.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compile_a_kernel).get(timeout=60)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_fork_while_another_thread_runs_an_executor_can_run_it():
    executor, expected = small_executor(), bits()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(bits(executor) != expected), daemon=True
    )
    with executor._bound.arena.lock:
        worker.start()
    worker.join(timeout=20)
    worker.kill()
    assert worker.exitcode == 0


def test_the_collector_resumes_when_a_pause_ends_as_another_begins(monkeypatch):
    other, is_enabled = collector_paused(), gc.isenabled

    def look_and_then_end_the_other():
        found = is_enabled()
        other.__exit__(None, None, None)
        return found

    other.__enter__()
    monkeypatch.setattr(gc, "isenabled", look_and_then_end_the_other)
    with collector_paused():
        pass
    assert is_enabled()


def test_a_cache_entry_that_cannot_be_replaced_leaves_no_litter(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    code = jit._cached_code(Worker(), host_target())
    (entry,) = tmp_path.iterdir()
    entry.unlink()
    entry.mkdir()
    assert jit._cached_code(Worker(), host_target()) == code
    assert list(tmp_path.iterdir()) == [entry]


def test_a_cache_that_processes_fill_at_once_or_that_another_cpu_filled(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    kernel, target = Worker(), host_target()
    jit._cached_code(kernel, replace(target, processor="generic", features=""))
    (foreign,) = tmp_path.iterdir()
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        (code,) = set(pool.starmap(jit._cached_code, [(kernel, target)] * 3, chunksize=1))
    (own,) = set(tmp_path.iterdir()) - {foreign}
    own.write_bytes(foreign.read_bytes())
    assert (
        jit._cached_code(kernel, target) == code == jit.object_code(kernel.source(target), target)
    )


TRAINING = """
import sys
import numpy as np
import graphc as mx

scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=300)
module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
save = lambda *_: (module.save_checkpoint(sys.argv[1], 0, True), print(flush=True))
module.fit(
    mx.io.PrefetchingIter(mx.io.NDArrayIter(np.ones((4, 3000)), np.zeros(4), 2)),
    optimizer="adam",
    epoch_end_callback=save,
    num_epoch=10**9,
)
"""


def test_an_interrupt_stops_training_and_leaves_the_checkpoint_whole(tmp_path):
    """Most of its time goes into saving, so that is where the interrupt mostly lands."""
    command = [sys.executable, "-c", TRAINING, tmp_path / "net"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command,
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        **pipes,
    ) as process:
        assert [process.stdout.readline() for _ in range(3)] == ["\n"] * 3
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert errors.endswith("KeyboardInterrupt\n")
    assert sorted(x.name for x in tmp_path.iterdir()) == [
        "net-0000.params",
        "net-0000.states",
        "net-symbol.json",
    ]
    resumed = mx.mod.Module.load(tmp_path / "net", 0, load_optimizer_states=True)
    resumed.bind([("data", (2, 3000))])
    resumed.init_optimizer(optimizer="adam")
    assert resumed._optimizer.num_update >= 6


def test_kernels_load_after_an_interrupt_in_the_linker(monkeypatch):
    link = jit.llvm.JITLibraryBuilder.link

    def interrupted_link(*arguments):
        link(*arguments)
        raise KeyboardInterrupt

    kernel = ParallelMap(rank=13)  # one that nothing else has loaded
    monkeypatch.setattr(jit.llvm.JITLibraryBuilder, "link", interrupted_link)
    with pytest.raises(KeyboardInterrupt):
        jit.address_of(kernel, host_target())
    monkeypatch.undo()
    assert jit.address_of(kernel, host_target()) > 0


def is_interrupted(work, calls):
    """Raises Ctrl-C in `work`, after so many calls by the modules that hold an executor's state."""
    modules = {f"graphc.executor._{name}" for name in ("bound", "executor", "growth", "visible")}
    modules |= {"graphc._runtime.arena", "graphc._runtime.loaded"}
    passed, tracer = itertools.count(), sys.gettrace()

    def trace(frame, event, argument):
        # Generators and the callbacks of weak references may run where exceptions are only printed.
        is_plain = frame.f_code.co_name.isidentifier() and frame.f_code.co_name != "remove"
        if is_plain and frame.f_back.f_globals["__name__"] in modules and next(passed) == calls:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(tracer)
    return False


@pytest.mark.parametrize("rows", [1, 3], ids=["fewer rows", "more rows"])
@pytest.mark.parametrize("is_by_name", [True, False], ids=["inputs by name", "inputs in place"])
def test_an_interrupt_anywhere_in_a_step_leaves_the_next_one_right(rows, is_by_name):
    def step(executor, **inputs):
        executor.forward(is_train=True, **inputs)
        executor.backward(np.ones(executor.outputs[0].shape))

    for calls in itertools.count():
        executor = S.square(S.var("x")).simple_bind(mx.reference(), x=(2, 1))
        if not is_interrupted(partial(step, executor, x=np.ones((rows, 1))), calls):
            break
        shape = (rows, 1) if is_by_name else executor.arg_dict["x"].shape
        if is_by_name:
            step(executor, x=np.full(shape, 3))
        else:
            executor.arg_dict["x"][:] = 3
            step(executor)
        arrays = executor.arg_dict["x"], executor.outputs[0], executor.grad_dict["x"]
        expected = [np.full(shape, value).tolist() for value in (3, 9, 6)]
        assert [x.asnumpy().tolist() for x in arrays] == expected, calls
    assert calls > 50


def test_a_maximum_of_more_elements_than_float32_can_number_has_no_gradient():
    net, shape = S.Pooling(S.var("x"), global_pool=True, name="whole"), (1, 1, 4097, 4097)
    assert net.plan(grad_req="null", x=shape).total_bytes > 4 * 4097**2
    with pytest.raises(mx.MXNetError, match="'whole' has no gradient in float32"):
        net.plan(x=shape)


@pytest.mark.exhaustive
def test_a_chain_of_fifty_thousand_operators_binds():
    chain = S.var("x")
    for _ in range(50_000):
        chain += 1
    assert chain.eval(x=np.zeros(1))[0].asscalar() == 50_000


@pytest.mark.skipif("GRAPHC_TEST_HUGE" not in os.environ, reason="it needs 18 GiB of memory")
@pytest.mark.parametrize("rows", [1, 2052], ids=["one image", "many images"])
def test_a_tensor_of_more_than_two_to_the_31_elements(rows):
    """Only its last pixel is not zero, so any index that wraps around shows."""
    shape = (rows, 1, 2052 // rows * 128, 128)
    wide = S.Convolution(S.var("x"), kernel=(1, 1), num_filter=64, no_bias=True, name="wide")
    symbol = S.Pooling(S.Dropout(wide, p=1e-12), kernel=(2, 2), stride=(2, 2)).sum((0, 2, 3))
    executor = symbol.simple_bind(mx.cpu(), x=shape)
    assert executor.memory_plan.arena_bytes > 4 * 2**31
    executor.arg_dict["x"][-1, 0, -1, -1] = 2
    weight = np.arange(1.0, 65).reshape(64, 1, 1, 1)
    assert executor.forward(True, wide_weight=weight)[0].asnumpy().tolist() == [*range(2, 130, 2)]
    executor.backward(np.ones(64))
    assert set(executor.grad_dict["wide_weight"].asnumpy().flat) == {2}
    assert executor.grad_dict["x"][-1, 0, -1, -2:].asnumpy().tolist() == [0, weight.sum()]
