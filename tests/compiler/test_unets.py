"""A U-Net keeps only its convolutions' outputs, whatever its norm and activation."""

import json
from itertools import product
from math import prod

import pytest

import graphc as mx
from tests.support.harness import (
    assert_same_results,
    bind,
    check_against_reference,
    fill_like_a_network,
    run_step,
)

S = mx.sym
data = S.Variable("data")
CHANNELS, IMAGES, VOLUMES = 8, (2, 3, 16, 20), (2, 3, 6, 8, 8)


def exported_group_norm(x, sides, channels):
    """As PyTorch writes it to ONNX."""
    grouped = S.InstanceNorm(S.Reshape(x, shape=(0, 2, -1)))
    shape = (1, channels, *[1] * sides)
    gamma, beta = (S.Variable(f"{x.name}_{name}", shape=shape) for name in ("gamma", "beta"))
    return S.broadcast_add(S.broadcast_mul(S.reshape_like(grouped, x), gamma), beta)


NORMS = {
    "batch": lambda x, *_: S.BatchNorm(x, fix_gamma=False),
    "instance": lambda x, *_: S.InstanceNorm(x),
    "group": lambda x, *_: S.GroupNorm(x, num_groups=4),
    "exported group": exported_group_norm,
    "layer": lambda x, *_: S.LayerNorm(x, axis=1),
}
ACTIVATIONS = {
    "relu": S.relu,
    "leaky": lambda x: S.LeakyReLU(x, slope=0.01),
    "prelu": lambda x: S.LeakyReLU(x, act_type="prelu"),
    "gelu": lambda x: S.LeakyReLU(x, act_type="gelu"),
    "silu": lambda x: x * S.sigmoid(x),
}
every_pair = pytest.mark.parametrize(("norm", "activation"), list(product(NORMS, ACTIVATIONS)))


def convolve(x, sides, stride=1, filters=CHANNELS, **options):
    window = {"kernel": (3,) * sides, "pad": (1,) * sides, "stride": (stride,) * sides}
    return S.Convolution(x, num_filter=filters, no_bias=True, **window, **options)


def unet(norm, activation, sides, channels=CHANNELS):
    def layer(x, stride=1):
        return ACTIVATIONS[activation](
            NORMS[norm](convolve(x, sides, stride, channels), sides, channels)
        )

    skip = layer(data)
    two = (2,) * sides
    up = S.Deconvolution(layer(skip, stride=2), num_filter=channels, kernel=two, stride=two)
    return convolve(layer(S.Concat(up, skip)), sides, filters=1)


def plan_of(symbol, shape, **options):
    requests = {name: "write" for name in symbol.list_arguments() if name != "data"}
    return symbol.plan(mx.reference(), requests, data=shape, **options)


def saved_images(plan, shape):
    """The channels of full size that the backward pass keeps."""
    tensors = json.loads(plan.to_json())["tensors"]
    saved = [x["shape"] for x in tensors if x["role"] == "saved" and x["shape"]]
    return sum(own[1] for own in saved if prod(own[2:]) >= prod(shape[2:]) and own[1] > 1)


@every_pair
@pytest.mark.parametrize("shape", [IMAGES, VOLUMES], ids=["images", "volumes"])
def test_only_the_outputs_of_convolutions_are_saved(norm, activation, shape):
    plan = plan_of(unet(norm, activation, len(shape) - 2), shape)
    assert saved_images(plan, shape) == 3 * CHANNELS  # the skip, the enlarged, and the last


@every_pair
def test_the_backward_pass_needs_no_more_than_with_batch_norm_and_relu(norm, activation):
    pairs, tensor_bytes = ((norm, activation), ("batch", "relu")), 2 * 64 * 32**3 * 4
    own, usual = (plan_of(unet(*x, sides=3, channels=64), (2, 3, 32, 32, 32)) for x in pairs)
    # Layer norm keeps a few numbers for each voxel.
    assert own.arena_bytes - usual.arena_bytes < tensor_bytes / 4


def down_and_up(x):
    smaller = S.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg")
    return S.UpSampling(smaller, scale=2, sample_type="nearest")


def test_a_cropped_skip_is_not_stored_again():
    skip = S.relu(S.BatchNorm(convolve(data, 2)))
    deeper = S.Convolution(down_and_up(skip), kernel=(3, 3), num_filter=CHANNELS)
    symbol = convolve(S.Concat(deeper, S.Crop(skip, deeper, center_crop=True)), 2)
    assert (
        saved_images(plan_of(symbol, IMAGES), (2, 3, 14, 18)) == 3 * CHANNELS
    )  # two, and the enlarged


@every_pair
@pytest.mark.sampled(12)
def test_the_values_are_those_of_the_plain_program(norm, activation, context):
    symbol = unet(norm, activation, sides=3)
    values = fill_like_a_network(symbol, data=VOLUMES)
    check_against_reference(symbol, values, context, "float64")


