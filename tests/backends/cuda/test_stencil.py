"""Windows whose tiles are staged in shared memory, against the reference back end."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

import graphc as mx
from backends.backend import ARENA, Task
from backends.cuda import launches, stencil
from backends.cuda.backend import CudaBackend
from backends.devices import HOST
from backends.formula import Formula, Function
from backends.instructions import Prologue, Window, relocate
from backends.reference import ReferenceBackend
from backends.sizes import capacities
from backends.views import View
from graphc._runtime.devices import device_for
from tests.backends.cuda.test_windows import (
    BATCH,
    CUBE,
    DIRECTIONS,
    FOUR_SIDES,
    POOLINGS,
    UNEVEN,
    UNWRITTEN,
    Layer,
)
from tests.support.harness import check_against_reference, fill_like_a_network

SAME = Window((3, 3), (1, 1), (1, 1), (1, 1))
HALVING = replace(SAME, stride=(2, 2))
IMAGES = "data", "gradient", "argmax"


def depthwise(channels, sides, window, dtype="float32"):
    return Layer(channels, channels, sides, window, channels, dtype)


LAYERS = {
    "several tiles": depthwise(40, (19, 23), SAME),
    "a stride": depthwise(24, (19, 22), HALVING),
    "twelve channels": depthwise(12, (15, 18), HALVING),
    "one lane": depthwise(7, (15, 18), SAME),
    "no padding": depthwise(16, (18, 21), replace(HALVING, padding=(0, 0))),
    "dilated": depthwise(16, (17, 20), Window((3, 2), (2, 1), (2, 3), (2, 3))),
    "five by five": depthwise(8, (13, 18), Window((5, 5), (1, 1), (2, 2), (1, 1))),
    "a volume": depthwise(8, (5, 9, 11), CUBE),
    "uneven": depthwise(16, (7, 6, 9), UNEVEN),
    "four sides": depthwise(8, (6, 7, 5, 7), replace(FOUR_SIDES, stride=(2, 1, 1, 2))),
}


@pytest.fixture(autouse=True)
def _small_layers_are_staged(monkeypatch):
    monkeypatch.setattr(stencil, "_MIN_ELEMENTS", 0)
    monkeypatch.setattr(stencil, "BUSY_BLOCKS", 8)  # so that a block has several tiles


def instruction_of(layer, kind, reducing, *, is_narrow, has_prologue=False):
    instruction, read = layer.instruction(kind, reducing)
    if has_prologue:
        # It makes no zero of a zero, so it shows whether the padding comes after it.
        shift = View("shift", 0, read[0].shape, (0, 1, *(0 for _ in layer.sides)), layer.dtype)
        adding = Formula(2, ((Function.ADD, (0, 1)),), (2,))
        instruction = replace(instruction, data=Prologue(shift.shape, (read[0], shift), adding))
        read.append(shift)
    if not is_narrow:
        return instruction, read
    if kind in DIRECTIONS:
        instruction = replace(instruction, rounds_operands=True)
    return relocate(
        (instruction, tuple(read)),
        lambda view: replace(view, dtype="bfloat16") if view.buffer in IMAGES else view,
    )


def run(backend, device, instruction, read, batch, draw):
    generator, arrays = np.random.default_rng(0), {}
    for view in read:
        count = prod(capacities(view.shape))
        values = draw(generator, count)
        if view.buffer == "argmax":
            values = generator.integers(0, prod(instruction.window.kernel), count)
        if view.dtype == "bfloat16":
            arrays[view.buffer] = (values.astype("float32").view("uint32") >> 16).astype("uint16")
        else:
            arrays[view.buffer] = values.astype(view.dtype)
    written = [output.view for output in instruction.epilogue.outputs]
    arrays |= {x.buffer: np.full(prod(capacities(x.shape)), UNWRITTEN, x.dtype) for x in written}
    scratch_bytes = backend.scratch_bytes(instruction)
    arrays[ARENA] = np.full(scratch_bytes + 16, 0xFF, np.uint8)
    memory = {name: device.take(array).view(np.uint8) for name, array in arrays.items()}
    routine = backend.assemble([Task(instruction, 0, scratch_bytes)]).link(memory, device)
    routine.run({BATCH: batch}, 0)
    return {x.buffer: HOST.take(memory[x.buffer]).view(x.dtype) for x in written}


def small_integers(generator, count):
    return generator.integers(-3, 4, count)


def is_staged(instruction):
    kernels = CudaBackend().kernels([Task(instruction, 0, 2**30)])
    return kernels[0].name.startswith("stencil")


def check(layer, kind, gpu, reducing=None, draw=small_integers, **options):
    instruction, read = instruction_of(layer, kind, reducing, **options)
    assert is_staged(instruction)
    for batch in BATCH.capacity, 1:
        actual, expected = (
            run(*where, instruction, read, batch, draw)
            for where in ((CudaBackend(), device_for(gpu)), (ReferenceBackend(), HOST))
        )
        for name, values in expected.items():
            tolerance = 1e-5 if name in ("mean", "variance") else 0
            np.testing.assert_allclose(actual[name], values, tolerance, tolerance, err_msg=name)


NARROW = {"is_narrow": True, "has_prologue": True}


def test_a_depthwise_layer_in_each_direction(gpu):
    check(LAYERS["several tiles"], "forward", gpu, "the batch", **NARROW)
    check(LAYERS["a stride"], "transposed", gpu, **NARROW)
    check(LAYERS["a stride"], "weight gradient", gpu, **NARROW)


def test_the_first_maximum_is_found_and_takes_the_gradient(gpu):
    check(LAYERS["a stride"], "argmax", gpu, **NARROW)
    check(LAYERS["twelve channels"], "maximum's gradient", gpu, "each image", **NARROW)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", DIRECTIONS + POOLINGS)
@pytest.mark.parametrize("name", LAYERS)
def test_each_window(name, kind, gpu):
    """Types, prologues and reductions take turns, so that each meets every kernel."""
    turn = [*LAYERS].index(name) + (DIRECTIONS + POOLINGS).index(kind)
    reducing = (None, "each image", "the batch")[turn % 3]
    check(LAYERS[name], kind, gpu, reducing, is_narrow=turn % 2 == 0, has_prologue=turn % 4 > 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", DIRECTIONS)
def test_float64_and_wide_indices(kind, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check(depthwise(8, (15, 18), HALVING, "float64"), kind, gpu, "each image", is_narrow=False)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["maximum", "argmax", "sum"])
def test_pooling_of_infinities_and_nans(kind, gpu):
    def draw(generator, count):
        return generator.choice([-np.inf, np.nan, np.inf, -1], count, p=[0.8, 0.05, 0.05, 0.1])

    with np.errstate(invalid="ignore"):
        check(LAYERS["a stride"], kind, gpu, draw=draw, is_narrow=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize("kind", ["forward", "transposed"])
@pytest.mark.parametrize("name", ["a stride", "one lane"])
def test_staging_leaves_the_bits_of_the_result(name, kind, is_narrow, gpu, monkeypatch):
    made = instruction_of(LAYERS[name], kind, None, is_narrow=is_narrow, has_prologue=True)
    results = []
    for fewest in 0, 2**30:
        monkeypatch.setattr(stencil, "_MIN_ELEMENTS", fewest)
        assert is_staged(made[0]) == (fewest == 0)
        results.append(run(CudaBackend(), device_for(gpu), *made, 3, lambda x, n: x.normal(size=n)))
    np.testing.assert_array_equal(results[0]["result"], results[1]["result"])


@pytest.mark.exhaustive
def test_a_training_step_with_norms_and_slices_of_a_concat(gpu):
    sym, window = mx.sym, {"kernel": (3, 3), "pad": (1, 1)}
    x = sym.Convolution(sym.var("data"), kernel=(1, 1), num_filter=8, no_bias=True)
    y = sym.Convolution(sym.tanh(sym.BatchNorm(x)), num_filter=8, num_group=8, **window)
    x = sym.Pooling(sym.BatchNorm(sym.Concat(x, y)), pool_type="max", stride=(2, 2), **window)
    x = sym.Pooling(x, pool_type="avg", **window)
    assert "Stencil<" in x.plan(mx.gpu(), data=(3, 3, 17, 18)).stage("kernels")
    check_against_reference(x, fill_like_a_network(x, data=(3, 3, 17, 18)), gpu)
