"""Updates of float16 weights, against those of float32 copies."""

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import assert_close


class Descent(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight[:] = weight - grad * self.learning_rate


class Subclass(mx.optimizer.SGD):
    def update(self, index, weight, grad, state):
        super().update(index, weight, grad, state)


OPTIMIZERS = {
    "momentum": lambda **x: mx.optimizer.SGD(momentum=0.5, learning_rate=1, **x),
    "plain": lambda **x: mx.optimizer.SGD(learning_rate=1, **x),
    "adam": lambda **x: mx.optimizer.Adam(learning_rate=1e-4, **x),
    "a user's": lambda **x: Descent(learning_rate=1, **x),
    "a subclass": lambda **x: Subclass(momentum=0.5, learning_rate=1, **x),
}
START = np.float16([1, -2, 0.3, 0, 3e-7])
GRADIENT = np.float16([1e-4, 1e-4, -1e-4, 1e-4, 0])  # a step is lost in the first weights


def advance(updater, weight, steps):
    for _ in range(steps):
        updater(0, mx.nd.array(GRADIENT, weight.context, weight.dtype), weight)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_master_copy_adds_up_small_steps_and_is_saved(name):
    make = OPTIMIZERS[name]
    weight, twin = (mx.nd.array(START, dtype=x) for x in ("float16", "float32"))
    advance(mx.optimizer.Updater(make()), twin, 12)
    states = None
    for _ in range(6):
        updater = mx.optimizer.Updater(make(multi_precision=True))
        if states:
            updater.set_states(states)
        advance(updater, weight, 2)
        states = updater.get_states()
    np.testing.assert_array_equal(weight.asnumpy(), twin.asnumpy().astype("float16"), strict=True)
    assert weight.asnumpy()[0] != 1


@pytest.mark.parametrize("name", ["plain", "a user's"])
def test_a_weight_that_is_set_replaces_its_master_copy(name):
    weight = mx.nd.array(START, dtype="float16")
    updater = mx.optimizer.Updater(OPTIMIZERS[name](multi_precision=True))
    advance(updater, weight, 1)
    weight[:] = 5
    advance(updater, weight, 1)
    assert weight.asnumpy().tolist() == [5] * 5


def test_without_a_master_copy_adam_still_keeps_small_squares(context):
    weight, twin = (mx.nd.zeros(5, context, x) for x in ("float16", "float32"))
    for each in weight, twin:
        advance(mx.optimizer.Updater(OPTIMIZERS["adam"]()), each, 3)
    assert_close(weight.asnumpy() * 1e3, twin.asnumpy() * 1e3, 3 * 2**-11)


def test_the_master_copy_lies_where_mxnet_saves_it():
    weight = mx.nd.ones(1, dtype="float16")
    for name, position in ("momentum", 1), ("adam", 0):
        state = OPTIMIZERS[name](multi_precision=True).create_state_multi_precision(0, weight)
        assert (state[position].dtype, state[position].asscalar()) == (np.float32, 1)
