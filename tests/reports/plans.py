"""Small plans for the tests of the reports."""

import functools
import importlib
import json
from unittest import mock

import pytest

import graphc as mx
from graphc._reports.advice import search

S = mx.sym
SHAPE = (8, 3, 16, 16)
IMAGE = (1, 3, 100, 48)
AWKWARD_NAMES = [
    "</script><script>document.title = 'broken'</script>",
    "<!--<script>",
    '"><img src=x onerror="document.title = `broken`">',
    "&amp; 'quoted' \\u003c $plan ${script} {} {0} %s",
    "line\nbreak\r\ttab \x1b[31m \x9b \u2028 \u202e",
    "畳み込み",
]


def convolve(x, name, filters=8):
    return S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=filters, no_bias=True, name=name)


def dense_block(depth=3):
    """Its layers are stem, then narrow, grow and join with a number, then last."""
    x = convolve(S.Variable("data"), "stem")
    for number in range(depth):
        narrow = convolve(S.relu(S.BatchNorm(x, name=f"norm{number}")), f"narrow{number}", 32)
        x = S.Concat(x, convolve(narrow, f"grow{number}"), name=f"join{number}")
    pooled = S.Pooling(convolve(x, "last"), global_pool=True, pool_type="avg", name="pool")
    return S.SoftmaxOutput(S.FullyConnected(pooled, num_hidden=4, name="classes"), name="softmax")


def training_plan(symbol, context=None, shape=SHAPE, **options):
    inputs = ("data", "softmax_label")
    requests = {name: "write" for name in symbol.list_arguments() if name not in inputs}
    return symbol.plan(context or mx.cpu(), requests, data=shape, **options)


def skip_chain(name="second", rank=2):
    """Its layers are first, norm, relu, `name`, joined, third and loss."""

    def layer(x, name, filters):
        kernel, pad = (3,) * rank, (1,) * rank
        return S.Convolution(x, kernel=kernel, pad=pad, num_filter=filters, no_bias=True, name=name)

    first = layer(S.Variable("data"), "first", 32)
    second = layer(S.relu(S.BatchNorm(first, name="norm"), name="relu"), name, 32)
    third = layer(S.tanh(S.Concat(second, second, name="joined"), name="tanh"), "third", 32)
    return S.MakeLoss(S.sum(third * third, name="total"), name="loss")


def tiled_plan(symbol=None, shape=IMAGE, **switches):
    """Under a budget that only tiling can meet."""

    def plan(budget, *, tile):
        optimizations = mx.Optimizations(tile=tile, **switches)
        return training_plan(
            symbol, mx.reference(), shape, memory_budget=budget, optimizations=optimizations
        )

    with mx.name.NameManager():
        symbol = skip_chain() if symbol is None else symbol
    return plan(int(0.8 * plan("min", tile=False).total_bytes), tile=True)


def plan_named(name):
    """The layer is at the peak, in a shared region, and copied, so every report has to name it."""
    made = S.tanh(S.Variable("data"), name=name)
    joined = S.Concat(made, made, name="joined")
    return (joined * joined[:, ::-1]).plan(mx.reference(), "null", data=(4, 64))


def document_of(plan):
    return json.loads(plan.to_json())


def largest_tensor(document, layer):
    """Its statistics carry a layer's name too."""
    found = [x for x in document["tensors"] if x["layer"] == layer and x["role"] != "scratch"]
    return max(found, key=lambda tensor: tensor["size_bytes"])


def transition():
    """The compiler moves `pool` ahead of `narrow`."""
    stem = convolve(S.Variable("data"), "stem", 16)
    active = S.relu(S.BatchNorm(stem, name="norm"), name="relu")
    narrow = S.Convolution(active, kernel=(1, 1), num_filter=8, no_bias=True, name="narrow")
    pooled = S.Pooling(narrow, kernel=(2, 2), stride=(2, 2), pool_type="avg", name="pool")
    return convolve(pooled, "last")


@functools.cache
def transformer_plan(dropout=0):
    """Its modules are 0, an encoder layer, and 1."""
    torch = pytest.importorskip("torch")
    encoder = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=dropout, batch_first=True)
    model = torch.nn.Sequential(encoder, torch.nn.Linear(32, 8))
    return importlib.import_module("graphc.torch").plan(model, torch.zeros(4, 16, 32))


def little_effort():
    """Tiles take most of the advice's time, and one point of them shows as much as ten."""
    return mock.patch.multiple(search, _EFFORT=0, _PLAIN_PLANS=0)


def first_by_default(first, *others):
    """Cases for `parametrize`, of which the others are exhaustive."""
    return [first, *(pytest.param(x, marks=pytest.mark.exhaustive) for x in others)]
