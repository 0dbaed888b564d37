"""A GPU's arrays give the CPU's values, and its kernels round as docs/gpu.md says."""

import operator

import numpy as np
import pytest

import graphc as mx
from backends.cuda import driver
from tests.support.harness import draw

S = mx.sym


def assert_same_on_both(function, gpu):
    actual, expected = (function(context).asnumpy() for context in (gpu, mx.cpu()))
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("key", [slice(None), 1, (0, 1), np.s_[:, 1], [1], np.eye(2, dtype=bool)])
def test_negative_zero_is_assigned(key, dtype, gpu):
    def assigned(context):
        array = mx.nd.ones((2, 2), context, dtype)
        array[key] = -0.0
        assert np.signbit(array.asnumpy()[key]).all()
        return array

    assert_same_on_both(assigned, gpu)


@pytest.mark.parametrize(
    "function",
    [
        lambda context: mx.nd.full(2, -0.0, context),
        lambda context: mx.nd.full(2, -1e-60, context),
        lambda context: mx.nd.array(-0.0, context),
        lambda context: 1 / (mx.nd.ones(2, context) * np.array(-0.0)),
    ],
)
def test_negative_zero_is_uploaded(function, gpu):
    with np.errstate(under="ignore"):
        assert_same_on_both(function, gpu)


@pytest.mark.parametrize(
    "power",
    [lambda a: a**-1, lambda a: a**a, lambda a: 2**a, lambda a: a ** np.array([1, -1])],
)
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_an_integer_to_a_negative_power_is_refused(power, dtype, context):
    with pytest.raises(ValueError, match="negative integer powers"):
        power(mx.nd.array([2, -2], context, dtype))


def test_other_powers_of_integers(gpu):
    for exponent in 3, -1.0, np.array([0, 2]):
        assert_same_on_both(lambda c, n=exponent: mx.nd.array([1, -2], c, "int32") ** n, gpu)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact(dtype, gpu):
    numbers = np.array([0, 0.1, 1, 3, 6, 1e10, 1e20, np.inf, np.nan])
    numbers = np.concatenate([numbers, -numbers])

    def column(context):
        return mx.nd.array(numbers[:, None], context, dtype)

    assert_same_on_both(lambda c: column(c) % mx.nd.array(numbers, c, dtype), gpu)
    assert_same_on_both(lambda c: column(c) % -3, gpu)
    assert_same_on_both(lambda c: 1e10 % column(c), gpu)


@pytest.mark.parametrize(
    "function",
    [
        lambda context: mx.nd.array([-1, -2.5, 3], context).astype("uint8"),
        lambda context: mx.nd.array([0, 1, 3], context, "uint8") - 2.0,
        lambda context: operator.isub(mx.nd.array([0, 1, 3], context, "uint8"), 2.0),
    ],
)
def test_a_negative_float_wraps_into_a_byte(function, gpu):
    assert_same_on_both(function, gpu)


@pytest.mark.parametrize(
    ("key", "shape"),
    [([0, 2, 0] * 400, (1200, 4)), (np.s_[:, [1, -3]], (2,)), (([0, 0, 1], [1, 1, 1]), (1, 3))],
)
def test_the_last_of_several_values_for_an_element_wins(key, shape, gpu):
    def assigned(context):
        array = mx.nd.zeros((3, 4), context)
        array[key] = draw({"x": shape})["x"]
        return array

    assert_same_on_both(assigned, gpu)


def test_an_update_from_another_import_of_the_same_memory(gpu):
    own = mx.nd.arange(5000, ctx=gpu)
    later = own[1:]
    later += __import__("cupy").from_dlpack(own)[:-1]
    np.testing.assert_array_equal(later.asnumpy(), 2 * np.arange(4999) + 1)


def product_less_its_rounding(context):
    a, b = (x.astype("float32") for x in draw({"a": (100,), "b": (100,)}).values())
    symbol = S.var("a") * S.var("b") - S.var("c")
    return symbol.eval(context, a=a, b=b, c=a * b)[0].asnumpy()


def test_a_product_is_rounded_before_it_is_added(gpu):
    assert not product_less_its_rounding(gpu).any()


@pytest.mark.cuda
def test_the_emulator_would_contract_as_nvrtc_does(emulated_gpu, emulator, monkeypatch):
    if not emulator.has_fma:
        pytest.skip("this processor has no fused multiply-add")
    monkeypatch.setattr(driver, "COMPILER_OPTIONS", ("--std=c++17",))
    assert product_less_its_rounding(mx.gpu()).any()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_fuses_its_products_with_its_sums(groups, gpu):
    """The square is 1 + 2**-11 + 2**-24, whose last bit only a fused multiply-add keeps."""
    factor, options = 1 + 2**-12, {"num_filter": groups, "num_group": groups, "no_bias": True}
    symbol = S.Convolution(S.var("x"), S.var("w"), kernel=(1, 2), **options)
    data = np.tile([-(1 + 2**-11), factor], (1, groups, 1, 1))
    (output,) = symbol.eval(gpu, x=data, w=np.tile([1, factor], (groups, 1, 1, 1)))
    assert (output.asnumpy() == 2**-24).all()


@pytest.mark.parametrize(("dtype", "is_flushed"), [("float32", True), ("float64", False)])
def test_only_the_denormals_of_float32_are_flushed(dtype, is_flushed, gpu):
    values = np.finfo(dtype).tiny * np.array([0.25, 1], dtype)
    factors = np.array([8, 0.5], dtype)
    a, b = (mx.nd.array(x, gpu, dtype) for x in (values, factors))
    for product in a * b, (S.var("a") * S.var("b")).eval(gpu, a=a, b=b)[0]:
        np.testing.assert_array_equal(product.asnumpy(), 0 if is_flushed else values * factors)
    assert (values * factors).all(), "the host must go on keeping them"
