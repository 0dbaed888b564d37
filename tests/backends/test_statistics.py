"""A norm's statistics are precise wherever its outliers lie."""

import numpy as np
import pytest

import graphc as mx
from backends.cuda import direct
from tests.support.harness import bind

S = mx.sym
data = S.Variable("data")
copied = S.Pooling(data, kernel=(1, 1))
# Each has the data's shape, and the axes that it reduces.
NORMS = {
    "instance": (S.InstanceNorm(data, eps=1e-5, name="n"), (1, 2, 500, 501), (2, 3)),
    "layer": (S.LayerNorm(data, eps=1e-5, name="n"), (2, 100_003), (1,)),
    "batch, across the lanes": (S.BatchNorm(data, eps=1e-5, name="n"), (100_000, 3), (0,)),
    "batch, as it is stored": (
        S.BatchNorm(copied, eps=1e-5, name="n"),
        (4, 3, 200, 200),
        (0, 2, 3),
    ),
}


@pytest.mark.parametrize(("norm", "shape", "axes"), NORMS.values(), ids=NORMS)
def test_an_outlier_costs_the_variance_no_precision(norm, shape, axes, context, monkeypatch):
    monkeypatch.setattr(direct, "BUSY_BLOCKS", 1)  # so that a GPU's threads take their longest runs
    executor = bind(norm, {"data": np.zeros(shape)}, context, grad_req="null")
    executor.arg_dict["n_gamma"][:] = 1
    for position in 0, 1, -1:
        values = np.full(shape, 100.3, "float32")
        values[tuple(position if axis in axes else slice(None) for axis in range(len(shape)))] = 0
        exact = values.astype("float64")
        centred = exact - exact.mean(axes, keepdims=True)
        expected = centred / np.sqrt(exact.var(axes, keepdims=True) + 1e-5)
        (actual,) = executor.forward(is_train=True, data=values)
        is_outlier = values == 0  # the others are as far from the mean as it is rounded
        np.testing.assert_allclose(actual.asnumpy()[is_outlier], expected[is_outlier], rtol=3e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("norm", "shape", "axes"), NORMS.values(), ids=NORMS)
def test_a_flat_input_is_centred_exactly(norm, shape, axes, dtype):
    executor = bind(norm, {"data": np.full(shape, 100.3)}, mx.cpu(), dtype, grad_req="null")
    executor.arg_dict["n_gamma"][:] = 1
    assert not executor.forward(is_train=True)[0].asnumpy().any()


@pytest.mark.parametrize("reduction", ["sum", "max", "mean"])
@pytest.mark.parametrize(("shape", "axis"), [((1, 700), 0), ((5, 700), 1), ((700, 1), 1)])
def test_long_rows_are_reduced_along_the_right_axis(reduction, shape, axis):
    values = np.random.default_rng(0).integers(-9, 9, shape).astype("float32")
    actual = getattr(mx.nd, reduction)(mx.nd.array(values), axis).asnumpy()
    np.testing.assert_allclose(actual, getattr(values, reduction)(axis), rtol=1e-6)
