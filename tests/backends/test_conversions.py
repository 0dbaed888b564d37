"""Kernels convert as they load and store, with the bits of `backends.dtypes.convert`."""

from itertools import permutations

import numpy as np
import pytest

import graphc as mx
from backends.dtypes import ARRAY_DTYPES, COMPUTE_DTYPES, STORAGE_DTYPES, convert
from backends.formula import IDENTITY, Formula, Function
from backends.instructions import (
    POINTWISE,
    Convolve,
    Epilogue,
    Map,
    Output,
    Pool,
    Pooling,
    Prologue,
    WeightGradient,
    Window,
    channels_last,
)
from tests.support import oracle
from tests.support.rounding import to_bfloat16
from tests.support.tensors import FLOAT_DTYPES, Tensors

S = mx.sym
MAP_DTYPES = (*COMPUTE_DTYPES, "int64")
WIDTH = 37  # of a row, so that every vector width leaves a tail


def edge_values(dtype):
    """Rows of WIDTH values of this type, at which some conversion rounds, wraps or overflows."""
    if dtype == "bool":
        values = np.array([True, False, False])
    elif dtype == "bfloat16":
        values = np.arange(2**16, dtype="uint16")
    elif np.dtype(dtype).kind in "iu":
        near_powers = [2**power + step for power in range(63) for step in (-1, 0, 1)]
        # Just above a tie of float32, where a detour through float64 would round twice.
        whole = [*near_powers, 2049, 2051, 65519, 65520, 2**24 + 3, 2**60 + 2**36 + 1, 2**63 - 1]
        whole += [257, 259, 2**30 + 2**22 + 1]  # ties of bfloat16, the last only by way of float32
        values = np.array([*whole, *(-n for n in whole), -(2**63)]).astype(dtype)
    elif dtype == "float16":
        values = np.arange(2**16, dtype="uint16").view(dtype)
    else:
        # Neighbouring float16 values, with the last subnormal and the largest number among them.
        codes = np.r_[0:0x7BFF:7, 0x3FE:0x401, 0x7BFE].astype("uint16")
        below, above = (each.view("float16").astype(dtype) for each in (codes, codes + 1))
        others = [0.5, 0.999, 255.9, 256, 300.5, 65520, 1e5, 1 + 2**-24, 2**-150, 1e-40, 1e-310]
        others += [1 + 2**-8 + 2**-40]  # a tie of bfloat16 only by way of float32
        others += [2**31 - 1, 2**31, 2**31 + 1, 2**32 + 7, 2**53, 2**63, 1e30, 3.5e38, 1e300]
        with np.errstate(over="ignore", under="ignore"):
            ties = (below + above) / 2
            exact = np.concatenate([below, above, ties, np.array([*others, np.inf, np.nan], dtype)])
            near = np.concatenate([exact, np.nextafter(exact, 0), np.nextafter(exact, np.inf)])
        values = np.concatenate([near, -near])
    return np.resize(values, (len(values) // WIDTH + 2, WIDTH))


def converted(values, *dtypes):
    with np.errstate(all="ignore"):
        for dtype in dtypes:
            values = convert(values, dtype)
    return values


def assert_same_bits(actual, expected, what=""):
    """Except for which NaN it is, since NumPy's choice depends on the processor."""
    assert actual.dtype == expected.dtype, what
    np.testing.assert_array_equal(actual, expected, what)
    if expected.dtype.kind == "f":
        is_number = ~np.isnan(expected)
        assert (np.signbit(actual) == np.signbit(expected))[is_number].all(), what
    else:
        assert actual.tobytes() == expected.tobytes(), what


def assert_rounded_to_bfloat16(actual, values):
    """A subnormal number is rounded to a multiple of the smallest, or else flushed to zero."""
    values = converted(values, "float32")
    with np.errstate(all="ignore"):
        subnormal = np.rint(values.astype("float64") * 2.0**133) / 2.0**133
        subnormal = np.where(actual == 0, values * 0, subnormal).astype("float32")
        expected = np.where(np.abs(values) < 2.0**-126, subnormal, to_bfloat16(values))
        assert_same_bits(actual, expected)


def copying(dtype, operands, slots, destinations):
    formula, outputs = Formula(len(operands), (), tuple(slots)), tuple(map(Output, destinations))
    return Map(dtype, Epilogue(destinations[0].shape, tuple(operands), formula, outputs))


def check_loads(context, dtype, access):
    """One kernel loads every type."""
    tensors, shape = Tensors(), edge_values("float64").shape  # the most values
    if access == "broadcast":
        shape = (shape[0] * WIDTH, 3)
    sources = []
    for source in STORAGE_DTYPES:
        if access == "broadcast":
            column = np.resize(edge_values(source), (shape[0], 1))
            sources.append(tensors.add(column.shape, source, column).broadcast(shape))
        else:
            values = np.resize(edge_values(source), shape)
            sources.append(tensors.add(shape, source, values, step=1 + 2 * (access == "strided")))
    results = [tensors.add(shape, dtype) for _ in sources]
    tensors.run(context, copying(dtype, sources, range(len(sources)), results))
    for source, result in zip(sources, results, strict=True):
        assert_same_bits(tensors[result], converted(tensors.numbers(source), dtype), source.dtype)


def check_stores(context, dtype, access):
    """One kernel stores every type."""
    tensors, values = Tensors(), edge_values(dtype)
    source = tensors.add(values.shape, dtype, values)
    step = 1 + 2 * (access == "strided")
    results = [tensors.add(values.shape, each, step=step) for each in ARRAY_DTYPES]
    rounded = tensors.add(values.shape, "bfloat16", step=step)
    tensors.run(context, copying(dtype, [source], [0] * len(STORAGE_DTYPES), [*results, rounded]))
    assert_rounded_to_bfloat16(tensors.numbers(rounded), values)
    for result in results:
        assert_same_bits(tensors[result], converted(values, result.dtype), result.dtype)


@pytest.mark.parametrize("access", ["contiguous", "strided", "broadcast"])
@pytest.mark.parametrize("dtype", MAP_DTYPES)
def test_loads(context, dtype, access):
    check_loads(context, dtype, access)


@pytest.mark.parametrize("access", ["contiguous", "strided"])
@pytest.mark.parametrize("dtype", MAP_DTYPES)
def test_stores(context, dtype, access):
    check_stores(context, dtype, access)


@pytest.mark.parametrize("check", [check_loads, check_stores], ids=["loads", "stores"])
@pytest.mark.parametrize("access", ["contiguous", "strided"])
@pytest.mark.parametrize("dtype", MAP_DTYPES)
@pytest.mark.parametrize("width", ["avx2", "sse"])
@pytest.mark.sampled(4)
def test_narrower_vectors(width, dtype, access, check, use_cpu):
    use_cpu(width, threads=3)
    check(mx.cpu(), dtype, access)


def bfloat16_edge_values():
    """Floats at and around ties, among them all that could overflow, and NaNs of each payload."""
    upper = np.r_[0:0x82, 0x82:0x7F7E:61, 0x7F7E:0x8000]
    lower = np.r_[0, 0x7FFF, 0x8001, 0xFFFF, 1 << np.arange(16)]
    bits = (np.r_[upper, upper | 0x8000][:, None] << 16 | lower).astype("uint32")
    return np.resize(bits, (bits.size // WIDTH + 2, WIDTH)).view("float32")


def check_bfloat16(context, access):
    """Rounds by a store and by the function, and loads what was stored."""
    tensors, values = Tensors(), bfloat16_edge_values()
    if access == "aligned":
        values = values[: len(values) // 4 * 4].reshape(-1, 4 * WIDTH)
    shape, layout = values.shape, {"aligned": {"offset": 4}, "strided": {"step": 3}}.get(access, {})
    source = tensors.add(shape, "float32", values, **layout)
    stored, rounded, loaded = (
        tensors.add(shape, dtype, **layout) for dtype in ("bfloat16", "float32", "float32")
    )
    both = Formula(1, ((Function.ROUND_TO_BFLOAT16, (0,)),), (0, 1))
    outputs = Output(stored), Output(rounded)
    tensors.run(context, Map("float32", Epilogue(shape, (source,), both, outputs)))
    tensors.run(context, copying("float32", [stored], [0], [loaded]))
    assert_rounded_to_bfloat16(tensors.numbers(stored), values)
    assert tensors[rounded].tobytes() == tensors[loaded].tobytes()
    assert tensors[loaded].tobytes() == tensors.numbers(stored).tobytes()


@pytest.mark.parametrize("access", ["contiguous", "strided"])
def test_rounding_to_bfloat16(context, access):
    check_bfloat16(context, access)


def test_rounding_to_bfloat16_in_the_vectors_of_a_gpu(gpu):
    check_bfloat16(gpu, "aligned")


@pytest.mark.parametrize("access", ["contiguous", "strided"])
@pytest.mark.parametrize("width", ["avx2", "sse"])
def test_rounding_to_bfloat16_in_narrower_vectors(width, access, use_cpu):
    use_cpu(width, threads=3)
    check_bfloat16(mx.cpu(), access)


@pytest.mark.parametrize(("source", "destination"), list(permutations(ARRAY_DTYPES, 2)))
@pytest.mark.sampled(8)
def test_cast(context, source, destination):
    values = edge_values(source)
    symbol = S.Cast(S.var("x"), dtype=destination)
    executor = symbol.simple_bind(context, "null", {"x": source}, x=values.shape)
    assert_same_bits(executor.forward(x=values)[0].asnumpy(), converted(values, destination))


def small_integers(shape, seed=0):
    """Every type but bool holds them, and float32 holds their sums of products."""
    return np.random.default_rng(seed).integers(0, 8, shape)


@pytest.mark.parametrize(
    "dtypes",
    [
        ("uint8", "float32", "float32"),
        ("float32", "float16", "float32"),
        ("float32", "float32", "int32"),
        pytest.param(("float64", "int64", "float16"), marks=pytest.mark.exhaustive),
    ],
    ids="-".join,
)
def test_a_convolution_that_could_skip_its_buffers(context, dtypes):
    """Were all three float32, it would read its data in place and store from its registers."""
    tensors, shape = Tensors(), (2, 32, 5, 7)
    data, addend = (
        tensors.add(shape, dtype, small_integers(shape, seed), order=channels_last(4))
        for seed, dtype in enumerate(dtypes[:2])
    )
    result = tensors.add(shape, dtypes[2], order=channels_last(4))
    matrix = small_integers((32, 32))
    weight = tensors.add((32, 32, 1, 1), "float32", matrix[:, :, None, None])
    adding = Epilogue(
        shape, (addend,), Formula(2, ((Function.ADD, (0, 1)),), (2,)), (Output(result),)
    )
    prologue = Prologue(shape, (data,), IDENTITY)
    tensors.run(context, Convolve("float32", prologue, weight, POINTWISE, 1, False, adding))
    expected = np.einsum("fc,nchw->nfhw", matrix, tensors[data]) + tensors[addend]
    assert_same_bits(tensors[result], expected.astype(result.dtype))


WEIGHTS = {  # the kernel and the groups of 12 channels
    "pointwise": ((1, 1), 1),
    "grouped": ((3, 3), 3),
    "depthwise": ((3, 3), 12),
}


@pytest.mark.parametrize("rounds", [False, True], ids=["exact", "rounding"])
@pytest.mark.parametrize("transposed", [False, True], ids=["forward", "transposed"])
@pytest.mark.parametrize(("kernel", "groups"), WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.sampled(4)
def test_a_weight_of_any_floating_point_type(context, dtype, kernel, groups, transposed, rounds):
    """Most weights have too many bits for bfloat16, and float32 holds every sum exactly."""
    tensors, shape = Tensors(), (2, 12, 5, 7)
    images = small_integers(shape)
    values = np.random.default_rng(1).integers(-2000, 2000, (12, 12 // groups, *kernel)) / 64
    weight = tensors.add_numbers(to_bfloat16(values) if dtype == "bfloat16" else values, dtype)
    data = tensors.add_numbers(images, "bfloat16", order=channels_last(4))
    result = tensors.add(shape, "float32", order=channels_last(4))
    pad = kernel[0] // 2
    window, prologue = (
        Window(kernel, (1, 1), (pad, pad), (1, 1)),
        Prologue(shape, (data,), IDENTITY),
    )
    operands = prologue, weight, window, groups, transposed, Epilogue.storing(result)
    tensors.run(context, Convolve("float32", *operands, rounds_operands=rounds))
    if rounds or dtype == "bfloat16":
        values = to_bfloat16(values)
    if transposed:
        by_group = values.reshape(groups, -1, *values.shape[1:])
        values = by_group.swapaxes(1, 2).reshape(values.shape)[:, :, ::-1, ::-1]
    expected = oracle.convolve(images.astype("float64"), values, pad=pad, num_group=groups)
    np.testing.assert_array_equal(tensors[result], expected)


@pytest.mark.parametrize("groups", [1, 12])
@pytest.mark.parametrize("sides", [(3, 3), (19, 21)], ids=["one sum", "split sums"])
@pytest.mark.sampled(2)
def test_a_weight_gradient_in_bfloat16_is_rounded_once(context, sides, groups):
    tensors, shape = Tensors(), (2, 12, *sides)
    values = small_integers((2, *shape))
    data, gradient = (
        Prologue(shape, (tensors.add_numbers(x, "bfloat16", order=channels_last(4)),), IDENTITY)
        for x in values
    )
    result = tensors.add((12, 12 // groups, 1, 1), "bfloat16")
    operands = data, gradient, POINTWISE, groups, Epilogue.storing(result)
    tensors.run(context, WeightGradient("float32", *operands, rounds_operands=True))
    expected = np.einsum("nchw,nfhw->fc" if groups == 1 else "nchw,nchw->c", *values)
    assert_same_bits(tensors.numbers(result), to_bfloat16(expected).reshape(result.shape))


def test_a_weight_gradient(context):
    tensors, shape = Tensors(), (2, 19, 5, 7)
    values = small_integers((2, *shape))
    data, gradient = (
        Prologue(shape, (tensors.add(shape, dtype, each, order=channels_last(4)),), IDENTITY)
        for dtype, each in zip(("int8", "float16"), values, strict=True)
    )
    result = tensors.add((19, 19, 1, 1), "float16")
    storing = Epilogue.storing(result)
    tensors.run(context, WeightGradient("float32", data, gradient, POINTWISE, 1, storing))
    expected = np.einsum("nchw,nfhw->fc", *values)
    assert_same_bits(tensors[result][:, :, 0, 0], expected.astype("float16"))


def test_a_pooling(context):
    tensors, shape = Tensors(), (2, 19, 5, 7)
    data, result = (
        tensors.add(shape, "int8", small_integers(shape) - 4),
        tensors.add(shape, "uint8"),
    )
    prologue, storing = Prologue(shape, (data,), IDENTITY), Epilogue.storing(result)
    tensors.run(context, Pool("float32", prologue, POINTWISE, Pooling.MAXIMUM, storing))
    assert_same_bits(tensors[result], tensors[data].astype("uint8"))


def test_a_network_from_bytes_to_integers(context):
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 9, 21)).astype("uint8")
    weight = small_integers((5, 3, 3, 3)) - 4
    scaled = S.Cast(S.var("images"), dtype="float32") / 4
    features = S.Convolution(scaled, S.var("w"), kernel=(3, 3), num_filter=5, no_bias=True)
    executor = S.Cast(features, dtype="int32").simple_bind(
        context, "null", {"images": "uint8"}, images=images.shape
    )
    (actual,) = executor.forward(images=images, w=weight)
    windows = np.lib.stride_tricks.sliding_window_view(images / 4, (3, 3), axis=(2, 3))
    assert_same_bits(actual.asnumpy(), np.einsum("nchwij,fcij->nfhw", windows, weight).astype("i4"))
