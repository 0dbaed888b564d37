"""Products on tensor cores: each way of loading an operand, each tile, and cards that have none."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import graphc as mx
from backends.backend import Task
from backends.cuda import launches
from backends.cuda.backend import CudaBackend
from backends.devices import HOST
from backends.formula import Formula, Function
from backends.instructions import (
    POINTWISE,
    Convolve,
    Epilogue,
    MatMul,
    Prologue,
    Scalar,
    WeightGradient,
    Window,
)
from backends.reference import ReferenceBackend
from backends.sizes import capacities, resized
from backends.views import View, dense_strides
from graphc._runtime.devices import device_for
from tests.backends.cuda.test_windows import BATCH, CONVOLUTIONS, DIRECTIONS, SQUARE, Layer, loaded
from tests.support.rounding import to_bfloat16

SAME = Window((3, 3), (1, 1), (1, 1), (1, 1))
STEM = Window((7, 7), (2, 2), (3, 3), (1, 1))
# max(x + shift, 0), which makes something of the zeros in the padding if it is applied to them.
SHIFTED_RELU = Formula(3, ((Function.ADD, (0, 1)), (Function.MAXIMUM, (3, 2))), (4,))
PRECISIONS = "bfloat16", "TF32"

LAYERS = {
    "whole vectors": Layer(32, 32, (6, 7), SAME),
    "twelve filters": Layer(48, 12, (5, 6), SAME),
    "pairs": Layer(6, 10, (9, 7), SQUARE),
    "a stem": Layer(3, 40, (13, 12), STEM),
    "long sums": Layer(136, 8, (19, 19), Window((3, 3), (1, 1), (0, 0), (1, 1))),
    "one pixel": Layer(72, 20, (1, 1), POINTWISE),
    "one channel": Layer(1, 1, (5, 1), Window((3, 1), (1, 1), (1, 0), (1, 1))),
    "one tap, strided and padded": Layer(8, 16, (7, 8), Window((1, 1), (2, 3), (1, 0), (1, 1))),
    **{x: CONVOLUTIONS[x] for x in ("uneven", "groups", "pointwise", "four sides")},
    "a stride past the image": CONVOLUTIONS["a stride past the image"],
}


def sliced(view, dtype, before):
    """The same shape, as channels of a wider image."""
    wider = resized(view.shape, 1, view.shape[1] + 2 * before)
    strides = dense_strides(wider, (0, *range(2, len(wider)), 1))
    return View(view.buffer, before, view.shape, strides, dtype)


def fused(view):
    shift = View(
        f"{view.buffer} shift", 0, view.shape, (0, 1, *[0] * len(view.shape[2:])), "float32"
    )
    return Prologue(view.shape, (view, shift, Scalar(0.0)), SHIFTED_RELU)


def channels_first(view):
    return loaded(replace(view, strides=dense_strides(view.shape)))


def one_channel_repeated(view):
    return loaded(replace(view, strides=(view.strides[0], 0, *view.strides[2:])))


def convolution(layer, direction, precision, load=loaded, before=0, reducing=None):
    instruction, _ = layer.instruction(direction, reducing)
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    names = ("data", "gradient") if isinstance(instruction, WeightGradient) else ("data",)
    images = {x: load(sliced(getattr(instruction, x).view, dtype, before)) for x in names}
    return replace(instruction, rounds_operands=precision == "bfloat16", **images)


def views_read(instruction):
    prologues = [x for x in vars(instruction).values() if isinstance(x, Prologue)]
    views = [x for prologue in prologues for x in prologue.operands if isinstance(x, View)]
    return [*views, instruction.weight] if isinstance(instruction, Convolve) else views


def whole_buffer(view):
    sizes = np.array(capacities(view.shape))
    return view.offset + int(np.dot(sizes - 1, view.strides)) + 1


def stored(values, dtype):
    if dtype == "bfloat16":
        return (to_bfloat16(values).astype("float32").view("uint32") >> 16).astype("uint16")
    return values.astype(dtype)


def small_integers(view):
    """Their sums are exact in any order."""
    seed = sum(view.buffer.encode())
    return np.random.default_rng(seed).integers(-3, 4, whole_buffer(view)).astype("float32")


def run(backend, device, instruction, batch=BATCH.capacity, fill=small_integers):
    arrays = {x.buffer: stored(fill(x), x.dtype) for x in views_read(instruction)}
    written = [output.view for output in instruction.epilogue.outputs]
    arrays |= {x.buffer: np.full(whole_buffer(x), 12345, x.dtype) for x in written}
    scratch_bytes = backend.scratch_bytes(instruction)
    arrays["arena"] = np.full(scratch_bytes + 16, 0xFF, np.uint8)
    memory = {name: device.take(array).view(np.uint8) for name, array in arrays.items()}
    routine = backend.assemble([Task(instruction, 0, scratch_bytes)]).link(memory, device)
    routine.run({BATCH: batch}, 0)
    return {x.buffer: HOST.take(memory[x.buffer]).view(x.dtype) for x in written}


def check(instruction, gpu, tile=None, batches=(BATCH.capacity, 2)):
    for batch in batches:
        actual = run(CudaBackend(True, tile), device_for(gpu), instruction, batch)
        for name, values in run(ReferenceBackend(), HOST, instruction, batch).items():
            tolerance = 1e-5 if name in ("mean", "variance") else 0
            np.testing.assert_allclose(actual[name], values, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_dense_layer_with_twelve_filters(direction, gpu):
    load = loaded if direction == "transposed" else fused
    check(convolution(LAYERS["twelve filters"], direction, "bfloat16", load, before=4), gpu)


@pytest.mark.sampled(40)
@pytest.mark.parametrize("load", [loaded, fused], ids=["copied", "fused"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("name", LAYERS)
def test_convolution(name, direction, precision, load, gpu):
    check(convolution(LAYERS[name], direction, precision, load), gpu)


def test_channels_that_are_not_neighbours(gpu):
    check(convolution(LAYERS["whole vectors"], "forward", "TF32", channels_first), gpu, batches=[1])


@pytest.mark.sampled(12)
@pytest.mark.parametrize("load", [channels_first, one_channel_repeated])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_other_strides(direction, precision, load, gpu):
    check(convolution(LAYERS["uneven"], direction, precision, load), gpu)


@pytest.mark.sampled(24)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("tile", list(product((64, 128), (16, 32, 64, 128))), ids=str)
def test_every_tile(tile, direction, precision, gpu):
    layer = Layer(136, 136, (5, 9), POINTWISE)
    instruction = convolution(layer, direction, precision, reducing="the batch")
    check(instruction, gpu, tile, batches=[BATCH.capacity])


def batched(orders, precision, sizes=(40, 72, 24)):
    m, k, n = sizes
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    left, right = (
        loaded(View(name, 0, shape, dense_strides(shape, order), dtype))
        for name, shape, order in zip(("a", "b"), ((2, m, k), (2, k, n)), orders, strict=True)
    )
    result = View("result", 0, (2, m, n), dense_strides((2, m, n)), "float32")
    return MatMul("float32", left, right, Epilogue.storing(result), precision == "bfloat16")


@pytest.mark.sampled(8)
@pytest.mark.parametrize("sizes", [(40, 72, 24), (7, 1101, 67)], ids=["vectors", "elements"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("orders", list(product([(0, 1, 2), (0, 2, 1)], repeat=2)), ids=str)
def test_either_operand_runs_either_way(orders, precision, sizes, gpu):
    check(batched(orders, precision, sizes), gpu, batches=[1])


@pytest.mark.sampled(6)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_neither_bits_nor_scratch_depend_on_alignment_or_the_epilogue(direction, precision, gpu):
    """The slices are copied 16 bytes at a time, in smaller pieces, and through registers."""

    def fill(view):
        buffer = np.full(whole_buffer(view), np.nan, "float32")
        shape, strides = capacities(view.shape), [4 * stride for stride in view.strides]
        elements = np.ndarray(shape, "float32", buffer, 4 * view.offset, strides)
        elements[...] = np.random.default_rng(0).normal(size=shape)
        return buffer

    backend, layer = CudaBackend(True), LAYERS["whole vectors"]
    plain = [convolution(layer, direction, precision, before=n) for n in (0, 2, 1)]
    reduced = convolution(layer, direction, precision, reducing="each image")
    first, *others = (run(backend, device_for(gpu), x, fill=fill) for x in (*plain, reduced))
    assert np.isfinite(first["result"]).all()
    for other in others:
        np.testing.assert_array_equal(other["result"], first["result"])
    assert len({backend.scratch_bytes(x) for x in plain}) == 1


@pytest.mark.sampled(6)
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_wide_indices(direction, precision, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check(convolution(LAYERS["uneven"], direction, precision, fused), gpu)


def pretend_architecture(monkeypatch, architecture):
    read, prefix = launches._read, f"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {architecture}\n"
    monkeypatch.setattr(launches, "_read", lambda name: prefix * (name == "basics") + read(name))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_card_without_tensor_cores_multiplies_bfloat16(direction, emulated_gpu, monkeypatch):
    pretend_architecture(monkeypatch, 750)
    check(convolution(LAYERS["twelve filters"], direction, "bfloat16"), mx.gpu())


@pytest.mark.parametrize(
    ("precision", "bits", "architecture"),
    [
        ("TF32", 11, 800),
        ("TF32", 11, 900),
        pytest.param("bfloat16", 8, 750, marks=pytest.mark.exhaustive),
        ("bfloat16", 8, 900),
    ],
)
def test_every_card_rounds_ties_to_even(precision, bits, architecture, emulated_gpu, monkeypatch):
    pretend_architecture(monkeypatch, architecture)
    unit, nan = 2.0 ** (1 - bits), np.uint32(0x7F800001).view("float32")
    given = [1 + unit / 2, 1 + 3 * unit / 2, -1 - unit / 2 - 2.0**-23, 3.4028e38, -np.inf, nan]
    columns = {"a": np.array(given * 2, "float32"), "b": np.ones(2, "float32")}
    instruction = replace(
        batched([(0, 1, 2)] * 2, "TF32", (6, 1, 1)), rounds_operands=precision == "bfloat16"
    )
    actual = run(
        CudaBackend(True), device_for(mx.gpu()), instruction, 1, lambda x: columns[x.buffer]
    )
    expected = [1, 1 + 2 * unit, -1 - unit, np.inf, -np.inf, np.nan]
    np.testing.assert_array_equal(actual["result"], expected * 2)
