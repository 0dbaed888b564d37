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
