"""A value has the same bits wherever it is computed, since gradients compare values."""

from random import Random

import numpy as np
import pytest

import graphc as mx
from tests.compiler.random_graphs.growing import LARGE, Grower
from tests.compiler.random_graphs.repeats import compare_repeats
from tests.support.harness import (
    WHOLE,
    assert_close,
    bind,
    draw,
    fill_like_a_network,
    run_step,
    variables,
)

S = mx.sym


def residual_peaks(channels, kernel):
    """Each convolution's first run stores a sum and a maximum too, and its repeat does not."""
    x, peaks = S.Variable("data"), []
    window = {"kernel": (kernel, kernel), "pad": (kernel // 2, kernel // 2)}
    for _ in range(6):
        y = S.Convolution(S.relu(x), num_filter=channels, no_bias=True, **window)
        x = x + y
        peaks.append(S.max(y, axis=(2, 3)))
    return S.Concat(*peaks)


@pytest.mark.parametrize("cache_bytes", [2**19, 2**20])
@pytest.mark.parametrize(
    "shape",
    [
        (8, 256, 7, 7),
        (1, 256, 28, 28),
        pytest.param((1, 128, 28, 28), marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.sampled(2)
def test_a_budget_keeps_the_gradient_of_a_maximum(shape, cache_bytes, use_cpu):
    use_cpu(cache_bytes=cache_bytes)
    net = residual_peaks(shape[1], kernel=3)
    values = fill_like_a_network(net, data=shape)
    plain, smallest = (
        bind(net, values, mx.cpu(), memory_budget=x, optimizations=WHOLE) for x in (None, "min")
    )
    assert "Transform(" in smallest.memory_plan.stage("kernels")
    assert compare_repeats(smallest)
    np.testing.assert_equal(run_step(smallest), run_step(plain))


def count_repeats_in_large_networks(seeds, use_cpu):
    """Those of networks in which Winograd's method runs."""
    compared = 0
    for random in map(Random, seeds):
        use_cpu(threads=random.choice((1, 2, 3)), cache_bytes=2 ** random.randint(18, 21))
        net, rowless = Grower(random, is_smooth=False, scale=LARGE).network()
        rows = random.choice((1, 2, 5))
        values = fill_like_a_network(net, **{k: (rows, *x) for k, x in rowless.items()})
        executor = bind(net, values, mx.cpu(), memory_budget="min", optimizations=WHOLE)
        count = compare_repeats(executor)
        compared += count * ("Transform(" in executor.memory_plan.stage("kernels"))
    return compared


@pytest.mark.exhaustive
def test_large_random_networks_recompute_the_same_bits(use_cpu):
    assert count_repeats_in_large_networks(range(2), use_cpu)


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(100, 140, 20))
def test_many_large_random_networks_recompute_the_same_bits(first, use_cpu):
    assert count_repeats_in_large_networks(range(first, first + 20), use_cpu)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_rounded_before_it_is_added(dtype, context):
    values = draw({"x": (3, 50), "y": (3, 50), "z": (3, 50)})
    values = {name: (value / 3).astype(dtype) for name, value in values.items()}
    x, y, z = variables("x y z")
    (result,) = bind(x * y + z, values, context, dtype, grad_req="null").forward()
    np.testing.assert_array_equal(result.asnumpy(), values["x"] * values["y"] + values["z"])


def test_a_maximum_finds_its_place_in_a_value_that_is_never_stored(context):
    """Only the backward kernel has a second use for the product."""
    (x,) = variables("x")
    product = x * 0.7
    net = S.Group([S.max(product + 0.3, axis=1), S.square(product)])
    values = draw({"x": (200, 5)})
    executor = bind(net, values, context)
    executor.forward(is_train=True)
    executor.backward([np.ones(200), np.zeros((200, 5))])
    is_highest = values["x"] == values["x"].max(axis=1, keepdims=True)
    assert_close(executor.grad_dict["x"], 0.7 * is_highest)
