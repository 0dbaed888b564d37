"""Operators that users write in Python."""

import json

import numpy as np
import pytest

import graphc as mx
from tests.support import custom_operators
from tests.support.harness import assert_close, bind, fill_like_a_network, variables

S = mx.sym
x, y = variables("x y")
pair = S.Custom(x, y, op_type="product_and_sum", factor=2, name="pair")


def classifier(loss):
    hidden = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=8, name="conv").tanh()
    return loss(S.FullyConnected(hidden, num_hidden=2, name="fc"))


OWN = classifier(lambda scores: S.Custom(data=scores, op_type="softmax_loss", name="softmax"))
BUILT_IN = classifier(lambda scores: S.SoftmaxOutput(scores, name="softmax"))


def test_names_and_shapes_come_from_its_class():
    assert pair.list_outputs() == ["pair_product", "pair_sum"]
    assert pair.infer_shape(x=(2, 3, 4)) == ([(2, 3, 4)] * 2, [(2, 3, 4), (2, 4)], [])
    assert OWN.list_arguments() == BUILT_IN.list_arguments()
    assert OWN.list_auxiliary_states() == ["softmax_bias"]


def test_its_file_has_only_the_keywords_that_its_class_takes():
    text = pair.tojson()
    assert json.loads(text)["nodes"][-1]["attrs"] == {"factor": "2", "op_type": "product_and_sum"}
    assert S.load_json(text).tojson() == text
    with pytest.raises(mx.MXNetError, match=r"'pair': no operator is registered as 'unheard'"):
        S.load_json(text.replace("product_and_sum", "unheard"))


def test_keywords_that_mean_something_to_other_operators_come_back_from_its_file():
    received = []

    @mx.operator.register("any_keywords")
    class AnyKeywords(mx.operator.CustomOpProp):
        def __init__(self, **keywords):
            super().__init__()
            received.append(keywords)

    keywords = {"key": "a:b", "ctx": "left", "is_int": "1", "own_lr_mult": "2"}
    S.load_json(S.Custom(x, op_type="any_keywords", **keywords).tojson())
    assert received == [keywords, keywords]


@pytest.mark.parametrize("budget", [None, "min"])
def test_a_loss_needs_no_head_and_runs_once_a_step(context, budget):
    values = fill_like_a_network(BUILT_IN, x=(4, 2, 5, 5))
    own, built_in = (bind(net, values, context, memory_budget=budget) for net in (OWN, BUILT_IN))
    for executor in own, built_in:
        executor.forward()
        executor.forward(is_train=True)
        executor.backward()
    for name, gradient in built_in.grad_dict.items():
        assert_close(own.grad_dict[name], gradient, what=name)
    assert own.aux_dict["softmax_bias"].asscalar() == 1


def test_a_budget_never_repeats_it():
    value = x
    for _ in range(6):
        value = S.Custom(value.tanh(), y, op_type="product_and_sum", factor=1)[0].exp()
    steps = json.loads(value.plan(memory_budget="min", x=(64, 64)).to_json())["steps"]
    repeated = {step["layer"] for step in steps if step["recomputes"]}
    assert repeated
    assert not any(layer.startswith("custom") for layer in repeated)


def test_each_executor_has_its_own_object():
    first, second = (pair.simple_bind(mx.cpu(), x=(1, 2)) for _ in range(2))
    first.forward(is_train=True, x=[[1, 1]], y=[[3, 4]])
    second.forward(is_train=True, x=[[1, 1]], y=[[0, 0]])
    first.backward([np.ones((1, 2)), np.zeros(1)])
    assert first.grad_dict["x"].asnumpy().tolist() == [[6, 8]]


def test_a_module_predicts_on_other_rows_without_its_label():
    module = mx.mod.Module(OWN, ["x"])
    module.bind([("x", (4, 2, 5, 5))], [("softmax_label", (4,))])
    module.init_params()
    images = np.random.default_rng(0).normal(size=(4, 2, 5, 5))
    assert_close(module.predict(images[:3]), module.predict(images)[:3])


def test_it_runs_eagerly():
    product, total = mx.nd.Custom(
        mx.nd.ones((1, 2)), right=mx.nd.array([[3, 4]]), op_type="product_and_sum", factor=2
    )
    assert (product.asnumpy().tolist(), total.asscalar()) == ([[6, 8]], 9)


def test_its_errors_name_the_layer(monkeypatch):
    with pytest.raises(mx.MXNetError, match=r"Custom 'odd': its constructor raised TypeError"):
        S.Custom(x, op_type="product_and_sum", name="odd")
    with pytest.raises(mx.MXNetError, match=r"Custom 'pair': right must have the shape \(1, 2\)"):
        pair.infer_shape(x=(1, 2), y=(3,))
    monkeypatch.setattr(custom_operators.ProductAndSum, "forward", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="raised in Custom 'pair'"):
        pair.eval(x=np.ones((1, 2)), y=np.ones((1, 2)))
