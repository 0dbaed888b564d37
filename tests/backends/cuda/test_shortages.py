"""What users are told when CuPy, CUDA, a recent card or memory is missing."""

import re
import subprocess
import sys

import numpy as np
import pytest

import graphc as mx
from graphc._runtime import devices as runtime_devices
from tests.compiler.test_dense_blocks import dense_network
from tests.support.harness import assert_close, bind, fill_like_a_network

pytestmark = pytest.mark.cuda

S = mx.sym
x = S.Variable("x")
SHAPE = (4, 3, 8, 8)
CUDA_12_6 = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90)
CUDA_12_8 = (*CUDA_12_6, 100, 101, 120)


@pytest.fixture(autouse=True)
def no_open_gpu(monkeypatch):
    monkeypatch.setattr(runtime_devices, "_gpus", {})


def test_planning_needs_no_cupy():
    program = (
        "import sys; sys.modules['cupy'] = None; import graphc as mx\n"
        "plan = mx.sym.FullyConnected(mx.sym.var('x'), num_hidden=2).plan(mx.gpu(), x=(3, 4))\n"
        "print(plan, plan.stage('kernels'))"
    )
    text = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "training on gpu(0)" in text
    assert "__global__" in text


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\): CuPy cannot be imported.*pip install"):
        x.simple_bind(mx.gpu(), x=(1,))


def test_no_driver(real_cupy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    program = "import graphc as mx; mx.nd.ones(1, mx.gpu())"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert re.search(r"MXNetError: Cannot use gpu\(0\): .*no NVIDIA driver", done.stderr)


def test_no_compiler(emulated_gpu, monkeypatch):
    def fail():
        raise RuntimeError("libnvrtc.so.13 was not found")

    monkeypatch.setattr(sys.modules["cupy"].cuda.nvrtc, "getVersion", fail)
    with pytest.raises(mx.MXNetError, match=r"cannot load NVRTC.*pip install"):
        mx.nd.ones(1, mx.gpu())


def test_no_memory_for_the_first_step(emulated_gpu):
    executor = (x + 1).simple_bind(mx.gpu(), x=(2, 2))
    emulated_gpu.limit_bytes = emulated_gpu.used_bytes
    with pytest.raises(mx.MXNetError, match="out of memory: the plan needs"):
        executor.forward()


def test_no_such_gpu(emulated_gpu):
    with pytest.raises(mx.MXNetError, match=r"gpu\(2\).*from 0 to 1"):
        mx.nd.ones(1, mx.gpu(2))


def test_no_memory(emulated_gpu):
    symbol = dense_network(1)
    needed = symbol.plan(mx.gpu(), data=SHAPE).total_bytes
    for emulated_gpu.limit_bytes in (100, needed - 100):
        with pytest.raises(mx.MXNetError, match=f"out of memory: the plan needs {needed:,} bytes"):
            symbol.simple_bind(mx.gpu(), data=SHAPE)


def test_a_batch_that_does_not_fit_loses_nothing(emulated_gpu):
    symbol = dense_network(1)
    executor = bind(symbol, fill_like_a_network(symbol, data=SHAPE), mx.gpu())
    before = executor.forward()[0].asnumpy()
    emulated_gpu.limit_bytes = 2 * emulated_gpu.used_bytes
    with pytest.raises(mx.MXNetError, match="out of memory"):
        executor.forward(data=np.ones((60, *SHAPE[1:])))
    np.testing.assert_array_equal(executor.forward()[0].asnumpy(), before)


def test_too_old_a_driver(emulated_gpu):
    emulated_gpu.has_driver = False
    with pytest.raises(mx.MXNetError, match=r"supports CUDA 13.*cupy-cuda12x.*`cuda12`"):
        x.simple_bind(mx.gpu(), x=(1,))


BINDINGS = {
    "shapes": lambda **options: (x + 1).simple_bind(mx.gpu(), x=(1,), **options),
    "arrays": lambda **options: (x + 1).bind(mx.gpu(), [np.zeros(1)], **options),
    "module": lambda **options: mx.mod.Module(x + 1, ["x"], None, context=mx.gpu(), **options).bind(
        [("x", (1,))]
    ),
}


@pytest.mark.parametrize("binding", BINDINGS.values(), ids=BINDINGS)
@pytest.mark.parametrize(
    ("capability", "architectures", "advice"),
    [
        ("70", None, r"7\.0, and NVRTC 13\.0 .*uninstall cupy-cuda13x.*cupy-cuda12x.*`cuda12`"),
        ("37", None, r"3\.7.*No CUDA"),
        ("37", CUDA_12_6, r"3\.7.*No CUDA"),
        ("120", CUDA_12_6, r"12\.0.*a newer CUDA"),
        ("103", CUDA_12_8, r"10\.3.*a newer CUDA"),
    ],
)
def test_a_card_that_nvrtc_lacks_is_refused_at_bind(
    capability, architectures, advice, binding, emulated_gpu
):
    emulated_gpu.capability = capability
    if architectures:
        emulated_gpu.cuda_version, emulated_gpu.architectures = (12, 8), architectures
    with pytest.raises(mx.MXNetError, match=rf"gpu\(0\): it has compute capability {advice}"):
        binding()


@pytest.mark.parametrize("capability", ["61", "70", "121"])
def test_cuda_12_serves_older_cards_and_a_later_minor_version(capability, emulated_gpu):
    emulated_gpu.capability = capability
    emulated_gpu.cuda_version, emulated_gpu.architectures = (12, 8), CUDA_12_8
    assert_close(BINDINGS["arrays"]().forward()[0], [1])


@pytest.mark.parametrize("binding", BINDINGS.values(), ids=BINDINGS)
def test_tf32_without_tensor_cores_is_refused_at_bind(binding, emulated_gpu):
    emulated_gpu.capability = "75"
    with pytest.raises(mx.MXNetError, match=r"7\.5, and TF32 needs compute capability 8\.0"):
        binding(optimizations=mx.Optimizations(tf32=True))


@pytest.mark.parametrize("version", [12, 13])
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a.__setitem__(0, 1),
        lambda a: a + 1,
        lambda a: -a,
        lambda a: a[[0]],
        lambda a: a.astype("float64"),
        lambda a: a.exp(),
        lambda a: (x + 1).eval(mx.gpu(), x=a),
    ],
)
def test_no_headers(use, version, emulated_gpu):
    emulated_gpu.has_headers, emulated_gpu.cuda_version = False, (version, 0)
    with pytest.raises(mx.MXNetError, match=rf"no CUDA headers.*'cupy-cuda{version}x\[ctk\]'$"):
        use(mx.nd.array([1, 2], mx.gpu()))


