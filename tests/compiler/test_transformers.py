"""What a plan with no budget keeps of transformers and residual networks, and their values."""

import json
from collections import Counter

import pytest

import graphc as mx
from backends.reference import ReferenceBackend
from graphc._compiler import attention
from graphc._compiler.tiling.search import TilingSearch
from tests.support.harness import (
    assert_close,
    bind,
    check_against_reference,
    draw,
    fill_like_a_network,
)

S = mx.sym
HEADS, WIDTH = 2, 8
SHAPE = (3, 21, HEADS * WIDTH)


def project(x, width):
    return S.FullyConnected(x, num_hidden=width, flatten=False)


def attend(queries, keys, values):
    weights = S.softmax(S.batch_dot(queries, keys, transpose_b=True) / WIDTH**0.5)
    return S.batch_dot(S.Dropout(weights, p=0.1), values)


def transformer(depth):
    x = project(S.var("data"), SHAPE[2])
    for _ in range(depth):
        joint = S.reshape(project(S.LayerNorm(x), 3 * SHAPE[2]), (0, 0, 3, HEADS, WIDTH))
        mixed = attend(*S.split(S.transpose(joint, (0, 2, 3, 1, 4)), 3, 1, squeeze_axis=True))
        x = x + project(S.reshape(S.swapaxes(mixed, 1, 2), (0, 0, -1)), SHAPE[2])
        hidden = S.LeakyReLU(project(S.LayerNorm(x), 4 * SHAPE[2]), act_type="gelu")
        x = x + S.Dropout(project(hidden, SHAPE[2]), p=0.1)
    return x


def document(symbol, shape=SHAPE, **switches):
    plan = symbol.plan(mx.reference(), optimizations=mx.Optimizations(**switches), data=shape)
    return json.loads(plan.to_json())


def saved_sizes(plan, unit_bytes):
    """How many saved tensors there are of each size, in units, leaving out statistics."""
    sizes = (x["size_bytes"] / unit_bytes for x in plan["tensors"] if x["role"] == "saved")
    return Counter(size for size in sizes if size >= 1)


def test_a_block_saves_only_the_results_of_its_products():
    token_bytes = SHAPE[0] * SHAPE[1] * SHAPE[2] * 4
    shallow, deep = (saved_sizes(document(transformer(n)), token_bytes) for n in (3, 4))
    assert deep - shallow == {1: 3, 3: 1, 4: 1}


def test_no_copy_surrounds_attention():
    assert [x for x in document(transformer(2))["copies"] if x["kind"] != "array"] == []


@pytest.mark.exhaustive(on="emulated_gpu")
def test_a_transformer_has_the_values_of_the_plain_program(context):
    symbol = transformer(3)
    assert document(symbol)["extra_work"] > 0
    check_against_reference(symbol, fill_like_a_network(symbol, data=SHAPE), context)


def test_scores_are_kept_if_recomputing_is_off():
    assert document(transformer(3), recompute=False)["extra_work"] == 0


@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_long_attention_runs_in_tiles(grad_req):
    symbol, shapes = attend(*map(S.var, "qkv")), dict.fromkeys("qkv", (12, 4096, 64))
    tiled, whole = (
        symbol.plan(mx.reference(), grad_req, optimizations=mx.Optimizations(tile=x), **shapes)
        for x in (True, False)
    )
    assert 3 * tiled.arena_bytes < 12 * 4096 * 4096 * 4 <= whole.arena_bytes


def test_those_tiles_keep_the_values(monkeypatch):
    monkeypatch.setattr(attention, "_SPARE_BYTES", 2**21)
    symbol, shape = transformer(1), (1, 701, SHAPE[2])
    assert document(symbol, shape)["loops"]
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.reference())


def residual_network(depth, activation):
    def convolved(x):
        return S.BatchNorm(S.Convolution(x, kernel=(1, 1), num_filter=8, no_bias=True))

    x = activation(convolved(S.var("data")))
    for _ in range(depth):
        x = activation(convolved(x) + x)
    return convolved(x)


@pytest.mark.parametrize("activation", [S.relu, S.LeakyReLU])
def test_most_residual_sums_are_not_saved(activation):
    shape = (2, 8, 6, 6)
    symbol = residual_network(9, activation)
    convolutions = 11
    assert saved_sizes(document(symbol, shape), 2 * 8 * 6 * 6 * 4).total() <= convolutions + 3
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.cpu())


def test_a_mask_may_be_written_to_before_the_backward_pass():
    x, mask = S.var("data"), S.var("mask")
    for _ in range(4):
        x = S.batch_dot(S.softmax(S.batch_dot(x, x, transpose_b=True) + mask), x)
    values, gradients = draw({"data": (2, 30, 4), "mask": (2, 30, 30)}), []
    for is_written in False, True:
        executor = bind(x, values, mx.reference(), grad_req={"data": "write"})
        outputs = executor.forward(is_train=True)
        if is_written:
            executor.arg_dict["mask"][:] = 7
        executor.backward(outputs)
        gradients.append(executor.grad_dict["data"].asnumpy())
    assert_close(*gradients, 0)


def test_inlined_sums_do_not_raise_the_least_budget_where_tiles_cannot_help(monkeypatch):
    monkeypatch.setattr(TilingSearch, "smallest", lambda _: None)
    symbol, shape = residual_network(12, S.relu), (2, 8, 16, 16)
    options = {"memory_budget": "min"}
    least = symbol.plan(mx.reference(), data=shape, **options).total_bytes
    values = fill_like_a_network(symbol, data=shape)
    check_against_reference(symbol, values, mx.reference(), "float64", **options)
    monkeypatch.setattr(ReferenceBackend, "max_prologue_tensors", 1)
    stored = residual_network(12, S.relu).plan(mx.reference(), data=shape, **options)
    assert least <= stored.total_bytes
