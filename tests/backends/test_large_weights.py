"""No plan holds a whole copy of a large weight, or of its gradient, beside the bound arrays."""

from dataclasses import replace

import numpy as np
import pytest

import graphc as mx
from backends import splitting
from graphc._runtime import targets
from tests.runtime.test_packs import packed_bytes
from tests.support.harness import (
    PLAIN,
    TOLERANCES,
    assert_same_results,
    bind,
    check_step,
    draw,
    expected_step,
    fill_like_a_network,
    run_step,
)

S, MIB = mx.sym, 2**20
data, tied, other = map(S.Variable, ("data", "tied_weight", "other_weight"))


def dense(x, weight, width):
    return S.FullyConnected(x, weight, num_hidden=width, no_bias=True)


# Each weight has at least 256 MiB.
HUGE = {
    "dense": (S.FullyConnected(data, num_hidden=4096), (1, 25088)),
    "dense with few outputs": (S.FullyConnected(data, num_hidden=33), (1, 2**21)),
    "dense with few inputs": (S.FullyConnected(data, num_hidden=2**20), (1, 64)),
    "dot": (S.dot(data, S.Variable("w", shape=(25088, 4096))), (2, 25088)),
    "batch_dot": (S.batch_dot(data, S.Variable("w", shape=(64, 1024, 1024))), (64, 1, 1024)),
    "convolution": (S.Convolution(data, kernel=(7, 7), num_filter=4096), (1, 512, 9, 9)),
    "3x3": (S.Convolution(data, kernel=(3, 3), num_filter=4096), (1, 2048, 9, 9)),
    "groups": (S.Convolution(data, kernel=(3, 3), num_filter=8192, num_group=8), (1, 8192, 3, 3)),
    "deconvolution": (
        S.Deconvolution(data, kernel=(4, 4), stride=(2, 2), num_filter=2048),
        (1, 2048, 3, 3),
    ),
}


@pytest.mark.parametrize("context", [mx.cpu(), mx.gpu()], ids=str)
@pytest.mark.parametrize("grad_req", ["null", "write", "add"])
@pytest.mark.parametrize(("symbol", "shape"), HUGE.values(), ids=HUGE)
@pytest.mark.sampled(2)
def test_the_arena_holds_only_a_block_of_the_weight(symbol, shape, grad_req, context, use_cpu):
    use_cpu(threads=2)
    plan = symbol.plan(context, grad_req, memory_budget="min", data=shape)
    assert plan.arena_bytes < 48 * MIB
    assert not packed_bytes(plan)


def surrounded(layer, **attributes):
    """Random numbers are drawn as its source is loaded, and statistics taken as it stores."""
    result = S.Dropout(layer(S.Dropout(data, p=0.2), **attributes), p=0.3)
    return S.BatchNorm(result, fix_gamma=False)


SMALL = {
    "columns": (surrounded(S.FullyConnected, num_hidden=150), (40, 20)),
    "terms": (surrounded(S.FullyConnected, num_hidden=7), (9, 500)),
    "both": (surrounded(S.Convolution, kernel=(3, 3), num_filter=70), (2, 21, 5, 6)),
    "whole groups": (
        surrounded(S.Convolution, kernel=(1, 3), num_filter=44, num_group=11),
        (2, 55, 4, 5),
    ),
    "parts of groups": (
        surrounded(S.Convolution, kernel=(2, 2), num_filter=90, num_group=2),
        (2, 60, 4, 3),
    ),
    "depthwise": (
        surrounded(S.Convolution, kernel=(5, 5), num_filter=129, num_group=129),
        (2, 129, 6, 7),
    ),
    "transposed": (
        surrounded(S.Deconvolution, kernel=(3, 2), stride=(2, 2), num_filter=80, num_group=2),
        (2, 50, 2, 2),
    ),
}


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(("symbol", "shape"), SMALL.values(), ids=SMALL)
@pytest.mark.parametrize(
    "context",
    [
        "cpu",
        pytest.param("emulated_gpu", marks=pytest.mark.cuda),
        pytest.param("real_gpu", marks=pytest.mark.gpu),
    ],
    indirect=True,
)
@pytest.mark.sampled(2)
def test_blocks_give_the_values_of_the_whole(symbol, shape, grad_req, context, monkeypatch):
    values = fill_like_a_network(symbol, data=shape)
    fewer = {"data": values["data"][1:]} if shape[0] > 2 else {}

    def two_steps(executor):
        run_step(executor)
        return run_step(executor, **fewer)

    options = {"grad_req": grad_req, "optimizations": PLAIN}
    expected = two_steps(bind(symbol, values, mx.reference(), "float64", **options))

    usual, blocks, counts = targets.backend_for, splitting._blocks, []

    def counted(*arguments, **keywords):
        counts.append(len(found := blocks(*arguments, **keywords)))
        return found

    monkeypatch.setattr(splitting, "_blocks", counted)
    monkeypatch.setattr(splitting, "_MIN_OUTPUTS", 32)
    monkeypatch.setattr(
        targets, "backend_for", lambda *given: replace(usual(*given), weight_block_bytes=2**13)
    )
    actual = two_steps(bind(symbol, values, context, grad_req=grad_req))
    assert_same_results(actual, expected, TOLERANCES["float32"])
    assert max(counts, default=0) > 1 or (context == mx.gpu() and len(shape) == 2)


