"""`Optimizations(bfloat16=True)` reaches the kernels through every way to plan or bind."""

import copy
import logging
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import graphc as mx
from tests import ROOT
from tests.support.harness import WHOLE, assert_close, bind, draw, fill_like_a_network, run_step
from tests.support.rounding import MIXED, MIXED_AND_WHOLE, to_bfloat16

SHAPE = (4, 3, 6, 6)
WEIGHTS = {
    name: mx.nd.array(value)
    for name, value in draw({"a_weight": (8, 3, 1, 1), "b_weight": (5, 8, 1, 1)}).items()
}


@pytest.fixture(params=["reference", pytest.param("cpu", marks=pytest.mark.exhaustive)])
def ctx(request):
    return mx.Context(request.param)


@pytest.fixture
def net():
    def convolve(x, name, filters):
        return mx.sym.Convolution(x, kernel=(1, 1), num_filter=filters, no_bias=True, name=name)

    return convolve(mx.sym.relu(convolve(mx.sym.Variable("data"), "a", 8)), "b", 5)


def images(shape):
    return draw({"data": shape})["data"].astype("float32")


def expected(data, rounded=to_bfloat16):
    """Rounding changes it by about a hundred times the tolerance of `check`."""

    def convolve(x, name):
        return np.einsum("nchw,fc->nfhw", rounded(x), rounded(WEIGHTS[name].asnumpy()[..., 0, 0]))

    return convolve(np.maximum(convolve(data, "a_weight"), 0), "b_weight")


def check(executor, shape, rounded=to_bfloat16, *, is_train=False):
    (output,) = executor.forward(is_train, data=images(shape))
    assert_close(output, expected(images(shape), rounded), 1e-5)


def bound(net, ctx, grad_req="null", **options):
    executor = net.simple_bind(ctx, grad_req, data=SHAPE, **options)
    executor.copy_params_from(WEIGHTS)
    return executor


def is_mixed(plan):
    return "Mixed precision" in str(plan)


@pytest.mark.parametrize("grad_req", ["null", "write"])
@pytest.mark.parametrize("budget", [None, "min", "1MiB"])
def test_one_symbol_keeps_both_precisions_apart(net, ctx, grad_req, budget):
    for options, rounded in [(None, np.asarray), (MIXED, to_bfloat16)] * 2:
        executor = bound(net, ctx, grad_req, optimizations=options, memory_budget=budget)
        check(executor, SHAPE, rounded)
        check(executor, SHAPE, rounded, is_train=True)


def test_plan_is_what_is_bound(net, ctx):
    plan = net.plan(ctx, "write", optimizations=MIXED, data=SHAPE)
    assert is_mixed(plan)
    assert plan.to_json() == bound(net, ctx, "write", optimizations=MIXED).memory_plan.to_json()


def test_bind_leaves_the_callers_arrays_as_they_are(net, ctx):
    arrays = {name: x.asnumpy() for name, x in WEIGHTS.items()} | {"data": images(SHAPE)}
    gradient = np.zeros_like(arrays["b_weight"])
    executor = net.bind(ctx, arrays, {"b_weight": gradient}, optimizations=MIXED)
    check(executor, SHAPE, is_train=True)
    executor.backward(mx.nd.ones((4, 5, 6, 6)))
    assert all(np.array_equal(arrays[name], x.asnumpy()) for name, x in WEIGHTS.items())
    weight = to_bfloat16(arrays["a_weight"][..., 0, 0])
    hidden = to_bfloat16(np.einsum("nchw,fc->fnhw", to_bfloat16(arrays["data"]), weight).clip(0))
    assert_close(gradient[..., 0, 0], np.tile(hidden.sum((1, 2, 3)), (5, 1)), 1e-5)


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_batch_and_image_sizes_change(net, ctx, grad_req):
    executor = bound(net, ctx, grad_req, optimizations=MIXED)
    for rows in 1, 9, 3:
        check(executor, (rows, *SHAPE[1:]), is_train=grad_req == "write")
    plain = bound(net, ctx, grad_req)
    for shape in (2, 3, 9, 5), SHAPE, (2, 3, 9, 5):
        check(plain.reshape(allow_up_sizing=True, data=shape), shape, np.asarray)
        check(executor.reshape(allow_up_sizing=True, data=shape), shape)


def test_executors_of_both_precisions_share_weights_and_an_arena(net, ctx):
    plain = bound(net, ctx)
    sharing = {"shared_exec": plain, "shared_arg_names": list(WEIGHTS)}
    mixed = net.simple_bind(ctx, "null", optimizations=MIXED, data=SHAPE, **sharing)
    for _ in range(2):  # each packs the weights in its own way
        check(mixed, SHAPE)
        check(plain, SHAPE, np.asarray)


