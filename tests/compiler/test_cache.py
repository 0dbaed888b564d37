"""Executables are cached by shape: what is planned once, what never shares, and what is let go."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc as mx
from graphc._compiler import cache, pipeline
from graphc._support.cache import LruCache
from tests.support.harness import assert_close

S = mx.sym
SIDES = range(8, 24, 2)


def network():
    x = S.var("data")
    for name in "abc":
        x = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, name=name)
        x = S.tanh(x, name=f"{name}_tanh")
    return S.Pooling(x, global_pool=True, pool_type="avg", name="pool")


def weights():
    shapes, _, _ = network().infer_shape(data=(1, 3, 8, 8))
    random, named = np.random.default_rng(0), zip(network().list_arguments(), shapes, strict=True)
    return {name: mx.nd.array(random.normal(0, 0.3, x)) for name, x in named if name != "data"}


def image(side):
    return np.random.default_rng(side).normal(size=(1, 3, side, side))


def afresh(side):
    return network().eval(mx.reference(), data=image(side), **weights())[0].asnumpy()


@pytest.fixture
def compiled(monkeypatch):
    """The programs that have been compiled."""
    programs, usual = [], pipeline.compile
    monkeypatch.setattr(pipeline, "compile", lambda x, *rest: programs.append(x) or usual(x, *rest))
    return programs


def by_reshaping(symbol, context, **options):
    executor = symbol.simple_bind(context, "null", data=image(SIDES[0]).shape, **options)
    executor.copy_params_from(weights())

    def serve(data):
        nonlocal executor
        executor = executor.reshape(allow_up_sizing=True, data=data.shape)
        return executor.forward(data=data)[0]

    return serve


def by_module(symbol, context, **options):
    module = mx.mod.Module(symbol, label_names=None, context=context, **options)
    module.bind([("data", image(SIDES[0]).shape)], for_training=False)
    module.set_params(weights(), {})

    def serve(data):
        module.forward(mx.io.DataBatch([mx.nd.array(data)]))
        return module.get_outputs()[0]

    return serve


def by_binding(symbol, context, **options):
    arrays = weights()
    return lambda data: symbol.bind(context, arrays | {"data": data}, **options).forward()[0]


@pytest.mark.parametrize("budget", [None, "64MiB"])
@pytest.mark.parametrize("server", [by_reshaping, by_module, by_binding])
def test_a_server_plans_each_of_eight_sizes_once(server, budget, compiled):
    expected = {side: afresh(side) for side in SIDES}
    compiled.clear()
    serve = server(network(), mx.cpu(), memory_budget=budget)
    for side in [*SIDES, *SIDES, *reversed(SIDES)]:
        assert_close(serve(image(side)).asnumpy(), expected[side], 1e-5)
    assert len(compiled) == len(SIDES)


def test_a_budget_is_searched_once_and_changes_no_other_plan(compiled):
    symbol, shape = network(), (2, 3, 32, 32)
    plans = [symbol.plan(memory_budget=x, data=shape) for x in ("min", None, "min", None)]
    assert plans[0]._executable is plans[2]._executable
    assert plans[1]._executable is plans[3]._executable
    for plan, budget in zip(plans, ("min", None), strict=False):
        assert plan.to_json() == network().plan(memory_budget=budget, data=shape).to_json()
    assert plans[0].total_bytes < plans[1].total_bytes


def test_the_smallest_plan_is_searched_once_whatever_else_is_held(compiled):
    module = mx.mod.Module(network(), label_names=None, context=mx.reference(), memory_budget="min")
    module.bind([("data", image(8).shape)])
    module.set_params(weights(), {})
    module.init_optimizer(optimizer_params={"momentum": 0.9})
    for side in 10, 8, 10:
        module.reshape([("data", image(side).shape)])
    assert [bool(x.requests) for x in compiled] == [True, False] * 2


def test_all_that_changes_a_program_is_in_its_key():
    symbol = network()
    variants = [
        {},
        {"ctx": mx.reference()},
        {"grad_req": "add"},
        {"grad_req": "null"},
        {"grad_req": {"a_weight": "write"}},
        {"type_dict": {"data": "float64"}},
        {"optimizations": mx.Optimizations(fuse_stores=False)},
    ]
    listings = [symbol.plan(data=(2, 3, 8, 8), **x).stage("instructions") for x in variants]
    assert len(set(listings)) == len(variants)


def test_an_assignment_outdates_what_a_symbol_has_compiled():
    symbol = S.var("x") * 2
    assert symbol.eval(x=mx.nd.ones((1, 2)))[0].asnumpy().tolist() == [[2, 2]]
    symbol[:, 1:] = 5
    assert symbol.eval(x=mx.nd.ones((1, 2)))[0].asnumpy().tolist() == [[2, 5]]


def test_threads_run_one_executable_on_their_own_arrays():
    symbol, arrays = network(), weights()

    def serve(scale):
        executor = symbol.bind(mx.cpu(), arrays | {"data": image(16) * scale})
        return [executor.forward()[0].asnumpy() for _ in range(20)]

    expected = [serve(scale) for scale in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(serve, range(4))), expected)


def test_the_cache_is_bounded_and_goes_with_its_symbol():
    symbol, count = S.relu(S.var("x")), cache._MAX_EXECUTABLES
    made = [weakref.ref(symbol.plan(x=(1, n + 1))._executable) for n in range(count + 3)]
    gc.collect()
    assert [x() is not None for x in made] == [False] * 3 + [True] * count
    del symbol
    gc.collect()
    assert not any(x() for x in made)


def test_the_least_recently_used_values_go_first_and_one_too_large_evicts_nothing():
    values = LruCache(5, len)
    for key in "aa", "bb", "aa", "cc", "too large":
        assert values.get(key, lambda key=key: key) == key
    assert [key in values for key in ("aa", "bb", "cc", "too large")] == [True, False, True, False]
