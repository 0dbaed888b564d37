"""What graphc asks of CuPy, and what users see of a GPU."""

import inspect
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import graphc as mx
from benchmarks.gpu import graphc_cost
from benchmarks.networks import Network
from graphc import _devices
from tests.cuda import fake_cupy
from tests.harness import assert_close, bind, fill_like_a_network
from tests.test_dense_blocks import dense_network

S = mx.sym
x = S.Variable("x")
SHAPE = (4, 3, 8, 8)


def public_members(fake, path=""):
    """The dotted names of all that the fake offers in CuPy's place."""
    for name, member in vars(fake).items():
        is_special = name in ("__init__", "__call__", "__dlpack__", "__dlpack_device__")
        is_own = getattr(member, "__module__", fake_cupy.__name__) == fake_cupy.__name__
        if (name[0] != "_" or is_special) and is_own and not inspect.ismodule(member):
            yield path + name, member
            if isinstance(member, type | SimpleNamespace):
                yield from public_members(member, f"{path}{name}.")


def real_parameters(owner, name):
    """Cython gives some signatures only in the first line of a docstring."""
    member = owner if name == "__init__" else getattr(owner, name)
    try:
        return list(inspect.signature(member).parameters)
    except ValueError:
        (listed,) = re.findall(r"^[\w.]+\((.*?)\)(?: ->.*)?$", member.__doc__.splitlines()[0])
        return [part.split("=")[0].split()[-1] for part in listed.split(",") if part.strip()]