def use_an_executor():
    executor = (x * x).bind(mx.gpu(), [np.ones(2)])
    executor.forward(x=np.ones(3))
    executor = executor.reshape(x=(2,))
    executor.copy_params_from({"x": np.ones(2)})
    executor.profile(repeats=1)


def train_a_module():
    module = mx.mod.Module(S.MakeLoss(x * S.var("w_weight")), ["x"], None, context=mx.gpu())
    module.bind([("x", (2,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer_params={"momentum": 0.9})
    module.forward_backward(mx.io.DataBatch([mx.nd.ones(2)]))
    module.update()


@pytest.mark.parametrize("work", [use_an_executor, train_a_module])
def test_whichever_call_finds_the_card_full_the_plan_is_named(work, emulated_gpu):
    work()
    calls = emulated_gpu.calls[:]
    assert {"cudaSetDevice", "cudaMemGetInfo", "cudaGraphInstantiate", "cuLaunchKernel"} < {*calls}
    for number in range(len(calls)):
        emulated_gpu.calls, emulated_gpu.contexts, emulated_gpu.failures = [], set(), {number: 2}
        runtime_devices._gpus.clear()
        with pytest.raises(mx.MXNetError, match=r"gpu\(0\) is out of memory: the plan needs \d"):
            work()


def test_a_full_card_without_a_plan_is_a_memory_error(emulated_gpu):
    emulated_gpu.failures = {0: 2}
    with pytest.raises(MemoryError, match="no free memory on GPU 0"):
        mx.nd.zeros(1, mx.gpu())
    assert_close(mx.nd.ones(1, mx.gpu()), [1])


def test_another_fault_is_not_taken_for_a_full_card(emulated_gpu):
    emulated_gpu.failures = {2: 700}
    with pytest.raises(RuntimeError, match="error 700"):
        BINDINGS["shapes"]()
