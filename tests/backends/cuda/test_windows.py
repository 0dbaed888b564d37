"""Windowed instructions of any rank against the reference back end, and their epilogues' sums."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pytest

from backends.backend import ARENA, Task
from backends.cuda import launches
from backends.cuda.backend import CudaBackend
from backends.devices import HOST
from backends.formula import IDENTITY, Formula
from backends.instructions import (
    Convolve,
    Epilogue,
    Output,
    Pool,
    PoolGradient,
    Pooling,
    Prologue,
    Reduction,
    WeightGradient,
    Window,
    channels_last,
    spatial_axes,
)
from backends.reference import ReferenceBackend
from backends.sizes import SizeVariable, SymbolicSize, capacities
from backends.views import View, dense_strides
from graphc._runtime.devices import device_for

BATCH = SizeVariable("data", 3)
UNWRITTEN = 12345


@dataclass(frozen=True)
class Layer:
    channels: int
    filters: int
    sides: tuple[int, ...]
    window: Window
    groups: int = 1
    dtype: str = "float32"

    def view(self, name, shape, order=None):
        return View(name, 0, shape, dense_strides(shape, order), self.dtype)

    def image(self, name, *, is_input):
        """One with the shape of the forward pass's input, or else of its output."""
        w = self.window
        axes = zip(self.sides, w.kernel, w.stride, w.padding, w.dilation, strict=True)
        positions = [(side + 2 * p - (k - 1) * d - 1) // s + 1 for side, k, s, p, d in axes]
        rest = (self.channels, *self.sides) if is_input else (self.filters, *positions)
        return self.view(name, (SymbolicSize.of(BATCH), *rest), channels_last(1 + len(rest)))

    def weight(self, name):
        return self.view(name, (self.filters, self.channels // self.groups, *self.window.kernel))

    def epilogue(self, result, reducing):
        if reducing is None:
            return Epilogue.storing(result)
        sides = spatial_axes(len(result.shape))
        axes = sides if reducing == "each image" else (0, *sides)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(result.shape))
        outputs = Output(result), *(Output(self.view(x.value, kept), x) for x in Reduction)
        return Epilogue(result.shape, (), Formula(1, (), (0,) * len(outputs)), outputs, axes)

    def instruction(self, kind, reducing=None):
        """With the views that it reads."""
        is_backward = kind in ("transposed", "sum's gradient", "maximum's gradient")
        read = [self.image("data", is_input=not is_backward)]
        data, dtype, window = loaded(read[0]), self.dtype, self.window
        epilogue = self.epilogue(self.image("result", is_input=is_backward), reducing)
        match kind:
            case "forward" | "transposed":
                read.append(self.weight("weight"))
                made = Convolve(dtype, data, read[1], window, self.groups, is_backward, epilogue)
            case "weight gradient":
                read.append(self.image("gradient", is_input=False))
                epilogue = Epilogue.storing(self.weight("result"))
                made = WeightGradient(dtype, data, loaded(read[1]), window, self.groups, epilogue)
            case "sum's gradient":
                made = PoolGradient(dtype, data, None, window, epilogue)
            case "maximum's gradient":
                read.append(self.image("argmax", is_input=False))
                made = PoolGradient(dtype, data, loaded(read[1]), window, epilogue)
            case _:
                made = Pool(dtype, data, window, Pooling(kind), epilogue)
        return made, read


def loaded(view):
    return Prologue(view.shape, (view,), IDENTITY)


def run(backend, device, instruction, read, batch, *, is_exact):
    """Each output's whole buffer. Small integers have exact sums, even in TF32, and many ties."""
    generator, arrays = np.random.default_rng(0), {}
    for view in read:
        low, high = (0, prod(instruction.window.kernel)) if view.buffer == "argmax" else (-3, 4)
        draw = generator.integers if is_exact else generator.uniform
        arrays[view.buffer] = draw(low, high, prod(capacities(view.shape))).astype(view.dtype)
    written = [output.view for output in instruction.epilogue.outputs]
    arrays |= {x.buffer: np.full(prod(capacities(x.shape)), UNWRITTEN, x.dtype) for x in written}
    scratch_bytes = backend.scratch_bytes(instruction)
    arrays[ARENA] = np.full(scratch_bytes + 16, 0xFF, np.uint8)
    memory = {name: device.take(array).view(np.uint8) for name, array in arrays.items()}
    routine = backend.assemble([Task(instruction, 0, scratch_bytes)]).link(memory, device)
    routine.run({BATCH: batch}, 0)
    return {x.buffer: HOST.take(memory[x.buffer]).view(x.dtype) for x in written}


def check(layer, kind, gpu, reducing=None, **options):
    instruction, read = layer.instruction(kind, reducing)
    for batch in BATCH.capacity, 2:
        actual, expected = (
            run(*where, instruction, read, batch, is_exact=True)
            for where in ((CudaBackend(**options), device_for(gpu)), (ReferenceBackend(), HOST))
        )
        for name, values in expected.items():
            tolerance = 1e-5 if name in ("mean", "variance") else 0
            np.testing.assert_allclose(actual[name], values, tolerance, tolerance, err_msg=name)


CUBE = Window((3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1))
FLAT = Window((1, 3, 3), (1, 2, 2), (0, 1, 1), (1, 1, 1))
UNEVEN = Window((2, 3, 4), (3, 1, 2), (1, 2, 0), (2, 3, 1))
FOUR_SIDES = Window((2, 3, 1, 2), (2, 1, 2, 3), (1, 1, 0, 1), (1, 2, 1, 2))
SQUARE = Window((3, 2), (2, 1), (1, 0), (1, 1))

CONVOLUTIONS = {
    "uneven": Layer(4, 8, (7, 6, 9), UNEVEN),
    "flat": Layer(3, 5, (3, 9, 12), FLAT),
    "split sums": Layer(12, 20, (4, 5, 6), CUBE),
    "groups": Layer(6, 9, (7, 6, 9), UNEVEN, groups=3),
    "tiling": Layer(4, 8, (6, 10, 14), Window.tiling((2, 2, 2))),
    "pointwise": Layer(8, 36, (3, 7, 5), Window.tiling((1, 1, 1))),
    "a stride past the image": Layer(4, 8, (2, 5, 6), replace(CUBE, stride=(5, 4, 1))),
    "depthwise": Layer(8, 8, (7, 6, 9), UNEVEN, groups=8),
    "a depth multiplier": Layer(3, 6, (3, 9, 12), FLAT, groups=3),
    "float64": Layer(4, 8, (7, 6, 9), UNEVEN, dtype="float64"),
    "four sides": Layer(4, 8, (4, 5, 3, 7), FOUR_SIDES),
    "four sides, depthwise": Layer(4, 4, (4, 5, 3, 7), FOUR_SIDES, groups=4),
}
POOLS = {
    "uneven": Layer(8, 8, (7, 6, 9), UNEVEN),
    "flat": Layer(3, 3, (3, 9, 12), FLAT),
    "four sides": Layer(4, 4, (4, 5, 3, 7), FOUR_SIDES),
}
DIRECTIONS = "forward", "transposed", "weight gradient"
POOLINGS = "sum", "maximum", "argmax", "sum's gradient", "maximum's gradient"
# How the partial results of a reduction meet differs among these.
REDUCED = {
    "tiles": (Layer(4, 8, (7, 12, 15), UNEVEN), "forward"),
    "phases": (Layer(8, 4, (7, 6, 9), UNEVEN), "transposed"),
    "one tile for each image": (Layer(4, 8, (3, 5, 7), FLAT), "forward"),
    "groups and columns": (Layer(4, 144, (3, 9, 12), FLAT, groups=2), "forward"),
    "split sums": (CONVOLUTIONS["split sums"], "forward"),
    "two sides": (Layer(4, 8, (31, 19), SQUARE), "forward"),
    "two sides, transposed": (Layer(8, 4, (31, 19), SQUARE), "transposed"),
    "depthwise": (CONVOLUTIONS["depthwise"], "transposed"),
    "pooling": (POOLS["flat"], "maximum"),
    "pooling in several blocks": (Layer(8, 8, (9, 10, 11), CUBE), "sum"),
    "pooling's gradient": (POOLS["uneven"], "maximum's gradient"),
}


def test_a_volume_is_convolved_in_each_direction(gpu):
    check(CONVOLUTIONS["uneven"], "forward", gpu, "each image")
    check(CONVOLUTIONS["uneven"], "transposed", gpu)
    check(CONVOLUTIONS["uneven"], "weight gradient", gpu)


def test_the_first_maximum_in_a_volume_is_found_and_takes_the_gradient(gpu):
    check(POOLS["uneven"], "argmax", gpu)
    check(POOLS["uneven"], "maximum's gradient", gpu, "each image")


@pytest.mark.sampled(6)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, direction, gpu):
    check(CONVOLUTIONS[name], direction, gpu)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("kind", POOLINGS)
@pytest.mark.parametrize("name", POOLS)
def test_pooling(name, kind, gpu):
    check(POOLS[name], kind, gpu)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("reducing", ["each image", "the batch"])
@pytest.mark.parametrize("name", REDUCED)
def test_reductions(name, reducing, gpu):
    check(*REDUCED[name], gpu, reducing)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_tall_tiles_on_tensor_cores(direction, gpu):
    options = {"uses_tensor_cores": True, "tile": (128, 16)}
    check(REDUCED["tiles"][0], direction, gpu, "each image", **options)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("name", ["uneven", "depthwise"])
def test_wide_indices(name, direction, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check(CONVOLUTIONS[name], direction, gpu, "each image")


@pytest.mark.sampled(6)
@pytest.mark.parametrize("direction", ["forward", "transposed"])
def test_a_weight_in_blocks(direction, gpu):
    check(CONVOLUTIONS["groups"], direction, gpu, "each image", weight_block_bytes=4096)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("name", ["tiles", "phases", "split sums"])
def test_reducing_each_image_leaves_the_bits_of_the_result(name, tf32, gpu):
    layer, direction = REDUCED[name]
    alone, reduced = (
        run(CudaBackend(tf32), device_for(gpu), *layer.instruction(direction, x), 3, is_exact=False)
        for x in (None, "each image")
    )
    np.testing.assert_array_equal(reduced["result"], alone["result"])


def test_the_epilogue_chooses_neither_the_tile_nor_the_splits():
    def choices(layer, reducing):
        instruction, _ = layer.instruction("forward", reducing)
        (product,) = (x for x in CudaBackend().launches([Task(instruction, 0, 2**30)]) if x.tile)
        return product.tile, product.params.members["split_count"].value

    # These cross the numbers of blocks at which either choice changes.
    layers = [Layer(64, 256, (depth, 5, 9), CUBE) for depth in range(1, 70)]
    alone = [choices(layer, None) for layer in layers]
    assert [choices(layer, "each image") for layer in layers] == alone
    assert {((64, 64), 2), ((64, 64), 1), ((128, 64), 1)} <= set(alone)
