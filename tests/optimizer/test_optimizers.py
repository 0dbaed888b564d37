"""Optimisers apart from a module. Their arithmetic is held against MXNet's in test_recorded.py."""

import io
import pickle

import numpy as np
import pytest

import graphc as mx
from graphc._files.states import SavedState, write_states
from tests.support.harness import assert_close

nd = mx.nd


@pytest.mark.parametrize("size", [1, 17, 40_001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_update_reaches_every_element_and_no_other(size, dtype, context):
    whole = nd.ones(size + 2, context, dtype)
    gradient = np.linspace(-1, 1, size)
    updater = mx.optimizer.get_updater(mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    for _ in range(2):
        updater(0, nd.array(gradient, context, dtype), whole[1:-1])
    assert_close(whole, np.r_[1, 1 - 2.5 * gradient, 1], 1e-6)


def test_settings_may_change_between_updates():
    weight, optimizer = nd.zeros(1), mx.optimizer.create("SGD", learning_rate=1)
    updater = mx.optimizer.Updater(optimizer)
    gradient = nd.ones(1)
    updater("w", gradient, weight)
    optimizer.set_learning_rate(4)
    optimizer.set_lr_mult({"w": 2})
    optimizer.clip_gradient = 0.5
    updater("w", gradient, weight)
    assert (weight.asscalar(), optimizer.num_update) == (-5, 2)
    assert pickle.loads(pickle.dumps(optimizer)).learning_rate == 4


def test_only_named_weights_and_gammas_are_spared_decay():
    names = dict(enumerate(["a_weight", "a_bias", "a_gamma", "a_beta"]))
    named, unnamed = (mx.optimizer.SGD(wd=1, param_idx2name=x) for x in (names, None))
    assert [named._get_wd(index) for index in names] == [1, 0, 1, 0]
    assert [unnamed._get_wd(index) for index in names] == [1, 1, 1, 1]


def test_a_users_optimiser_gets_one_weight_at_a_time():
    @mx.optimizer.register
    class Doubled(mx.optimizer.Adam):
        def update(self, index, weight, grad, state):
            super().update(index, weight, nd.sign(grad), state)
            weight[:] *= 2

    weights = [nd.ones(1), nd.ones(2)]
    updater = mx.optimizer.Updater(mx.optimizer.create("doubled", learning_rate=0.25))
    updater([0, 1], [nd.full(1, 9), nd.full(2, -9)], weights)
    assert_close(nd.concatenate(weights), [1.5, 2.5, 2.5], 1e-6)


def test_an_updater_resumes_from_its_bytes():
    first, second = (mx.optimizer.Updater(mx.optimizer.Adam()) for _ in range(2))
    weight = nd.ones(2)
    first(3, nd.array([1, -2]), weight)
    second.set_states(first.get_states())
    assert second.get_states() == first.get_states()
    twin = weight.copy()
    first(3, nd.ones(2), weight)
    second(3, nd.ones(2), twin)
    assert weight.asnumpy().tolist() == twin.asnumpy().tolist()


def test_version_1_of_the_state_file():
    file = io.BytesIO()
    write_states(file, {"w": SavedState([np.array([1, 2], "float32")], count=7)})
    content = file.getvalue()
    arrays = {name: x.asnumpy().tolist() for name, x in nd.load_frombuffer(content).items()}
    assert arrays == {"graphc-optimizer-state": [1], "count:w": [7], "state:w": [1, 2]}


def test_a_pickle_is_never_run(tmp_path):
    class Intruder:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    updater = mx.optimizer.Updater(mx.optimizer.Adam())
    updater.set_states(pickle.dumps({0: Intruder()}))
    with pytest.raises(mx.MXNetError, match=r"Adam needs arrays of the shapes \[\(1,\), \(1,\)\]"):
        updater(0, nd.ones(1), nd.ones(1))
    assert not (tmp_path / "made").exists()


def test_arrays_that_differ_are_refused():
    optimizer, weight = mx.optimizer.SGD(param_idx2name={0: "fc_weight"}), nd.ones(3)
    with pytest.raises(mx.MXNetError, match=r"'fc_weight' must have one shape.*float32 \(2,\)"):
        optimizer.update(0, weight, nd.ones(2), None)
    with pytest.raises(ValueError, match="no optimiser called 'sdg'; there are adadelta"):
        mx.optimizer.create("sdg")
    assert (weight.asnumpy().tolist(), optimizer.num_update) == ([1, 1, 1], 0)


@pytest.mark.parametrize(
    ("hook", "override", "weight"),
    [
        ("_get_lr", lambda self, index: 3, -2),
        ("_get_lrs", lambda self, indices: [3] * len(indices), -2),
        ("_get_wd", lambda self, index: 4, -4),
        ("update_multi_precision", lambda self, index, weight, *_: weight.__imul__(7), 7),
    ],
)
def test_a_subclass_may_override_mxnets_hooks(hook, override, weight):
    optimizer = type("Own", (mx.optimizer.SGD,), {hook: override})(learning_rate=1)
    array = nd.ones(1)
    mx.optimizer.Updater(optimizer)([0], [nd.ones(1)], [array])
    assert array.asscalar() == weight


def test_momentum_cannot_appear_without_a_state():
    updater, weight = mx.optimizer.Updater(mx.optimizer.SGD()), nd.ones(1)
    updater(0, weight * 0, weight)
    updater.optimizer.momentum = 0.9
    with pytest.raises(mx.MXNetError, match="cannot rise from 0"):
        updater(0, weight, weight)
