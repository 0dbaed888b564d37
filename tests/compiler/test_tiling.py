"""Tiles change no result. Sizes are odd, so that no count of tiles divides them."""

import json
from copy import copy

import numpy as np
import pytest

import graphc as mx
from backends import reference
from graphc._compiler.tiling import schedules
from tests.compiler.test_budget import held_bytes
from tests.support.harness import (
    PLAIN,
    WHOLE,
    assert_close,
    assert_same_results,
    bind,
    check_against_reference,
    fill_like_a_network,
    heads_for,
    poison,
    run_step,
)
from tests.support.rounding import MIXED
from tests.support.tiling import forced_tiles, split_axes

S = mx.sym
data = S.var("data")
SEQUENCES, IMAGES, VOLUMES = (3, 2, 29), (5, 2, 13, 11), (2, 2, 11, 5, 7)


def conv(x, filters=4, kernel=3, rank=2, **settings):
    settings = {"pad": (kernel // 2,) * rank} | settings
    return S.Convolution(x, kernel=(kernel,) * rank, num_filter=filters, **settings)


def between(layer, rank=2):
    """The layer, named "middle", reads tiles and writes them, in both passes."""
    return conv(layer(S.tanh(conv(data, rank=rank, name="first")), name="middle"), rank=rank)


def layer(operator, **settings):
    return lambda rank=2: between(lambda x, name: operator(x, name=name, **settings), rank)


def unet(rank=2, width=4, norm=S.BatchNorm):
    def block(x, **settings):
        return S.relu(norm(conv(x, width, rank=rank, no_bias=True, **settings)))

    window = {"kernel": (3,) * rank, "stride": (2,) * rank, "pad": (1,) * rank}
    skip = block(block(data, name="first"))
    lower = S.Dropout(block(S.Pooling(skip, pool_type="max", **window)), p=0.3)
    raised = S.Deconvolution(lower, num_filter=width, **window)
    return conv(block(S.Concat(raised, skip)), 2, 1, rank)


def shared_weights():
    weight, x = S.var("shared_weight"), conv(data, name="first")
    for _ in range(3):
        x = conv(S.tanh(x), weight=weight)
    return x


def several_outputs():
    """The backward pass reads two of them, and one is a view of another."""
    hidden = S.tanh(conv(data, name="first"))
    last = S.sigmoid(conv(hidden, stride=(2, 1)))
    return S.Group([hidden, last, last[:, 1:3, 1:], S.mean(hidden, axis=(0, 2)), hidden])


def combined(function):
    return lambda: between(lambda x, name: function(x))


BORDER = (0, 0, 0, 0, 4, 3, 1, 5)
NETWORKS = {
    "a stride": layer(conv, stride=(2, 3)),
    "a stride beyond the kernel": layer(conv, kernel=1, stride=(3, 3)),
    "a dilation": layer(conv, dilate=(3, 2)),
    "padding beyond the kernel": layer(conv, pad=(5, 4)),
    "groups": layer(conv, num_group=2),
    "depthwise": layer(conv, kernel=5, num_group=4, stride=(2, 1)),
    "transposed": layer(S.Deconvolution, num_filter=3, kernel=(4, 2), stride=(2, 3), pad=(1, 0)),
    **{
        f"{kind} pooling that rounds up": layer(
            S.Pooling, pool_type=kind, kernel=(2, 3), stride=(2, 3), pooling_convention="full"
        )
        for kind in ("max", "avg")
    },
    "enlarging": layer(S.UpSampling, scale=3, sample_type="nearest"),
    "resizing": layer(S.contrib.BilinearResize2D, height=30, width=5),
    **{f"{x} Pad": layer(S.Pad, mode=x, pad_width=BORDER) for x in ("constant", "edge", "reflect")},
    "a crop": combined(lambda x: x[1:, :, 3:-2, 1::2]),
    "every third row": combined(lambda x: x[:, :, 1::3, ::2]),
    "every other row, backwards": combined(lambda x: x[::-2, :, 10:2:-2, ::-3]),
    "flips": combined(lambda x: x * S.flip(x, (0, 2, 3))),
    "concats": combined(lambda x: S.Concat(*(S.Concat(x, -x, dim=2) for _ in range(2)), dim=1)),
    "a concat of samples": combined(lambda x: S.Concat(x, S.square(x), dim=0)),
    "a reshape that does not align": combined(lambda x: S.reshape(x, (0, 0, 11, 13))),
    "dropout": layer(S.Dropout, p=0.5),
    "batch statistics": layer(S.BatchNorm, fix_gamma=False),
    "instance statistics": layer(S.InstanceNorm),
    "group statistics": layer(S.GroupNorm, num_groups=2),
    "layer statistics": layer(S.LayerNorm, axis=2),
    "a maximum": combined(lambda x: S.broadcast_mul(x, S.max(x, (0, 2, 3), keepdims=True))),
    "shared weights": shared_weights,
    "several outputs": several_outputs,
    "a U-Net": unet,
}


def check_split(symbol, values, context, axis, count=3, dtype="float64", **options):
    with forced_tiles(axis, axis, count) as executables:
        check_against_reference(copy(symbol), values, context, dtype, **options)
    assert all(axis in set().union(*split_axes(x).values()) for x in executables)
    return executables


@pytest.mark.parametrize("build", NETWORKS.values(), ids=NETWORKS)
@pytest.mark.parametrize(("axis", "count"), [(0, 3), (2, 3), (2, 64), (3, 4)])
@pytest.mark.parametrize("context", ["reference", "cpu"], indirect=True)
@pytest.mark.sampled(16)
def test_samples_rows_and_columns(build, axis, count, context):
    symbol = build()
    check_split(symbol, fill_like_a_network(symbol, data=IMAGES), context, axis, count)


@pytest.mark.parametrize(("number", "build"), [*enumerate(NETWORKS.values())], ids=NETWORKS)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_one_axis_of_each_network_on_a_gpu(number, build, gpu):
    symbol, axis = build(), (2, 3, 2, 0)[number % 4]
    check_split(symbol, fill_like_a_network(symbol, data=IMAGES), gpu, axis)


@pytest.mark.parametrize("shape", [SEQUENCES, VOLUMES], ids=["sequences", "volumes"])
@pytest.mark.exhaustive(on="cpu")
@pytest.mark.exhaustive(on="emulated_gpu")
def test_other_ranks(shape, context):
    symbol = unet(len(shape) - 2, norm=S.InstanceNorm)
    check_split(symbol, fill_like_a_network(symbol, data=shape), context, axis=2)


def test_every_back_end_runs_halos_and_partial_sums(context):
    symbol = conv(S.BatchNorm(conv(data, no_bias=True)), no_bias=True)
    check_split(symbol, fill_like_a_network(symbol, data=(1, 2, 5, 3)), context, 2, 2, "float32")


def attention():
    queries, keys, values = (S.var(name) for name in "qkv")
    scores = S.batch_dot(queries, keys, transpose_b=True, name="scores")
    return S.batch_dot(S.Dropout(S.softmax(scores * 0.5), p=0.2), values)


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["heads", "queries", "keys"])
@pytest.mark.sampled(3)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_attention(axis, context):
    symbol = attention()
    values = fill_like_a_network(symbol, q=(3, 19, 4), k=(3, 23, 4), v=(3, 23, 5))
    assert axis in split_axes(check_split(symbol, values, context, axis)[0])["scores"]


def test_a_large_mean_does_not_cancel_between_tiles():
    symbol = S.BatchNorm(S.Pooling(data, kernel=(1, 1)), momentum=0, name="norm")
    values = fill_like_a_network(symbol, data=(2, 3, 41, 7))
    values["data"] = (values["data"] + np.arange(41)[:, None] / 8 + 10_000).astype("float32")
    with forced_tiles(axis=2, count=8) as executables:
        executor = bind(symbol, values, mx.cpu())
        executor.backward(heads_for(executor.forward(is_train=True)))
    assert None in split_axes(executables[0])["norm"]
    expected = values["data"].var((0, 2, 3), "float64")
    assert_close(executor.aux_dict["norm_moving_var"], expected, 2e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.exhaustive(on="emulated_gpu")
def test_narrow_types_round_where_they_do_without_tiles(dtype, context):
    """A partial sum that was rounded to 11 or 8 bits would lose the small rows at the end."""
    symbol = conv(S.Pooling(conv(data, 1, 1), kernel=(1, 1)), 1, 1, name="last")
    values = fill_like_a_network(symbol, data=(1, 1, 33, 1))
    values = {name: np.full_like(x, not name.endswith("bias")) for name, x in values.items()}
    values["data"][0, 0, 0] = 2048
    options = {"dtype": dtype} if dtype == "float16" else {"optimizations": MIXED}
    with forced_tiles(axis=2, count=33) as executables:
        executor = bind(symbol, values, context, **options)
        executor.backward([np.ones(x.shape) for x in executor.forward(is_train=True)])
    assert None in split_axes(executables[0])["last_backward"]
    assert executor.grad_dict["last_weight"].asscalar() == 2048 + 32
    assert_close(executor.outputs[0], values["data"], 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.sampled(2)
def test_integer_indices_into_an_embedding(axis, context):
    embedded = S.Embedding(S.var("data", dtype="int32"), input_dim=7, output_dim=3, name="words")
    symbol = S.FullyConnected(S.tanh(embedded), num_hidden=2, flatten=False)
    values = fill_like_a_network(symbol, data=(5, 13))
    values["data"] = np.arange(65).reshape(5, 13) % 7
    requests = {name: "write" for name in values if name != "data"}

    def results(context, **options):
        executor = copy(symbol).simple_bind(context, requests, data=(5, 13), **options)
        for name, value in values.items():
            executor.arg_dict[name][:] = value
        return run_step(executor)

    with forced_tiles(axis=axis, count=3) as executables:
        assert_same_results(results(context), results(mx.reference(), optimizations=PLAIN), 2e-4)
    assert split_axes(executables[0])


class Logged(mx.operator.CustomOp):
    calls = []  # noqa: RUF012

    def __init__(self, tag):
        self.tag = tag

    def forward(self, is_train, req, in_data, out_data, aux):
        self.calls.append(f"forward {self.tag}")
        self.assign(out_data[0], req[0], in_data[0] * 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.calls.append(f"backward {self.tag}")
        self.assign(in_grad[0], req[0], out_grad[0] * 2)


@mx.operator.register("logged_between_tiles")
class LoggedProp(mx.operator.CustomOpProp):
    def __init__(self, tag):
        super().__init__()
        self.tag = tag

    def create_operator(self, context, in_shapes, in_dtypes):
        return Logged(self.tag)


@pytest.mark.parametrize("seed", range(3))
def test_custom_layers_run_once_and_in_order(seed):
    first = S.Custom(S.tanh(conv(data)), op_type="logged_between_tiles", tag="first")
    second = S.Custom(data, op_type="logged_between_tiles", tag="second")
    symbol = conv(first) * conv(second)
    values = fill_like_a_network(symbol, data=IMAGES)

    def step(**options):
        Logged.calls.clear()
        executor = bind(copy(symbol), values, mx.reference(), "float64", **options)
        return run_step(executor), Logged.calls[:]

    expected, expected_calls = step(optimizations=WHOLE)
    with forced_tiles(seed, axis=2) as executables:
        actual, calls = step()
    assert split_axes(executables[0])
    assert calls == expected_calls
    assert_same_results(actual, expected, 1e-12)


def peaks(x):
    return S.Pooling(x, pool_type="max", kernel=(3, 3), pad=(1, 1))


def enlarged_peaks(enlarge):
    def function(x):
        return x * (x == enlarge(S.Pooling(x, pool_type="max", kernel=(2, 2), stride=(2, 2))))

    return function


TIES = {
    "a maximum's gradient": lambda x: S.max(x, (2, 3)),
    "a minimum's, after an activation": lambda x: S.min(S.tanh(x), 2),
    "argmax": lambda x: S.broadcast_mul(x, S.argmax(x, 2, keepdims=True)),
    "a maximum of maxima": lambda x: S.broadcast_equal(x, S.max(peaks(x), 2, keepdims=True)) * x,
    "two maxima": lambda x: S.broadcast_equal(peaks(x), S.max(x, 2, keepdims=True)) * x,
    "unpooling": enlarged_peaks(lambda x: S.UpSampling(x, scale=2, sample_type="nearest")),
    "resized maxima": enlarged_peaks(
        lambda x: S._internal._graphc_resize(x, axes=(2, 3), sizes=(14, 6), mode="nearest")
    ),
}


class TestTies:
    """Here each convolution has other last bits whenever it runs, as tiles of two shapes may."""

    @pytest.fixture(autouse=True)
    def unsteady_sums(self, monkeypatch):
        generator, convolve = np.random.default_rng(0), reference._convolve

        def perturbed(*arguments):
            exact = convolve(*arguments)
            return exact * generator.uniform(1, 1 + 1e-12, exact.shape)

        monkeypatch.setattr(reference, "_convolve", perturbed)

    def check(self, function):
        symbol = function(conv(data))
        values = fill_like_a_network(symbol, data=(2, 2, 14, 6))
        for seed in range(21):  # each keeps other values
            with forced_tiles(seed, axis=2, count=2, recomputes_all=seed == 0):
                check_against_reference(copy(symbol), values, mx.reference(), "float64")

    @pytest.mark.parametrize("function", TIES.values(), ids=TIES)
    def test_a_value_still_equals_its_maximum(self, function):
        self.check(function)

    @pytest.mark.parametrize("function", TIES.values(), ids=TIES)
    @pytest.mark.sampled(2)
    def test_it_would_not_if_it_were_recomputed(self, function, monkeypatch):
        monkeypatch.setattr(schedules, "find_ties", lambda *_: {})
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            self.check(function)


@pytest.mark.parametrize(("axis", "is_planned_again"), [(0, True), (2, False)])
def test_a_smaller_batch_is_planned_again_only_if_samples_are_split(axis, is_planned_again):
    symbol = NETWORKS["batch statistics"]()
    values = fill_like_a_network(symbol, data=IMAGES)
    images = np.random.default_rng(0).normal(size=(7, *IMAGES[1:]))
    plain = bind(copy(symbol), values, mx.reference(), "float64", optimizations=PLAIN)
    with forced_tiles(axis=axis, count=3) as executables:
        tiled, counts = bind(symbol, values, mx.reference(), "float64"), []
        for rows in 5, 3, 7, 1:
            results = (run_step(x, data=images[:rows]) for x in (tiled, plain))
            assert_same_results(*results, 1e-12)
            counts.append(len(executables))
    assert (counts[1] > counts[0]) == is_planned_again


def is_tiled(plan):
    return "loops" in json.loads(plan.to_json())


def test_what_is_recomputed_to_be_read_whole_does_not_divide_a_loop():
    """Attention's values are first needed after its scores, which take 4 MiB."""
    x = data
    for _ in range(2):
        queries, keys, values = (S.FullyConnected(x, num_hidden=4, flatten=False) for _ in "qkv")
        x = x + S.batch_dot(S.softmax(S.batch_dot(queries, keys, transpose_b=True)), values)
    assert is_tiled(S.MakeLoss(x).plan(mx.reference(), data=(1, 1024, 4), memory_budget="1MiB"))


def test_samples_that_are_flattened_into_rows_do_not_wait_for_each_other():
    x = data
    for _ in range(6):
        wide = S.LayerNorm(S.FullyConnected(x, num_hidden=64, flatten=False))
        x = x + S.FullyConnected(S.tanh(wide), num_hidden=8, flatten=False)
    options = {"ctx": mx.reference(), "data": (8, 256, 8), "memory_budget": "min"}
    tiled, whole = (S.MakeLoss(x).plan(optimizations=own, **options) for own in (None, WHOLE))
    assert tiled.total_bytes < 0.4 * whole.total_bytes


def test_a_roll_starts_a_loop():
    x = conv(data, name="first")
    ends = S.slice_axis(x, axis=2, begin=-2, end=None), S.slice_axis(x, axis=2, begin=0, end=-2)
    symbol = conv(S.Concat(*ends, dim=2), name="last")
    values = fill_like_a_network(symbol, data=(1, 2, 29, 3))
    with forced_tiles(axis=2, count=3) as executables:
        check_against_reference(symbol, values, mx.reference(), "float64")
    loops = {x.layer: own.loop for x, own in reversed(executables[0].fused.splits.items())}
    assert loops["first"] < loops["last"]


class TestBudgets:
    """Through the public API alone, below what recomputing whole tensors can reach."""

    SHAPE = (1, 1, 129, 47)

    @pytest.fixture
    def symbol(self):
        with mx.name.NameManager():
            return unet(width=8)

    def budget(self, symbol, context, shape=SHAPE, dtype="float64", **options):
        options |= {"data": shape, "type_dict": {"data": dtype}, "memory_budget": "min"}
        return int(0.9 * symbol.plan(context, optimizations=WHOLE, **options).total_bytes)

    def executors(self, symbol, context, **options):
        values = fill_like_a_network(symbol, data=self.SHAPE)
        budget = self.budget(symbol, context, **options)
        tiled, plain = (
            bind(symbol, values, context, "float64", memory_budget=x, **options)
            for x in (budget, None)
        )
        assert is_tiled(tiled.memory_plan)
        assert held_bytes(tiled) <= tiled.memory_plan.total_bytes <= budget
        return tiled, plain

    @pytest.mark.exhaustive(on="emulated_gpu")
    @pytest.mark.exhaustive(on="cpu")
    def test_two_steps_and_their_running_statistics(self, symbol, context):
        tiled, plain = self.executors(symbol, context)
        for _ in range(2):
            assert_same_results(run_step(tiled), run_step(plain), 1e-10)

    def test_backward_twice_and_after_another_has_used_the_arena(self, symbol):
        results = []
        for executor in self.executors(symbol, mx.reference()):
            mx.random.seed(0)
            heads = heads_for(executor.forward(is_train=True))
            own = {}
            for turn in "first", "again", "replayed":
                executor.backward(heads)
                arrays = executor.grad_dict | executor.aux_dict
                own |= {f"{name}, {turn}": x.asnumpy() for name, x in arrays.items()}
                if turn == "again":
                    poison(executor)
            results.append(own)
        assert_same_results(*results, 1e-10)

    @pytest.mark.exhaustive
    def test_gradients_accumulate(self, symbol):
        tiled, plain = self.executors(symbol, mx.cpu(), grad_req="add")
        for _ in range(2):
            assert_same_results(run_step(tiled), run_step(plain), 1e-10)

    def test_inference(self, symbol):
        tiled, plain = self.executors(symbol, mx.cpu(), grad_req="null")
        assert_close(tiled.forward()[0], plain.forward()[0], 1e-12)

    def test_a_module_fits_with_a_padded_last_batch(self):
        x = S.tanh(conv(S.tanh(conv(data, 16)), 16))
        pooled = S.Pooling(x, global_pool=True, pool_type="avg")
        symbol = S.SoftmaxOutput(S.FullyConnected(pooled, num_hidden=2), name="softmax")
        images = np.random.default_rng(0).normal(size=(12, 1, 23, 21)).astype("float32")
        budget = self.budget(symbol, mx.reference(), (5, 1, 23, 21), "float32")
        results = []
        for own in budget, None:
            mx.random.seed(0)
            module = mx.mod.Module(symbol, context=mx.reference(), memory_budget=own)
            batches = mx.io.NDArrayIter(images, np.arange(12) % 2, batch_size=5)
            module.fit(batches, num_epoch=2, initializer=mx.init.Xavier())
            assert is_tiled(module.memory_plan) == bool(own)
            results.append(module.get_params()[0] | {"predictions": module.predict(batches)})
        assert_same_results(*results, 2e-4)

    def test_the_error_names_a_layer_that_cannot_be_split_and_the_least_budget(self):
        wide = S.Custom(conv(data, 16), op_type="logged_between_tiles", tag="", name="opaque")
        symbol = S.MakeLoss(conv(S.tanh(conv(S.tanh(conv(wide, 32)), 32)), 1))
        options = {"ctx": mx.reference(), "data": self.SHAPE}
        with pytest.raises(
            mx.MemoryBudgetError, match=r"'opaque' needs .* cannot be split"
        ) as caught:
            symbol.plan(memory_budget="200KiB", **options)
        least = caught.value.smallest_bytes
        assert least < self.budget(symbol, mx.reference(), dtype="float32")
        assert symbol.plan(memory_budget=least, **options).total_bytes == least
        with pytest.raises(mx.MemoryBudgetError):
            symbol.plan(memory_budget=least - 1, **options)
