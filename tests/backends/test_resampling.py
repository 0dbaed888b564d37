"""Resample on every back end, through `interpolate` and as a single instruction."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import graphc as mx
from backends.instructions import Resample
from backends.sparse import SparseMatrix
from tests.support import oracle
from tests.support.harness import assert_close, bind, draw, poison, variables
from tests.support.rounding import MIXED, to_bfloat16
from tests.support.tensors import FLOAT_DTYPES, Tensors

S = mx.sym
x, y = variables("x y")
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def step(symbol, data, head, context, dtype="float32"):
    executor = bind(symbol, {"x": data}, context, dtype)
    output = executor.forward(is_train=True)[0].asnumpy()
    executor.backward(head.astype(dtype))
    return output, executor.grad_dict["x"].asnumpy()


def check_layouts(context, shape, sides, dtype="float32"):
    """Each layout has the reference's bits, and those are NumPy's values."""

    def resized(data):
        return S.interpolate(data, sides, mode=LINEAR[len(sides)])

    data, head = draw({"x": shape, "head": (*shape[:2], *sides)}).values()
    output, gradient = step(resized(x), data, head, mx.reference(), dtype)
    assert_close(output, oracle.interpolate(data, sides))
    assert_close(gradient, oracle.interpolation_gradient(head, shape[2:]))

    last = (0, *range(2, len(shape)), 1)
    channels_last = S.transpose(resized(S.transpose(x, np.argsort(last).tolist())), last)
    mirrored = resized(S.flip(x, len(shape) - 1))
    for symbol, arranged_in, arranged_out in [
        (resized(x), np.asarray, np.asarray),
        (channels_last, lambda a: a.transpose(last), lambda a: a.transpose(last)),
        (mirrored, lambda a: a[..., ::-1], np.asarray),
    ]:
        own = step(symbol, arranged_in(data), arranged_out(head), context, dtype)
        np.testing.assert_array_equal(own[0], arranged_out(output))
        np.testing.assert_array_equal(own[1], arranged_in(gradient))


@pytest.mark.parametrize(
    ("shape", "sides", "dtype"),
    [
        ((2, 20, 5, 19), (9, 37), "float32"),
        ((2, 3, 4, 5, 6), (7, 2, 9), "float64"),
        ((3, 7, 1500), (1100,), "float32"),  # in several tiles
        ((1, 3, 3000), (3,), "float32"),  # no tile fits, and most of the gradient is 0
        ((1, 1, 1, 1), (3, 2), "float32"),
    ],
)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_every_layout_gives_the_same_bits(context, shape, sides, dtype):
    check_layouts(context, shape, sides, dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("width", "threads"), [("avx2", 3), ("sse", 5)])
def test_other_vector_widths_and_thread_counts(use_cpu, width, threads):
    use_cpu(width, threads)
    check_layouts(mx.cpu(), (3, 11, 23, 70), (50, 45))


LAYOUTS = {
    "across": {"order": (0, 2, 1), "offset": 4},
    "along": {},
    "strided": {"step": 2},
}


def check_types(context, layout, source, destination, dtype="float32"):
    """Every sum is exact, so the only rounding is that of the store."""
    generator, tensors = np.random.default_rng(0), Tensors()
    dense = generator.integers(1, 64, (37, 21)) / 16 * (generator.random((37, 21)) < 0.2)
    values = generator.integers(-255, 256, (2, 20, 21)) / 4
    data = tensors.add_numbers(values, source, **LAYOUTS[layout])
    result = tensors.add((2, 20, 37), destination, **LAYOUTS[layout])
    matrix = SparseMatrix.of(dense.shape, *np.indices(dense.shape), dense)
    tensors.run(context, Resample(dtype, data, 2, matrix, result))
    sums = values @ dense.T
    expected = to_bfloat16(sums) if destination == "bfloat16" else sums.astype(destination)
    np.testing.assert_array_equal(tensors.numbers(result), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("source", "destination"), list(product(FLOAT_DTYPES, repeat=2)))
@pytest.mark.sampled(32)
def test_views_of_any_floating_point_type(context, source, destination, dtype, layout):
    check_types(context, layout, source, destination, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", ["host", "avx2", "sse"])
@pytest.mark.sampled(3)
def test_bfloat16_at_each_vector_width(use_cpu, width, layout):
    use_cpu(width, threads=3)
    check_types(mx.cpu(), layout, "bfloat16", "bfloat16")


def test_an_infinity_reaches_only_what_it_has_a_share_in(context):
    data = np.zeros((1, 1, 4, 4), "float32")
    data[0, 0, 1, 1] = np.inf
    symbol = S.interpolate(x, scale_factor=3, mode="bilinear")
    expected = np.zeros((12, 12))
    expected[2:7, 2:7] = np.inf  # rows 1 and 7 lie on the centres of its neighbours
    np.testing.assert_array_equal(bind(symbol, {"x": data}, context).forward()[0][0, 0], expected)


def decoder():
    def convolved(data, name, filters):
        return S.Convolution(data, kernel=(1, 1), num_filter=filters, no_bias=True, name=name)

    larger = S.interpolate(convolved(x, "low", 5), scale_factor=2, mode="bilinear", name="up")
    return convolved(S.Concat(convolved(y, "skip", 3), larger, name="joined"), "last", 2)


def test_bfloat16_between_two_convolutions(context):
    """With these numbers every sum is exact, so each stored value is rounded just once."""
    generator = np.random.default_rng(0)
    shapes = {"x": (2, 2, 4, 3), "y": (2, 2, 8, 6)}
    shapes |= {"low_weight": (5, 2, 1, 1), "skip_weight": (3, 2, 1, 1), "last_weight": (2, 8, 1, 1)}
    values = {name: generator.integers(-20, 21, shape) / 4 for name, shape in shapes.items()}
    in_order = replace(MIXED, pool_first=False)
    executor = bind(decoder(), values, context, grad_req="null", optimizations=in_order)
    low, skip = (
        to_bfloat16(oracle.convolve(values[data], values[weight]))
        for data, weight in (("x", "low_weight"), ("y", "skip_weight"))
    )
    larger = low
    for sides in (4, 6), (8, 6):
        larger = to_bfloat16(oracle.interpolate(larger, sides))
    expected = oracle.convolve(oracle.join(skip, larger), values["last_weight"])
    assert_close(executor.forward()[0], expected, 1e-6)


def test_it_writes_straight_into_a_concat():
    plan = decoder().plan(mx.cpu(), x=(2, 2, 4, 3), y=(2, 2, 8, 6))
    assert "resample[axis 3, taps 2]" in plan.stage("primitives")
    listing = plan.stage("instructions")
    assert "matrix: 8x4, with at most 2 in a row" in listing
    assert "# joined\n" not in listing


@pytest.mark.exhaustive(on="emulated_gpu")
def test_a_smaller_batch_runs_in_the_same_plan(context):
    shapes = {"low_weight": (5, 2, 1, 1), "skip_weight": (3, 2, 1, 1), "last_weight": (2, 8, 1, 1)}
    values = draw({"x": (3, 2, 4, 3), "y": (3, 2, 8, 6), **shapes})
    executor = bind(decoder(), values, context, grad_req="null")
    low, skip, last = (values[name] for name in shapes)
    larger = oracle.interpolate(oracle.convolve(values["x"], low), (8, 6))
    expected = oracle.convolve(oracle.join(oracle.convolve(values["y"], skip), larger), last)
    for rows in 3, 1:
        poison(executor)
        (output,) = executor.forward(x=values["x"][:rows], y=values["y"][:rows])
        assert_close(output, expected[:rows])
