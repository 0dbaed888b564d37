"""Initialisers. Rules, scales and JSON are those of MXNet 1.9.1."""

import logging

import numpy as np
import pytest

import graphc as mx
from graphc import initializer as init


def filled(initializer, name="fc_weight", shape=(2,), attrs=None):
    array = mx.nd.full(shape, 9)
    initializer(init.InitDesc(name, attrs), array)
    return array.asnumpy()


@pytest.mark.parametrize(
    ("name", "value"),
    {"weight": 5, "bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}.items(),
)
def test_the_end_of_a_name_chooses_the_rule(name, value):
    assert filled(init.Constant(5), f"layer_{name}").tolist() == [value] * 2


def test_a_variables_own_initialiser_comes_first():
    bias = mx.sym.Variable("fc_bias", init=init.Constant(mx.nd.array([3, 4])))
    assert filled(init.Uniform(), "fc_bias", attrs=bias.attr_dict()["fc_bias"]).tolist() == [3, 4]
    assert filled(init.Uniform(), "odd", attrs={"__init__": "ones"}).tolist() == [1, 1]


def test_a_plain_string_gets_the_older_rules():
    kernel, shift = mx.nd.zeros((2, 1, 4, 3)), mx.nd.zeros(6)
    init.Zero()("upsampling0_weight", kernel)
    init.Zero()("stn_loc_bias", shift)
    tents = np.outer([0.25, 0.75, 0.75, 0.25], [0.25, 0.75, 0.75])
    np.testing.assert_array_equal(kernel, [[tents]] * 2)
    assert shift.asnumpy().tolist() == [1, 0, 0, 0, 1, 0]
    assert not filled(init.Zero(), "upsampling0_weight").any()


def test_fixed_patterns():
    tent = np.array([1, 2, 3, 2, 1]) / 3
    np.testing.assert_allclose(
        filled(init.Bilinear(), shape=(1, 1, 5, 5))[0, 0], np.outer(tent, tent), 1e-6
    )
    trilinear = np.einsum("i,j,k->ijk", [1], tent, [0.25, 0.75, 0.75, 0.25])
    np.testing.assert_allclose(
        filled(init.Bilinear(), shape=(2, 1, 1, 5, 4))[1, 0], trilinear, 1e-6
    )
    assert filled(init.LSTMBias(2), shape=8).tolist() == [0, 0, 2, 2, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("initializer", "scale", "is_uniform"),
    [
        (init.Uniform(), 0.07, True),
        (init.Normal(), 0.01, False),
        (init.Xavier(), (3 / 600) ** 0.5, True),
        (init.Xavier("gaussian", "in", 2), (2 / 300) ** 0.5, False),
        (init.Xavier(factor_type="out"), (3 / 900) ** 0.5, True),
        (init.MSRAPrelu(slope=0.5), (1.6 / 600) ** 0.5, False),
    ],
)
def test_draws_have_their_scale_and_repeat(initializer, scale, is_uniform):
    mx.random.seed(1)
    weights = filled(initializer, shape=(150, 50, 2, 3))
    assert weights.std() == pytest.approx(scale / 3**0.5 if is_uniform else scale, rel=0.02)
    assert (np.abs(weights).max() <= np.float32(scale)) == is_uniform
    mx.random.seed(1)
    np.testing.assert_array_equal(
        filled(init.create(initializer.dumps()), shape=weights.shape), weights
    )


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape, kind):
    mx.random.seed(2)
    weights = filled(init.Orthogonal(2, kind), shape=shape)
    np.testing.assert_allclose(np.linalg.svdvals(weights.reshape(shape[0], -1)), [2] * 3, 1e-6)
    mx.random.seed(2)
    np.testing.assert_array_equal(filled(init.Orthogonal(2, kind), shape=shape), weights)


def test_creation():
    xavier = init.Xavier(magnitude=2)
    text = '["xavier", {"rnd_type": "uniform", "factor_type": "avg", "magnitude": 2}]'
    assert xavier.dumps() == text
    specs = text, '{"initializer": "Xavier", "magnitude": 2}'
    assert {*map(init.create, specs), init.create("XAVIER", magnitude=2)} == {xavier}
    assert init.create(xavier) is xavier
    assert xavier != init.Xavier()


def test_a_subclass_needs_only_its_hooks(monkeypatch, caplog):
    monkeypatch.setattr(init._registry, "classes", {})

    @init.register
    class Mine(init.Initializer):
        def __init__(self):
            pass

        def _init_weight(self, _, arr):
            arr[:] = 2

        def _init_default(self, name, arr):
            arr[:] = len(name)

    mine = init.create(Mine().dumps())
    assert [filled(mine, name)[0] for name in ("a_weight", "a_bias", "odd")] == [2, 0, 3]
    with caplog.at_level(logging.INFO):
        filled(mine.set_verbosity(True))
    assert caplog.messages == ["Initialized fc_weight as weight: 2.0"]


def test_load_and_mixed(tmp_path):
    mx.nd.save(tmp_path / "a.params", {"arg:fc_weight": mx.nd.array([1, 2])})
    mixed = init.Mixed(["first", ".*"], [init.Constant(3), init.Constant(4)])
    load = init.Load(tmp_path / "a.params", mixed)
    found = [filled(load, f"{layer}_weight").tolist() for layer in ("fc", "first", "not_first")]
    assert found == [[1, 2], [3, 3], [4, 4]]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: filled(init.Uniform(), "odd"), ValueError, r"Variable\('odd', init="),
        (lambda: filled(init.Xavier()), ValueError, r"'fc_weight' has the shape \(2,\)"),
        (lambda: filled(init.Bilinear()), ValueError, "has 4 axes"),
        (lambda: filled(init.Load({})), ValueError, "no default_init"),
        (lambda: filled(init.Load({"fc_weight": mx.nd.ones(1)})), ValueError, "saved with"),
        (lambda: filled(init.Mixed(["x"], [init.One()])), ValueError, "no pattern matches 'fc_w"),
        (lambda: init.Xavier("normal"), ValueError, "rnd_type must be one of uniform, gaussian"),
        (lambda: init.create("glorot"), ValueError, "no initialiser called 'glorot'"),
        (lambda: init.create('["zero"'), ValueError, "not valid JSON"),
        (lambda: init.create("[1, 2]"), ValueError, "does not give a name"),
        (lambda: init.create(init.One(), 2), TypeError, "only a name"),
        (lambda: init.register(dict), TypeError, "not a subclass"),
    ],
)
def test_mistakes_are_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
