"""Faults that are planted in the real kernels must make the emulator fail."""

import re

import pytest

import graphc as mx
from backends.cuda import launches
from backends.cuda.params import Divisor, Struct
from tests.backends.cuda.emulator import KernelFaultError
from tests.backends.cuda.test_tensor_cores import LAYERS, check
from tests.backends.cuda.test_tensor_cores import convolution as convolution_of
from tests.support.harness import bind, fill_like_a_network, run_step

pytestmark = pytest.mark.cuda
S = mx.sym


def convolution(x, filters):
    return S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=filters, no_bias=True)


def step():
    first = convolution(S.Variable("data"), 12)
    symbol = S.MakeLoss(S.BatchNorm(S.Concat(first, convolution(first, 12))))
    run_step(bind(symbol, fill_like_a_network(symbol, data=(2, 4, 6, 6)), mx.gpu()))


def plant(monkeypatch, file, right, wrong):
    read = launches._read
    assert read(file).count(right) == 1
    faulty = read(file).replace(right, wrong)
    monkeypatch.setattr(launches, "_read", lambda name: faulty if name == file else read(name))


def barriers():
    for file in ("gemm", "reductions"):
        for number, line in enumerate(re.findall(r".*__syncthreads.*\n", launches._read(file))):
            yield pytest.param(
                file, "\n" + line, "\n", "race in shared|unwritten", id=f"{file} {number}"
            )


FAULTS = {
    "a write into the next slice": (
        "convolution",
        "has_channel = column < params.channels",
        "has_channel = column <= params.channels",
        "a write outside the views",
    ),
    "a read of the padding": (
        "loaders",
        " & !matrix.is_padding(coords)",
        "",
        "a read outside the views",
    ),
    "two blocks with one tile": (
        "convolution",
        "Index number = blockIdx.x;",
        "Index number = blockIdx.x / 2;",
        "a race in global memory",
    ),
    "a barrier that some threads skip": (
        "reductions",
        "if (rank < half) {",
        "if (rank < half) { __syncthreads();",
        "a divergent barrier",
    ),
    "too short an array": (
        "gemm",
        "elements[rows][N + 4]",
        "elements[8][N + 4]",
        "past the end",
    ),
    "a pitch that breaks vectors": ("mma", "[Extent + 8]", "[Extent + 9]", "a misaligned access"),
    "a number between two words": (
        "basics",
        "Index(*address)",
        "Index(*(const long long*)((const int*)address + 1))",
        "a misaligned access",
    ),
}


def test_the_kernels_as_they_are_have_no_fault(emulated_gpu):
    step()
    assert emulated_gpu.captures == 4


@pytest.mark.parametrize(
    ("file", "right", "wrong", "report"),
    [*barriers(), *(pytest.param(*fault, id=name) for name, fault in FAULTS.items())],
)
def test_a_planted_fault_is_found(file, right, wrong, report, emulated_gpu, monkeypatch):
    plant(monkeypatch, file, right, wrong)
    with pytest.raises(KernelFaultError, match=report):
        step()


@pytest.mark.parametrize(
    ("file", "right", "wrong", "report"),
    [
        ("tensor_cores", "<stages - 2>", "<stages - 1>", "a copy awaits"),
        pytest.param("gemm", "Mma::commit();", "", "a copy awaits", marks=pytest.mark.exhaustive),
    ],
)
def test_a_fault_in_the_pipeline_is_found(file, right, wrong, report, emulated_gpu, monkeypatch):
    plant(monkeypatch, file, right, wrong)
    with pytest.raises(KernelFaultError, match=report):
        check(convolution_of(LAYERS["whole vectors"], "weight gradient", "bfloat16"), mx.gpu())


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("kept < kept_count && reduced", "kept <= kept_count && reduced", "outside the views"),
        ("params.coords(kept, reduced)", "params.coords(kept / 2, reduced)", "a race in global"),
    ],
)
def test_a_fault_of_one_byte_is_found(right, wrong, report, emulated_gpu, monkeypatch):
    plant(monkeypatch, "direct", right, wrong)
    with pytest.raises(KernelFaultError, match=report):
        S.Cast(S.var("x"), dtype="uint8").eval(mx.gpu(), x=mx.nd.ones(5, mx.gpu(), "int8"))


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 112, 1000003, 2**28 + 1, 2**29 - 1])
def test_reciprocals_are_exact_for_every_narrow_index(divisor):
    words, _ = Struct({"x": Divisor(divisor)}).pack("float32")
    reciprocal, shift = (int.from_bytes(words[n : n + 4], "little") for n in (8, 12))
    # The error grows with the dividend, and shows first just below a multiple.
    last = 2**31 // divisor * divisor
    for dividend in (0, divisor - 1, divisor, last - 1, 2**31 - 1):
        assert dividend * reciprocal >> shift == dividend // divisor
