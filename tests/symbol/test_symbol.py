"""Building symbols, and inferring their shapes and types. Expected values are MXNet 1.9.1's."""

import copy
import importlib
import inspect

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import check, variables

S = mx.sym
x, y = variables("x y")


def small_network():
    conv = S.Convolution(x, kernel=(3, 3), num_filter=4, stride=(2, 2))
    return S.SoftmaxOutput(
        S.FullyConnected(S.BatchNorm(conv), num_hidden=5, name="fc"), name="softmax"
    )


def test_lists():
    network = small_network()
    assert network.list_arguments() == [
        *["x", "convolution0_weight", "convolution0_bias", "batchnorm0_gamma", "batchnorm0_beta"],
        *["fc_weight", "fc_bias", "softmax_label"],
    ]
    assert network.list_auxiliary_states() == ["batchnorm0_moving_mean", "batchnorm0_moving_var"]
    assert network.list_outputs() == ["softmax_output"]
    assert network.get_children().list_outputs() == ["fc_output", "softmax_label"]


def test_arguments_follow_the_operator_and_not_the_keywords():
    assert S.FullyConnected(weight=y, data=x, num_hidden=1, no_bias=True).list_arguments() == [
        "x",
        "y",
    ]


def test_automatic_names():
    symbols = [
        x + y,
        x - y,
        x * y,
        x / y,
        x + 1,
        1 - x,
        -x,
        2 * x,
        1 / x,
        x**2,
        x > 1,
        S.maximum(x, y),
    ]
    symbols += [S.Flatten(x), S.relu(x, name="own"), S.flatten(x), S.relu(x), S.stop_gradient(x)]
    assert " ".join(symbol.name for symbol in symbols) == (
        "_plus0 _minus0 _mul0 _div0 _plusscalar0 _rminusscalar0 _mulscalar0 _mulscalar1 "
        "_rdivscalar0 _powerscalar0 _greater_scalar0 _maximum0 flatten0 own flatten1 relu0 "
        "stop_gradient0"
    )


def test_name_managers_nest():
    S.relu(x)
    with mx.name.Prefix("net_"):
        layer = S.FullyConnected(S.Variable("v"), num_hidden=1, name="fc")
        assert (S.relu(x).name, layer.list_arguments()) == (
            "net_relu0",
            ["v", "net_fc_weight", "net_fc_bias"],
        )
    assert S.relu(x).name == "relu1"


def test_groups_and_internals():
    internals = S.BatchNorm(x, name="b").get_internals()
    assert internals.list_outputs() == [
        "x",
        "b_gamma",
        "b_beta",
        "b_moving_mean",
        "b_moving_var",
        "b_output",
    ]
    assert (internals.name, internals["b_output"].name, internals[-1].name) == (None, "b", "b")
    assert [symbol.name for symbol in S.Group([internals[:2], y])] == ["x", "b_gamma", "y"]
    assert repr(S.Group([x, y + 1])) == "<Symbol group [x, _plusscalar0]>"


def test_composition_leaves_the_original_alone():
    template = S.FullyConnected(num_hidden=3, name="f")
    composed = template(f_data=y * 2, name="z")
    assert (composed.name, composed.list_arguments()) == ("z", ["y", "f_weight", "f_bias"])
    assert template.list_arguments() == ["f_data", "f_weight", "f_bias"]
    check((x - y)(y * 3, x), lambda x, y: 3 * y - x, {"x": (2,), "y": (2,)}, mx.reference())


def test_attributes_may_be_text_or_positional():
    textual = S.Convolution(x, kernel="(3, 3)", num_filter="4", no_bias="True", cudnn_tune="None")
    assert textual.infer_shape(x=(1, 2, 5, 5))[0] == [(1, 2, 5, 5), (4, 2, 3, 3)]
    assert S.Reshape(x, np.array([3, 2])).infer_shape(x=(6,))[1] == [(3, 2)]
    assert S.Activation(x, "tanh", lr_mult=2).attr("lr_mult") == "2"


def test_functions_describe_themselves():
    assert inspect.signature(S.BatchNorm).parameters["eps"].default == 1e-3
    assert all(getattr(S, name).__doc__ for name in S.__all__)


def test_modules_have_both_spellings():
    assert importlib.import_module("graphc.sym") is mx.symbol
    assert importlib.import_module("graphc.nd") is mx.ndarray


def test_shapes_follow_from_the_data():
    assert small_network().infer_shape(x=(2, 3, 9, 7)) == (
        [(2, 3, 9, 7), (4, 3, 3, 3), (4,), (4,), (4,), (5, 48), (5,), (2,)],
        [(2, 5)],
        [(4,), (4,)],
    )


def test_shapes_also_flow_backwards():
    assert (x + y).infer_shape(y=(2, 3))[0] == [(2, 3), (2, 3)]
    hidden = S.FullyConnected(S.Variable("v", shape=(0, 4)), num_hidden=3, no_bias=True)
    assert (hidden + y).infer_shape(y=(7, 3))[0] == [(7, 4), (3, 4), (7, 3)]
    joined = S.Concat(x, S.Variable("rest")) + y
    assert joined.infer_shape(x=(2, 3), y=(2, 8))[0][1] == (2, 5)


def test_partial_shapes():
    dense = S.FullyConnected(x, num_hidden=3)
    assert dense.infer_shape() == (None, None, None)
    assert dense.infer_shape_partial() == ([(), (), ()], [()], [])
    assert dense.infer_shape_partial(x=(0, 4)) == ([(0, 4), (3, 4), (3,)], [(0, 3)], [])
    conv = S.Convolution(x, num_filter=3, kernel=(3, 3))
    assert conv.infer_shape_partial(x=(0, 4, 0, 8))[1] == [(0, 3, 0, 6)]


def test_a_given_shape_overrides_a_declared_one():
    declared = S.relu(S.Variable("v", shape=(2, 3)))
    assert (declared.infer_shape()[1], declared.infer_shape((4,))[1]) == ([(2, 3)], [(4,)])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"shape": (-3, -2)}, (8, 3, 5)),
        ({"shape": (0, -4, -1, 2, -2)}, (2, 2, 2, 3, 5)),
        ({"shape": (-1, 0)}, (30, 4)),
        ({"shape": (-1, 0), "reverse": True}, (24, 5)),
        ({"target_shape": (0, 10)}, (12, 10)),
        ({"target_shape": (9, 0), "keep_highest": True}, (2, 60)),
    ],
)
def test_reshape_codes(attributes, expected):
    assert S.Reshape(x, **attributes).infer_shape(x=(2, 4, 3, 5))[1] == [expected]


def test_types():
    norm = S.BatchNorm(x)
    assert norm.infer_type() == (None, None, None)
    assert norm.infer_type(x="float16") == (
        [np.float16, np.float32, np.float32],
        [np.float16],
        [np.float32] * 2,
    )
    assert (x + y).infer_type(y=np.float64) == ([np.float64] * 2, [np.float64], [])


def test_deep_chains_need_no_recursion(context):
    chain = x
    for _ in range(1500):
        chain = 0.5 - chain
    check(copy.deepcopy(chain), lambda x: x, {"x": (2,)}, context)


def test_a_symbol_describes_itself_but_has_no_elements():
    symbol = mx.sym.relu(mx.sym.Variable("x", dtype="float64"), name="y", out=None)
    assert symbol.debug_str().splitlines() == [
        "Symbol Outputs: y_output",
        "Variable 'x' [] {'__dtype__': '1'}",
        "relu 'y' ['x'] {}",
    ]
    with pytest.raises(mx.base.NotImplementedForSymbol, match="no elements"):
        symbol.asnumpy()