@pytest.mark.cuda
def test_the_fake_offers_only_what_cupy_does(real_cupy):
    # Hardware is the fake's own, and graphc gets arrays, kernels and graphs without making them.
    unused = ("Hardware", "ndarray.__init__", "RawKernel.__init__", "cuda.Graph.__init__")
    # These are checked under the names by which cupy.cuda offers them.
    nested = (
        "Device",
        "Stream",
        "Graph",
        "MemoryPool",
        "CUDARuntimeError",
        "get_current",
        "is_memory",
    )
    checked = 0
    for path, member in public_members(fake_cupy):
        if path.startswith(unused + nested):
            continue
        *owners, name = path.split(".")
        owner = real_cupy
        for part in owners:
            owner = getattr(owner, part)
        assert hasattr(owner, name), path
        if inspect.isfunction(member):
            real = [p for p in real_parameters(owner, name) if p != "self"]
            own = [p for p in inspect.signature(member).parameters.values() if p.name != "self"]
            by_position = [p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
            if real != ["args", "kwargs"]:
                assert real[: len(by_position)] == by_position, path
                assert {p.name for p in own if p.kind is p.KEYWORD_ONLY} <= set(real), path
                checked += 1
    assert checked >= 15


@pytest.mark.cuda
class TestWhatIsMissing:
    @pytest.fixture(autouse=True)
    def no_open_gpu(self, monkeypatch):
        monkeypatch.setattr(_devices, "_gpus", {})

    def test_planning_needs_no_cupy(self):
        program = (
            "import sys; sys.modules['cupy'] = None; import graphc as mx\n"
            "plan = mx.sym.FullyConnected(mx.sym.var('x'), num_hidden=2).plan(mx.gpu(), x=(3, 4))\n"
            "print(plan, plan.stage('kernels'))"
        )
        text = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert "training on gpu(0)" in text
        assert "__global__" in text

    def test_no_cupy(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "cupy", None)
        with pytest.raises(mx.MXNetError, match=r"gpu\(0\): CuPy cannot be imported.*pip install"):
            x.simple_bind(mx.gpu(), x=(1,))

    def test_no_driver(self, real_cupy, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        program = "import graphc as mx; mx.nd.ones(1, mx.gpu())"
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=False
        )
        assert re.search(r"MXNetError: Cannot use gpu\(0\): .*no NVIDIA driver", done.stderr)

    def test_no_compiler(self, emulated_gpu, monkeypatch):
        def fail():
            raise RuntimeError("libnvrtc.so.13 was not found")

        monkeypatch.setattr(fake_cupy.cuda.nvrtc, "getVersion", fail)
        with pytest.raises(mx.MXNetError, match=r"cannot load NVRTC.*pip install"):
            mx.nd.ones(1, mx.gpu())

    def test_no_memory_for_the_first_step(self, emulated_gpu):
        executor = (x + 1).simple_bind(mx.gpu(), x=(2, 2))
        emulated_gpu.limit_bytes = emulated_gpu.used_bytes
        with pytest.raises(mx.MXNetError, match="out of memory: the plan needs"):
            executor.forward()

    def test_no_such_gpu(self, emulated_gpu):
        with pytest.raises(mx.MXNetError, match=r"gpu\(2\).*from 0 to 1"):
            mx.nd.ones(1, mx.gpu(2))

    def test_no_tensor_cores(self, emulated_gpu):
        emulated_gpu.capability = "75"
        executor = (x + 1).simple_bind(mx.gpu(), optimizations=mx.Optimizations(tf32=True), x=(1,))
        with pytest.raises(mx.MXNetError, match=r"compute capability 8\.0"):
            executor.forward()

    def test_no_memory(self, emulated_gpu):
        symbol = dense_network(1)
        needed = symbol.plan(mx.gpu(), data=SHAPE).total_bytes
        for emulated_gpu.limit_bytes in (100, needed - 100):
            with pytest.raises(
                mx.MXNetError, match=f"out of memory: the plan needs {needed:,} bytes"
            ):
                symbol.simple_bind(mx.gpu(), data=SHAPE)

    def test_a_batch_that_does_not_fit_loses_nothing(self, emulated_gpu):
        symbol = dense_network(1)
        executor = bind(symbol, fill_like_a_network(symbol, data=SHAPE), mx.gpu())
        before = executor.forward()[0].asnumpy()
        emulated_gpu.limit_bytes = 2 * emulated_gpu.used_bytes
        with pytest.raises(mx.MXNetError, match="out of memory"):
            executor.forward(data=np.ones((60, *SHAPE[1:])))
        np.testing.assert_array_equal(executor.forward()[0].asnumpy(), before)


@pytest.mark.cuda
def test_steps_of_any_size_replay_one_graph_and_allocate_nothing(emulated_gpu):
    executor = dense_network(1).simple_bind(mx.gpu(), data=SHAPE)
    on_device = mx.nd.ones((2, *SHAPE[1:]), mx.gpu())

    def step(data):
        executor.forward(is_train=True, data=data, softmax_label=np.zeros(len(data)))
        executor.backward()
        return emulated_gpu.captures, emulated_gpu.allocations, emulated_gpu.downloads

    assert step(np.ones(SHAPE)) == step(np.ones((3, *SHAPE[1:]))) == step(on_device)
    tables = emulated_gpu.peak_bytes - executor.memory_plan.total_bytes - 4 * on_device.size
    assert 0 < tables < 512


@pytest.mark.cuda
def test_the_benchmark_weighs_only_its_own_executor(emulated_gpu):
    mx.nd.zeros(2**20, mx.gpu())
    symbol = S.SoftmaxOutput(S.FullyConnected(S.Variable("data"), num_hidden=10), name="softmax")
    network = Network("linear", lambda: mx.zoo.Model(symbol, {"data": (2, 3, 4, 4)}))
    cost, planned_bytes = graphc_cost(network, tf32=False)
    assert 0 < cost.peak_bytes - planned_bytes < 512


@pytest.mark.cuda
def test_a_second_gpu(emulated_gpu):
    first = mx.nd.array([1, 2], mx.gpu(0))
    executor = (x * 2).simple_bind(mx.gpu(1), x=(2,))
    (output,) = executor.forward(x=first)
    assert output.context == mx.gpu(1)
    assert emulated_gpu.waits == [0, 1]  # before and after the copy
    output[0] += 1
    assert_close(output[::-1].copyto(first) + 1, [5, 4])
    with pytest.raises(mx.MXNetError, match=r"on gpu\(0\) with one on gpu\(1\)"):
        first + output


@pytest.mark.cuda
def test_a_pinned_batch_may_be_refilled_at_once(emulated_gpu):
    batch = np.ones(3, "float32")
    emulated_gpu.pinned.append(batch)
    (output,) = (x * 2).simple_bind(mx.gpu(), x=(3,)).forward(x=batch)
    batch[:] = 7
    assert_close(output, [2, 2, 2])


@pytest.mark.cuda
def test_an_update_in_place_allocates_nothing(emulated_gpu):
    weight, gradient = mx.nd.ones(3, mx.gpu()), mx.nd.ones(3, mx.gpu())
    before = emulated_gpu.allocations
    weight[:] -= gradient
    assert emulated_gpu.allocations == before


def test_two_imports_of_one_array_are_known_to_overlap(gpu):
    cupy = __import__("cupy")
    own = mx.nd.array(np.arange(5), gpu)
    mx.nd.from_dlpack(cupy.from_dlpack(own))[1:] = cupy.from_dlpack(own)[:-1]
    assert_close(own, [0, 0, 1, 2, 3])


def test_cupy_arrays_as_models_and_indices(gpu):
    theirs = __import__("cupy").asarray(np.array([0, 2]))
    assert mx.nd.zeros_like(theirs).context == gpu
    with pytest.raises(IndexError):
        mx.nd.ones(2, gpu)[theirs]
    assert mx.nd.from_dlpack(theirs).__cuda_array_interface__["data"][0] == theirs.data.ptr
    assert not hasattr(mx.nd.ones(1), "__cuda_array_interface__")


def test_arrays_come_and_go_without_a_copy(gpu):
    cupy = __import__("cupy")
    theirs = cupy.asarray(np.arange(3, dtype="float32"))
    gradient = cupy.zeros(3, "float32")
    executor = (x * x).bind(gpu, [theirs], [gradient])
    theirs[0] = 5
    shared = cupy.from_dlpack(executor.forward(is_train=True)[0])
    executor.backward(theirs)
    assert_close(gradient.get(), [50, 2, 8])
    mx.nd.from_dlpack(theirs)[:] = 3
    executor.forward()
    assert_close(shared.get(), [9, 9, 9])
    assert_close(mx.nd.array([4, 5, 6]).copyto(theirs).get(), [4, 5, 6])


def test_arrays_move_between_contexts(gpu):
    there = mx.nd.array([[1, 2], [3, 4]]).as_in_context(gpu)
    back = (there * np.array([1, 10])).copyto(mx.cpu())
    assert (there.context, back.context) == (gpu, mx.cpu())
    assert_close(back, [[1, 20], [3, 40]])
    assert_close((x + 1).simple_bind(mx.cpu(), x=(2, 2)).forward(x=there)[0], [[2, 3], [4, 5]])
    mx.nd.waitall()


def test_binding_an_array_from_elsewhere_is_refused(gpu):
    with pytest.raises(mx.MXNetError, match=r"'x' is on cpu\(0\), not gpu\(0\)"):
        (x + 1).bind(gpu, [mx.nd.ones(2)])
    with pytest.raises(mx.MXNetError, match=r"gradient 'x' is written to.*on gpu\(0\)"):
        (x + 1).bind(gpu, [np.ones(2, "float32")], [np.ones(2, "float32")])
