"""Every layer has an answer, and every tensor says what it holds."""

from math import prod

import pytest

import graphc as mx
from graphc import zoo
from tests.reports.plans import (
    SHAPE,
    S,
    convolve,
    dense_block,
    document_of,
    tiled_plan,
    training_plan,
    transformer_plan,
    transition,
)
from tests.support.harness import WHOLE, bind
from tests.support.operator_cases import CASES
from tests.support.rounding import MIXED

PLANS = {
    "plain": lambda: training_plan(dense_block()),
    "recomputed": lambda: training_plan(dense_block(), memory_budget="min", optimizations=WHOLE),
    "bfloat16": lambda: training_plan(dense_block(), optimizations=MIXED),
    "tiled": tiled_plan,
    "pytorch": transformer_plan,
}


def layers_of(document):
    return {layer["name"]: layer for layer in document["layers"]}


def held_by(document, layer):
    return {x["holds"]: x["shape"] for x in document["tensors"] if x["layer"] == layer}


def assert_answers_and_tensors_agree(document):
    steps, outputs = {step["layer"] for step in document["steps"]}, set()
    for layer in document["layers"]:
        assert bool(layer["tensors"]) == (layer["kind"] == "stored") or layer["kind"] == "view"
        if layer["kind"] == "fused":
            assert layer["names"]
            assert set(layer["names"]) <= steps | set(layers_of(document))
        for number in layer["tensors"] if layer["kind"] == "stored" else ():
            tensor = document["tensors"][number]
            whole = document["splits"][tensor["split"]] if "split" in tensor else tensor
            assert tensor.get("of", tensor["layer"]) == layer["name"]
            if tensor["holds"] == "output":
                assert prod(whole["shape"]) == prod(layer["shape"])
                outputs.add(number)
            else:
                assert tensor["holds"] == "output, with other values"
                assert prod(whole["shape"]) > prod(layer["shape"])
    assert outputs == {n for n, x in enumerate(document["tensors"]) if x["holds"] == "output"}
    assert all(tensor["holds"] for tensor in document["tensors"])


@pytest.mark.parametrize("name", PLANS)
def test_answers_and_tensors_agree(name):
    assert_answers_and_tensors_agree(document_of(PLANS[name]()))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_every_operator_has_an_answer(name):
    case = CASES[name]
    symbol = S.Group(
        [S.sort(output, axis=None) for output in case.symbol]
    )  # so that it may be stored
    document = document_of(bind(symbol, case.values, mx.reference()).memory_plan)
    assert_answers_and_tensors_agree(document)
    named = {x["name"] for x in document["layers"] + document["arrays"]}
    assert {output.name for output in case.symbol} <= named


@pytest.mark.parametrize("requests", ["null", "write"])
def test_every_layer_and_argument_of_a_network_is_there(requests):
    model = zoo.get("densenet-bc-40")
    document = document_of(model.symbol.plan(mx.reference(), requests, **model.shapes))
    internals = model.symbol.get_internals()
    shapes = zip(internals, internals.infer_shape(**model.shapes)[1], strict=True)
    found = {x["name"]: x.get("shape") for x in document["layers"] + document["arrays"]}
    for symbol, shape in shapes:
        assert found[symbol.name] in (list(shape), None)
    assert layers_of(document)["transition1_relu"]["names"] == ["transition1_pool"]


def test_a_pooling_that_moved_still_has_its_own_output():
    document = document_of(training_plan(transition()))
    layers = layers_of(document)
    (output,) = layers["pool"]["tensors"]
    assert document["tensors"][output]["shape"] == layers["pool"]["shape"] == [8, 8, 8, 8]
    assert held_by(document, "pool")["pooled input"] == [8, 16, 8, 8]
    assert (layers["narrow"]["kind"], layers["narrow"]["names"]) == ("avoided", ["narrow"])
    assert (layers["relu"]["kind"], layers["relu"]["names"]) == ("fused", ["pool"])
    assert layers["norm"]["kind"] == "fused"
    assert held_by(document, "norm").keys() >= {"mean", "variance", "scale"}
    assert "output" not in held_by(document, "norm")


def test_views_copies_and_outputs():
    first = convolve(S.reshape(S.Variable("data"), shape=(0, 0, 8, 32), name="wide"), "first")
    flat = S.Flatten(S.identity(first, name="same"), name="flat")
    last = S.FullyConnected(flat, num_hidden=4, name="last")
    document = document_of(last.plan(mx.reference(), "write", data=SHAPE))
    answers = {name: (x["kind"], x["names"]) for name, x in layers_of(document).items()}
    assert answers == {
        "wide": ("view", ["data"]),
        "first": ("stored", []),
        "same": ("view", ["first"]),
        "flat": ("stored", []),  # a copy, since `first` is channels-last
        "last": ("array", ["last_output"]),
    }
    readers = {x["name"]: x["readers"] for x in document["arrays"] if x["role"] != "gradient"}
    assert (readers["data"], readers["last_weight"]) == (["first"], ["last"])


def test_a_value_between_two_kernels_that_run_as_one_takes_no_memory():
    spread = S.Convolution(
        convolve(S.Variable("data"), "stem", 32),
        kernel=(3, 3),
        num_filter=32,
        num_group=32,
        name="depthwise",
    )
    mixed = S.Convolution(spread, kernel=(1, 1), num_filter=32, name="pointwise")
    document = document_of(convolve(mixed, "last").plan(mx.cpu(), "null", data=(8, 3, 64, 64)))
    layer = layers_of(document)["depthwise"]
    assert (layer["kind"], layer["names"]) == ("fused", ["pointwise"])


def test_a_gradient_names_the_output_that_it_is_for():
    document = document_of(training_plan(dense_block()))
    gradients = {x["of"]: x["shape"] for x in document["tensors"] if x["holds"] == "gradient"}
    assert gradients["narrow1"] == [8, 32, 16, 16]


def test_pytorch_modules_answer_by_their_paths():
    document = document_of(transformer_plan())
    layers = layers_of(document)
    parts = ["self_attn", "norm1", "linear1", "linear2", "norm2"]
    assert layers.keys() >= {"0", "1", *(f"0.{part}" for part in parts)}
    assert layers["0.linear1"]["shape"] == [4, 16, 64]
    assert layers["0"]["shape"] == layers["0.norm2"]["shape"] == [4, 16, 32]
    assert held_by(document, "0.norm1").keys() >= {"mean", "variance"}
    assert "attention scores" in held_by(document, "0.self_attn")
    assert "0.linear1.weight" in [array["name"] for array in document["arrays"]]


def test_attention_with_dropout_names_the_values_that_it_saves():
    held = held_by(document_of(transformer_plan(dropout=0.1)), "0.self_attn")
    assert held["unnormalised probabilities"] == [4, 2, 16, 16]


def test_the_text_tells_a_layers_other_tensors_from_its_output():
    assert "pool (8, 16, 8, 8): saved (pooled input)" in str(training_plan(transition()))