def test_profile_counts_the_same_products(net, ctx):
    def products(executor):
        timings = executor.profile().instructions
        return [(x.layer, x.kind, x.flop_count) for x in timings if x.kind != "Map"]

    executor = bound(net, ctx, "write", optimizations=MIXED)
    assert products(executor) == products(bound(net, ctx, "write")) != []
    check(executor, SHAPE)


def test_max_batch_is_larger_and_exact(net):
    def plan(rows):
        return net.plan(optimizations=MIXED, memory_budget="min", data=(rows, *SHAPE[1:]))

    shape = (None, *SHAPE[1:])
    rows = net.max_batch("1MiB", optimizations=MIXED, data=shape)
    mixed, wide = (
        net.max_batch("1MiB", optimizations=x, data=shape) for x in (MIXED_AND_WHOLE, WHOLE)
    )
    assert rows >= mixed > wide
    assert plan(rows).total_bytes <= 2**20 < plan(rows + 1).total_bytes


def test_recomputing_changes_no_bit(ctx):
    net = mx.zoo.densenet(16)
    values = fill_like_a_network(net, data=(4, 3, 8, 8))
    whole, least = (
        bind(net, values, ctx, optimizations=MIXED_AND_WHOLE, memory_budget=x)
        for x in (None, "min")
    )
    assert least.memory_plan.arena_bytes < whole.memory_plan.arena_bytes
    np.testing.assert_equal(run_step(least), run_step(whole))


def test_float64_is_untouched(net):
    def plan(options):
        return net.plan(type_dict={"data": "float64"}, optimizations=options, data=SHAPE)

    assert plan(MIXED).to_json() == plan(None).to_json()
    assert plan(MIXED).stage("instructions") == plan(None).stage("instructions")


def check_module(module, shape):
    assert_close(module.predict(mx.nd.array(images(shape))), expected(images(shape)), 1e-5)


def test_a_module_keeps_the_switch(net, ctx, tmp_path):
    options = {"label_names": None, "context": ctx, "optimizations": MIXED}
    module = mx.mod.Module(net, **options)
    module.bind([("data", SHAPE)], for_training=False)
    module.set_params(WEIGHTS, {})
    for shape in SHAPE, (7, 3, 6, 6), (2, 3, 9, 5):
        check_module(module, shape)

    module.save_checkpoint(tmp_path / "net", 1)
    saved, _ = mx.model.load_params(tmp_path / "net", 1)
    assert all(np.array_equal(saved[name], x) for name, x in WEIGHTS.items())
    loaded = mx.mod.Module.load(tmp_path / "net", 1, logger=logging.getLogger(), **options)
    for other in copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded)), loaded:
        other.bind([("data", SHAPE)], for_training=False)
        check_module(other, SHAPE)

    sharer = mx.mod.Module(net, **options)
    sharer.bind([("data", SHAPE)], for_training=False, shared_module=module)
    check_module(sharer, SHAPE)


@pytest.mark.parametrize("budget", [None, "min"])
def test_a_module_learns(net, ctx, budget):
    mx.random.seed(0)
    labels = np.arange(50) % 3
    data = images((50, *SHAPE[1:])) + np.eye(3, dtype="float32")[labels, :, None, None]
    scores = mx.sym.Flatten(mx.sym.Pooling(net, global_pool=True, pool_type="avg"))
    classifier = mx.sym.SoftmaxOutput(scores, name="softmax")
    module = mx.mod.Module(classifier, context=ctx, optimizations=MIXED, memory_budget=budget)
    batches = mx.io.NDArrayIter(data, labels, 16)
    settings = {"learning_rate": 0.5, "momentum": 0.5}
    module.fit(batches, initializer=mx.init.Xavier(), optimizer_params=settings, num_epoch=5)
    assert is_mixed(module.memory_plan)
    assert module.score(batches, "accuracy") == [("accuracy", 1)]
    weight = module.get_params()[0]["a_weight"].asnumpy()
    assert weight.dtype == "float32"
    assert (weight != to_bfloat16(weight)).all()


def test_it_is_off_unless_asked_for(net):
    archive = zipfile.Path(ROOT / "tests/project/releases/0.1.0.zip")
    released = pickle.loads((archive / "optimizations.pickle").read_bytes())
    for options in mx.Optimizations(), mx.Optimizations.none(), released:
        assert not is_mixed(net.plan(optimizations=options, data=SHAPE))
        assert is_mixed(net.plan(optimizations=replace(options, bfloat16=True), data=SHAPE))


def test_the_environment_gives_only_the_default(net, monkeypatch):
    monkeypatch.setenv("GRAPHC_BFLOAT16", "1")
    check(bound(net, mx.reference()), SHAPE)
    check(bound(net, mx.reference(), optimizations=mx.Optimizations()), SHAPE, np.asarray)
    monkeypatch.setenv("GRAPHC_BFLOAT16", "0")
    check(bound(net, mx.reference()), SHAPE, np.asarray)
