"""Leading sizes that change from call to call."""

import numpy as np
import pytest

import graphc as mx
from tests.harness import (
    assert_close,
    assert_same_results,
    bind,
    fill_like_a_network,
    poison,
    run_step,
    variables,
)
from tests.test_dense_blocks import dense_network

S = mx.sym
x, y = variables("x y")


@pytest.mark.parametrize("threads", [2, 5])
def test_any_batch_trains_as_if_bound_for_it(context, threads, use_cpu):
    use_cpu(threads=threads)
    symbol = dense_network(2)
    values = fill_like_a_network(symbol, data=(9, 3, 20, 20))
    executor = bind(symbol, values, context, "float64")
    for rows in 4, 1, 9, 2:
        inputs = {name: values[name][-rows:] for name in ("data", "softmax_label")}
        exact = bind(symbol, values | inputs, mx.reference(), "float64")
        executor.copy_params_from({}, exact.aux_dict)
        poison(executor)
        assert_same_results(run_step(executor, **inputs), run_step(exact), 1e-11)


def test_arrays_take_the_new_size_and_weights_stay(context):
    executor = S.FullyConnected(x, y, num_hidden=2, no_bias=True).simple_bind(context, x=(5, 3))
    weight, earlier = executor.arg_dict["y"], executor.outputs[0]
    executor.forward(x=np.ones((2, 3)))
    assert (executor.arg_dict["x"].shape, executor.grad_dict["x"].shape) == ((2, 3), (2, 3))
    assert (executor.outputs[0].shape, earlier.asnumpy().shape) == ((2, 2), (5, 2))
    assert executor.arg_dict["y"] is weight


def test_each_input_has_its_own_size(context):
    executor = S.Concat(x * 2, y + 1, dim=0).simple_bind(context, x=(4, 2), y=(3, 2))
    first, second = np.arange(4).reshape(2, 2), np.array([[7, 8]])
    assert_close(executor.forward(True, x=first, y=second)[0], np.vstack([2 * first, second + 1]))
    executor.backward(np.arange(6).reshape(3, 2))
    assert_close(executor.grad_dict["y"], [[4, 5]])


def test_prediction_ignores_the_label_and_training_does_not(context):
    executor = S.SoftmaxOutput(x, y).simple_bind(context, x=(4, 2))
    assert executor.forward(x=np.zeros((3, 2)))[0].shape == (3, 2)
    with pytest.raises(mx.MXNetError, match="'x' has 2, 'y' has 4, but 'y' must have 2"):
        executor.forward(is_train=True, x=np.ones((2, 2)))
    assert_close(executor.arg_dict["x"], np.zeros((3, 2)))


def test_rows_that_a_reshape_cannot_regroup_are_refused(context):
    executor = S.Reshape(x, shape=(-1, 4), name="fours").simple_bind(context, x=(4, 6))
    assert executor.forward(x=np.ones((2, 6)))[0].shape == (3, 4)
    with pytest.raises(mx.MXNetError, match="'fours' would get 9/2 rows"):
        executor.forward(x=np.ones((3, 6)))