def test_a_shared_weight_is_packed_once():
    def unrolled(steps):
        x, weight = data, S.Variable("weight")
        for step in range(steps):
            x = dense(x, weight, 96)
            x = S.tanh(x) + data if step % 2 else S.dot(x, weight)
        return x

    sizes = [packed_bytes(unrolled(n).plan(grad_req="null", data=(3, 96))) for n in (2, 20)]
    assert sizes == [2 * 96 * 96 * 4] * 2  # `dot` reads it the other way round

    values = fill_like_a_network(unrolled(20), data=(3, 96))
    executors = [bind(unrolled(20), values, x, grad_req="null") for x in (mx.cpu(), mx.reference())]
    for scale in 1, 0.5:
        actual, expected = (x.forward(weight=values["weight"] * scale)[0] for x in executors)
        np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), atol=1e-4)


TIED = {
    "unrolled": lambda n: dense(S.tanh(dense(S.tanh(dense(data, tied, n)), tied, n)), tied, n),
    "transposed": lambda n: dense(S.tanh(dense(data, tied, n)), S.transpose(tied), n),
    "dot": lambda n: S.dot(S.tanh(dense(data, tied, n)), tied),
    "penalised": lambda n: S.Group([dense(data, tied, n), S.sum(tied * tied)]),
}


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("network", TIED.values(), ids=TIED)
def test_the_parts_of_a_tied_gradient_meet_in_its_array(network, grad_req, use_cpu):
    use_cpu(threads=2)
    plan = network(2048).plan(grad_req=grad_req, data=(1, 2048))
    assert plan.arena_bytes < 12 * MIB  # the weight has 16


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(
    "options", [{}, {"memory_budget": "min"}, {"optimizations": PLAIN}], ids=str
)
def test_tied_gradients(grad_req, options):
    def product(x, weight):
        return x @ weight.T

    def function(data, tied_weight, other_weight):
        square = other_weight @ other_weight
        x = np.tanh(product(np.tanh(product(data, square)), tied_weight))
        twice = product(x, tied_weight) + product(x, square)
        return [twice, product(np.tanh(x), tied_weight.T), (tied_weight**2).sum().reshape(1)]

    square = S.dot(other, other)
    x = S.tanh(dense(S.tanh(dense(data, square, 3)), tied, 3))
    twice = dense(x, tied, 3) + dense(x, square, 3)  # both weights get the very same part
    turned = dense(S.tanh(x), S.transpose(tied), 3)
    values = draw({"data": (2, 3), "tied_weight": (3, 3), "other_weight": (3, 3)})
    for count in 1, 3:
        symbol = S.Group([twice, turned, S.sum(tied * tied)][:count])
        executor = bind(symbol, values, mx.reference(), "float64", grad_req=grad_req, **options)
        expected = expected_step(lambda n=count, **given: function(**given)[:n], values)
        check_step(executor, values, expected, grad_req)