@pytest.mark.parametrize(("norm", "activation"), [("instance", "gelu"), ("group", "prelu")])
def test_budgets_and_smaller_batches_change_nothing(norm, activation):
    symbol = unet(norm, activation, sides=3)
    values = fill_like_a_network(symbol, data=(3, *VOLUMES[1:]))
    plain, small = (bind(symbol, values, mx.cpu(), memory_budget=x) for x in (None, "min"))
    assert small.memory_plan.arena_bytes < plain.memory_plan.arena_bytes
    assert_same_results(run_step(small), run_step(plain), 1e-5)
    fewer = values | {"data": values["data"][:2]}
    expected = run_step(bind(symbol, fewer, mx.reference()))
    assert_same_results(run_step(small, data=fewer["data"]), expected, 2e-4)


@pytest.mark.parametrize("norm", ["instance", "group", "exported group"])
def test_the_statistics_of_each_sample_need_no_pass_of_their_own(norm):
    shape = (2, 3, 32, 32)
    groups = plan_of(unet(norm, "prelu", sides=2), shape)._executable.fused.groups
    reducing = [x for x in groups if x.shape[2:] == shape[2:] and x.reduced_axes and x.members]
    assert len(reducing) >= 4
    assert all(group.root for group in reducing)


def test_a_skip_is_stored_again_if_concats_may_not_be_split():
    whole = mx.Optimizations(split_concats=False)
    plan = plan_of(unet("batch", "relu", sides=2), IMAGES, optimizations=whole)
    assert saved_images(plan, IMAGES) > 3 * CHANNELS


def skips():
    first = S.softsign(convolve(data, 2))
    second = S.softsign(convolve(first, 2))
    return first, second, S.softsign(convolve(down_and_up(second), 2))


def read_twice(first, second, third):
    joined = S.Concat(first, third)
    return convolve(joined, 2) + S.Convolution(joined, kernel=(1, 1), num_filter=CHANNELS)


def with_one_weight(first, second, third):
    weight = S.Variable("shared_weight")
    joined = S.Concat(first, third), S.Concat(third * 2, second)
    return convolve(joined[0], 2, weight=weight) * convolve(joined[1], 2, weight=weight)


JOINS = {
    "several skips": lambda a, b, c: convolve(S.Concat(a, c, c * 2, b, a), 2),
    "a transposed reader": lambda a, b, c: S.Deconvolution(
        S.Concat(c, a), kernel=(3, 3), stride=(2, 2), num_filter=3, no_bias=False
    ),
    "two readers": read_twice,
    "a shared weight": with_one_weight,
    "a cropped skip": lambda a, b, c: convolve(S.Concat(a[:, :, 1:-1], c[:, :, 2:]), 2),
    "a cropped norm": lambda a, b, c: convolve(
        S.Dropout(S.LayerNorm(a, axis=1), axes=(1,))[:, 2:, ::-2, 1:], 2
    ),
    "groups": lambda a, b, c: convolve(S.Concat(a, c), 2, num_group=4),
    "another reader": lambda a, b, c: convolve(x := S.Concat(a, c), 2, filters=16) * x,
}


@pytest.mark.parametrize("join", [x for x in JOINS if x != "a cropped norm"])
def test_a_concat_stays_only_where_something_needs_it(join):
    shared = plan_of(JOINS[join](*skips()), (2, 3, 6, 4)).stage("shared")
    assert ("= concat" in shared) == (join in ("several skips", "groups", "another reader"))


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("join", JOINS)
@pytest.mark.sampled(4)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_every_way_to_join_skips_gives_the_plain_values(join, grad_req, context):
    symbol = JOINS[join](*skips())
    values = fill_like_a_network(symbol, data=(2, 3, 6, 4))
    check_against_reference(symbol, values, context, grad_req=grad_req)


GROUPINGS = {
    "a maximum": lambda x: S.broadcast_sub(x, S.max(x, axis=2, keepdims=True)),
    "a sum of products": lambda x: S.sum(x * S.tanh(x), axis=2),
    "a value for each group": lambda x: S.broadcast_mul(x, S.Variable("g", shape=(1, 2, 1))),
    "a value for each element": lambda x: S.broadcast_mul(x, S.Variable("g", shape=(1, 1, 120))),
    "a softmax": lambda x: S.softmax(x, axis=2),
    "the batch too": lambda x: S.BatchNorm(x),
}


@pytest.mark.parametrize("work", GROUPINGS)
def test_work_on_grouped_channels_gives_the_plain_values(work):
    symbol = GROUPINGS[work](S.Reshape(convolve(data, 2), shape=(0, 2, -1)))
    values = fill_like_a_network(symbol, data=(3, 3, 6, 5))
    check_against_reference(symbol, values, mx.reference(), "float64")
