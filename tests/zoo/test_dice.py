"""The soft Dice loss."""

import re

import numpy as np
import pytest

import graphc as mx
from graphc import zoo
from tests.support import oracle
from tests.support.harness import assert_close, bind, check_step, draw, expected_step, variables

x, y = variables("x y")


def dice(x, y, include_background=True, smooth=1e-5):
    losses = []
    for probabilities, labels in zip(oracle.softmax(x), y, strict=True):
        scores = [
            (2 * p[labels == kind].sum() + smooth) / (p.sum() + np.sum(labels == kind) + smooth)
            for kind, p in enumerate(probabilities)
        ]
        losses.append(1 - np.mean(scores if include_background else scores[1:]))
    return np.array(losses)


def draw_values(sides, rows=2):
    labels = np.random.default_rng(0).integers(3, size=(rows, *sides))
    labels[0][labels[0] == 2] = -1  # so one class is absent, and some labels name none
    return draw({"x": (rows, 3, *sides), "y": labels})


@pytest.mark.parametrize(
    ("sides", "settings"),
    [((2, 3, 4), {}), ((5, 3), {"include_background": False, "smooth": 1})],
)
def test_values_and_gradients(sides, settings, context):
    values = draw_values(sides)
    expected = expected_step(
        lambda x, y: dice(x, y, **settings),
        values,
        lambda x, y: 50 * dice(x, y, **settings).sum(),
        constant=("y",),
    )
    symbol = zoo.dice_loss(x, y, classes=3, grad_scale=50, **settings)
    check_step(bind(symbol, values, context), values, expected)


def test_a_smaller_batch_in_float64():
    symbol, values = zoo.dice_loss(x, y, classes=3), draw_values((2, 3, 4))
    executor = bind(symbol, draw_values((2, 3, 4), rows=5), mx.reference(), "float64")
    assert_close(executor.forward(**values)[0], dice(**values), 1e-12)


def test_beside_the_cross_entropy_it_shares_the_label_and_the_gradients_add_up():
    entropy = mx.sym.SoftmaxOutput(x, y, multi_output=True)
    both = mx.sym.Group([entropy, zoo.dice_loss(*entropy.get_children(), classes=3)])
    values = draw_values((2, 3, 4))
    values["y"] = abs(values["y"])

    def loss(x, y):
        chosen = np.take_along_axis(oracle.softmax(x), y.astype(int)[:, None], 1)
        return dice(x, y).sum() - np.log(chosen).mean((1, 2, 3, 4)).sum()

    expected = expected_step(lambda x, y: [oracle.softmax(x), dice(x, y)], values, loss, ("y",))
    check_step(bind(both, values, mx.reference(), "float64"), values, expected)


def test_its_layers_are_named_after_it():
    with mx.name.NameManager() as manager:
        names = zoo.dice_loss(x, y, classes=2, name="soft").get_internals().list_outputs()
    assert {name for name in names if not name.startswith("soft_")} == {"x", "y"}
    assert not manager._counts


@pytest.mark.parametrize(
    "shapes", [{"x": (2, 1, 4, 4), "y": (2, 4, 4)}, {"x": (2, 3, 4, 4), "y": (2, 1)}]
)
def test_shapes_that_do_not_match_are_not_broadcast(shapes):
    with pytest.raises(mx.MXNetError, match="dice_"):
        zoo.dice_loss(x, y, classes=3).infer_shape(**shapes)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"classes": 1}, ValueError, "dice_loss: classes must be at least 2, not 1"),
        ({"smooth": -1}, ValueError, "smooth must be finite and at least 0, not -1"),
        ({"smooth": None}, TypeError, "smooth must be a number, not None"),
        ({"label": np.zeros(2)}, TypeError, "label must be a Symbol, not ndarray"),
        ({"scores": mx.sym.SoftmaxOutput(x, y)}, ValueError, "passes no other loss's gradient"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        zoo.dice_loss(**{"scores": x, "label": y, "classes": 3} | arguments)
