"""Mixed precision: what is narrowed, what must not be, and what a budget must not change."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphc as mx
from tests.compiler.test_budget import FAMILIES, SHAPE, classify, total
from tests.compiler.test_dense_blocks import conv, dense_network
from tests.support.harness import assert_close, bind, fill_like_a_network, run_step
from tests.support.rounding import MIXED, MIXED_AND_WHOLE, to_bfloat16

S = mx.sym
data = S.Variable("data")


def tensors_of(symbol, **shapes):
    plan = symbol.plan(optimizations=MIXED, **shapes)
    return [x for x in json.loads(plan.to_json())["tensors"] if x["role"] != "scratch"]


def times(x, name):
    """A dense layer, which the tests make an identity or a multiple of one."""
    return S.dot(x, S.Variable(name))


def test_a_dense_block_is_narrow_and_the_sum_of_its_gradients_is_not():
    tensors = tensors_of(dense_network(4), data=SHAPE)
    images = [x for x in tensors if len(x["shape"]) == 4 and x["shape"][2] > 1]
    assert {x["dtype"] for x in images if x["role"] == "saved"} == {"bfloat16"}
    gradients = [x for x in images if x["role"] == "backward"]
    assert max(gradients, key=lambda x: x["size_bytes"])["dtype"] == "float32"
    assert "bfloat16" in {x["dtype"] for x in gradients}
    assert {x["dtype"] for x in tensors if x["shape"][0] == 1} == {"float32"}


@pytest.mark.parametrize("name", ["dense", "residual", "skips", "chain"])
def test_it_keeps_every_alias_and_about_halves_the_arena(name):
    plain, mixed = (
        FAMILIES[name]().plan(mx.reference(), optimizations=each, data=(64, 3, 32, 32))
        for each in (None, MIXED)
    )
    assert mixed.arena_bytes < 0.7 * plain.arena_bytes
    assert "the type differs" not in str(mixed)


def test_float64_is_left_alone(context):
    symbol = dense_network(2)
    values = fill_like_a_network(symbol, data=SHAPE)
    plain, mixed = (
        bind(symbol, values, context, "float64", optimizations=x) for x in (None, MIXED)
    )
    np.testing.assert_equal(run_step(mixed), run_step(plain))


@pytest.mark.parametrize("fuses", [True, False])
@pytest.mark.parametrize("layout", ["sum", "concat"])
def test_a_gradient_keeps_its_small_terms(context, layout, fuses):
    """Each term is too small to change a bfloat16 sum that holds the large one."""
    count, small = 16, 2**-10
    joined = times(data, "first")
    terms = []
    for n in range(count + 1):
        terms.append(times(joined, f"w{n}"))
        if layout == "concat":
            joined = S.Concat(joined, S.BlockGrad(terms[-1]) * 0)
    symbol = S.MakeLoss(S.add_n(*terms))
    values = {"data": np.ones((3, 4)), "first": np.eye(4)}
    for n in range(count + 1):
        rows = 4 * (n + 1) if layout == "concat" else 4
        values[f"w{n}"] = np.eye(rows, 4) * (1 if n == count else small)
    executor = bind(symbol, values, context, optimizations=replace(MIXED, fuse_stores=fuses))
    executor.forward(is_train=True)
    executor.backward()
    np.testing.assert_array_equal(executor.grad_dict["data"].asnumpy(), 1 + count * small)


def test_a_residual_stream_keeps_its_small_terms(context):
    x, weight = data, S.Variable("weight")
    for _ in range(8):
        x = x + S.dot(S.sign(x), weight)
    values = {"data": np.ones((3, 4)), "weight": np.eye(4) / 2**10, "last": np.eye(4)}
    results = run_step(bind(times(x, "last"), values, context, optimizations=MIXED))
    for name in "output 0", "prediction 0":
        np.testing.assert_array_equal(results[name], 1 + 2**-7, name)


def test_statistics_are_those_of_the_rounded_values(context):
    """With the variance of the exact ones, the rounding error would be magnified."""
    symbol = times(S.BatchNorm(times(data, "a") + 100, eps=1e-5), "b")
    values = fill_like_a_network(symbol, data=(64, 4), a=(4, 4), b=(4, 4))
    values |= {name: np.zeros(4) for name in values if "beta" in name}
    executor = bind(
        symbol, values | {"a": np.eye(4) / 2, "b": np.eye(4)}, context, optimizations=MIXED
    )
    (output,) = executor.forward(is_train=True)
    assert_close(output.asnumpy().var(0), np.ones(4), 1e-2)


def test_a_maximum_gains_no_ties(context):
    x = times(data, "a")
    symbol = S.MakeLoss(S.broadcast_add(times(x, "b") * 0, S.max(x, axis=1, keepdims=True)))
    # The two elements of x differ by less than bfloat16 can tell.
    values = {"data": np.ones((1, 2)), "a": np.array([[1, 1], [0, 2**-12]]), "b": np.ones((2, 1))}
    executor = bind(symbol, values, context, optimizations=MIXED)
    executor.forward(is_train=True)
    executor.backward()
    np.testing.assert_array_equal(executor.grad_dict["a"].asnumpy(), [[0, 1], [0, 1]])


@pytest.mark.parametrize("optimizations", [MIXED, replace(mx.Optimizations.none(), bfloat16=True)])
def test_computed_indices_are_exact(context, optimizations):
    """They are also an operand of a product, which alone would narrow them."""
    positions = times(data, "a") + 1001
    rows = S.take(S.Variable("table"), S.reshape(positions, shape=(-1,)))
    symbol = S.Group([times(rows, "b"), times(positions, "c")])
    values = {"data": np.arange(5.0)[:, None], "table": np.arange(1010.0)[:, None] % 16}
    values |= dict.fromkeys("abc", np.ones((1, 1)))
    found, _ = bind(symbol, values, context, optimizations=optimizations).forward()
    np.testing.assert_array_equal(found.asnumpy(), values["table"][1001:1006])


def test_a_pooling_finds_a_maximum_past_tap_256(context):
    x = S.Convolution(data, num_filter=1, kernel=(1, 1), no_bias=True, name="a")
    x = S.Pooling(x, kernel=(20, 20), stride=(20, 20))
    symbol = S.MakeLoss(S.Convolution(x, num_filter=1, kernel=(1, 1), no_bias=True, name="b"))
    image = np.zeros((1, 1, 20, 40))
    image[0, 0, 19, [17, 39]] = 1
    values = {"data": image} | dict.fromkeys(["a_weight", "b_weight"], np.ones((1, 1, 1, 1)))
    executor = bind(symbol, values, context, optimizations=MIXED)
    executor.forward(is_train=True)
    executor.backward()
    np.testing.assert_array_equal(executor.grad_dict["data"].asnumpy(), image)


def test_outputs_and_losses_are_not_rounded(context):
    x = times(data, "a")
    symbol = S.Group([x, S.softmax(times(x, "b"))])
    values = fill_like_a_network(symbol, data=(5, 9), a=(9, 8), b=(8, 7))
    hidden, scores = bind(symbol, values, context, optimizations=MIXED).forward()
    rounded = {name: to_bfloat16(value) for name, value in values.items()}
    assert_close(hidden, rounded["data"] @ rounded["a"], 1e-6)
    powers = np.exp(to_bfloat16(hidden.asnumpy()) @ rounded["b"])
    assert_close(scores, powers / powers.sum(1, keepdims=True), 1e-6)


@pytest.mark.parametrize("compare", [S.broadcast_equal, S.broadcast_greater_equal])
def test_a_pooled_maximum_still_equals_its_element(context, compare):
    """This is how peaks are found in a heat map."""
    pointwise = {"num_filter": 1, "kernel": (1, 1), "no_bias": True}
    heat = S.Convolution(data, name="a", **pointwise)
    x = heat / 3  # which is never stored, since `heat` has another reader
    highest = S.Pooling(x, kernel=(3, 3), pad=(1, 1))
    symbol = S.Convolution(compare(x, highest) * S.sign(heat), name="b", **pointwise)
    image = np.random.default_rng(0).permutation(64).reshape(1, 1, 8, 8) + 1.0
    values = {"data": image} | dict.fromkeys(["a_weight", "b_weight"], np.ones((1, 1, 1, 1)))
    peaks = image == sliding_window_view(np.pad(image[0, 0], 1), (3, 3)).max((2, 3))
    results = run_step(bind(symbol, values, context, optimizations=MIXED))
    for name in "output 0", "prediction 0":
        np.testing.assert_array_equal(results[name], peaks, name)


def test_a_mask_from_computed_lengths_is_exact(context):
    x = times(data, "a")
    lengths = S.Concat(x + 300, x + 303, dim=0)
    symbol = times(S.broadcast_greater(lengths + 1, S.reshape(S.arange(310), (1, -1))), "b")
    values = {"data": np.arange(3.0)[:, None], "a": np.ones((1, 1)), "b": np.eye(310)}
    (found,) = bind(symbol, values, context, optimizations=MIXED).forward()
    np.testing.assert_array_equal(found.asnumpy(), np.tri(310, k=-1)[301:307])


def test_an_input_in_a_concat_is_normalized_before_it_is_rounded(context):
    """bfloat16 would leave these years three different values."""
    years = 2000 + np.arange(16.0)[:, None]
    symbol = times(S.BatchNorm(S.Concat(S.Variable("years"), times(data, "a")), name="norm"), "b")
    values = fill_like_a_network(symbol, data=(16, 4), years=(16, 1), a=(4, 3), b=(4, 4))
    values |= {"years": years, "b": np.eye(4), "norm_beta": np.zeros(4)}
    (output,) = bind(symbol, values, context, optimizations=MIXED).forward(is_train=True)
    assert_close(output.asnumpy()[:, :1], (years - years.mean()) / years.std(), 2**-8)


def test_the_slope_of_cosh_does_not_cancel(context):
    symbol = S.MakeLoss(times(S.cosh(times(data, "a")), "b"))
    values = {"data": np.full((1, 1), 2.0**-10)} | dict.fromkeys("ab", np.ones((1, 1)))
    slope = run_step(bind(symbol, values, context, optimizations=MIXED))["gradient data"]
    np.testing.assert_array_equal(slope, values["data"])


def test_a_concat_converts_a_part_of_another_type(context):
    symbol = classify(conv(S.Concat(S.tanh(data), conv(data, 5)), 4))
    assert "the type differs" in str(symbol.plan(optimizations=MIXED, data=SHAPE))
    values = fill_like_a_network(symbol, data=SHAPE)
    plain, mixed = (
        bind(symbol, values, context, optimizations=x).forward()[0] for x in (None, MIXED)
    )
    assert_close(mixed, plain.asnumpy(), 5e-3)


@pytest.mark.parametrize("build", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_recomputed_values_are_rounded_as_the_first_were(context, build):
    symbol = build()
    assert total(symbol, "min", mx.reference(), optimizations=MIXED_AND_WHOLE) < total(
        symbol, None, mx.reference(), optimizations=MIXED
    )
    values = fill_like_a_network(symbol, data=SHAPE)
    plain, least = (
        run_step(bind(symbol, values, context, optimizations=MIXED_AND_WHOLE, memory_budget=budget))
        for budget in (None, "min")
    )
    np.testing.assert_equal(least, plain)
