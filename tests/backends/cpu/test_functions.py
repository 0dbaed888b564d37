"""The transcendental functions that are vector code in float32."""

import math

import numpy as np
import pytest

import graphc as mx


@pytest.mark.parametrize("name", ["exp", "tanh", "erf"])
def test_they_are_within_three_units_in_the_last_place(name):
    small = np.logspace(-30, 0, 500)
    x = np.concatenate([np.linspace(-20, 20, 40001), small, -small]).astype("float32")
    expected = np.vectorize(getattr(math, name))(x.astype("float64"))
    actual = getattr(mx.nd, name)(mx.nd.array(x)).asnumpy()
    assert np.all(abs(actual - expected) <= 3 * np.spacing(abs(expected).astype("float32")))


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_they_keep_special_values(name):
    x = np.array([np.inf, -np.inf, np.nan, 1e30, -0.0], "float32")
    actual = getattr(mx.nd, name)(mx.nd.array(x)).asnumpy()
    np.testing.assert_array_equal(actual, [1, -1, np.nan, 1, 0])
    assert np.signbit(actual[-1])


SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-45, -1e-45, 1e-40, 2**24 + 2, -(2**24 - 1)]
SPECIAL += [3e38, -3e38, 1 + 2**-23, 1 - 2**-24, np.inf, -np.inf, np.nan]


def assert_rounds(actual, exact):
    """All but a near tie rounds to the nearest float32."""
    with np.errstate(all="ignore"):
        expected = exact.astype("float32")
        is_near = abs(actual - exact) <= 0.501 * np.spacing(abs(expected)).astype("float64")
    np.testing.assert_array_equal(np.where(is_near, expected, actual), expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_log_rounds_correctly():
    x = np.concatenate([np.logspace(-45, 38, 20001), np.linspace(0.5, 2, 20001), SPECIAL])
    x = x.astype("float32")
    with np.errstate(all="ignore"):
        assert_rounds(mx.nd.log(mx.nd.array(x)).asnumpy(), np.log(x.astype("float64")))


def test_power_rounds_correctly_and_has_the_special_cases_of_c():
    bases = np.concatenate([np.logspace(-44, 38, 150), np.linspace(-12, 12, 97), SPECIAL])
    exponents = np.concatenate([np.linspace(-9, 9, 73), [0.1, -0.7, 127, -149, 1e9], SPECIAL])
    x, y = (each.astype("float32") for each in np.meshgrid(bases, exponents))
    actual = mx.nd.broadcast_power(mx.nd.array(x), mx.nd.array(y)).asnumpy()
    with np.errstate(all="ignore"):
        assert_rounds(actual, np.power(x.astype("float64"), y.astype("float64")))
