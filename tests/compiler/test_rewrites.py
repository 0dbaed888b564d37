"""Rewrites that save time: where they apply, and that they keep the values."""

import re

import pytest

import graphc as mx
from tests.support.harness import check_against_reference, fill_like_a_network
from tests.support.large_cases import data, smooth

S = mx.sym
SHAPE = (2, 8, 9, 10)
HALVING = {"pool_type": "avg", "kernel": (2, 2), "stride": (2, 2)}


def mix(filters=6, **attributes):
    return S.Convolution(
        smooth(data), **{"kernel": (1, 1), "no_bias": True} | attributes, num_filter=filters
    )


def read_twice():
    mixed = mix()
    return S.Group([S.Pooling(mixed, **HALVING), S.tanh(mixed)])


POOLED = {
    "a transition": (S.Pooling(mix(), **HALVING), True),
    "groups": (S.Pooling(mix(num_group=2), **HALVING), True),
    "padded windows": (
        S.Pooling(mix(), **HALVING | {"kernel": (3, 3)}, pad=(1, 1), count_include_pad=False),
        True,
    ),
    "windows over the edge": (S.Pooling(mix(), **HALVING, pooling_convention="full"), True),
    "a maximum": (S.Pooling(mix(), **HALVING | {"pool_type": "max"}), False),
    "a bias": (S.Pooling(mix(no_bias=False), **HALVING), False),
    "a padded convolution": (S.Pooling(mix(pad=(1, 1)), **HALVING), False),
    "few filters": (S.Pooling(mix(1), **HALVING), False),
    "no shrinking": (S.Pooling(mix(20), pool_type="avg", kernel=(3, 3), pad=(1, 1)), False),
    "another reader": (read_twice(), False),
}


@pytest.mark.parametrize(("symbol", "moves"), POOLED.values(), ids=POOLED)
def test_pooling_moves_ahead_of_a_pointwise_convolution(symbol, moves, context):
    order = re.findall(r"= (pool|convolve)", symbol.plan(data=SHAPE).stage("shared"))
    assert order == (["pool", "convolve"] if moves else ["convolve", "pool"])
    check_against_reference(symbol, fill_like_a_network(symbol, data=SHAPE), context)


def test_a_norms_gradient_takes_two_sums():
    stage = S.BatchNorm(data, fix_gamma=False).plan(data=SHAPE).stage("gradients")
    assert stage.count("= sum[0, 2, 3]") == 2


@pytest.mark.parametrize(("grad_req", "is_stored"), [("null", True), ("write", False)])
def test_an_activation_is_stored_only_if_nothing_else_needs_its_input(grad_req, is_stored):
    active = S.relu(S.BatchNorm(mix()), name="active")
    plan = S.Convolution(active, kernel=(3, 3), num_filter=4).plan(grad_req=grad_req, data=SHAPE)
    assert any("active" in region.members for region in plan.regions) == is_stored


def enlarged(x, sides=(13, 21)):
    return S._internal._graphc_resize(x, axes=(2, 3), sizes=sides, mode="linear")


def merge(*parts, **attributes):
    return S.Convolution(S.Concat(*parts), **{"kernel": (1, 1), "num_filter": 4} | attributes)


def enlarged_and_read_twice():
    larger = enlarged(mix())
    return S.Group([merge(larger), S.tanh(larger)])


ENLARGED = {
    "one scale": (merge(enlarged(mix())), True),
    "several": (merge(enlarged(mix(), (9, 20)), enlarged(mix(5, stride=(2, 1)), (9, 20))), True),
    "beside one that is not resized": (merge(data, enlarged(mix(stride=(2, 2)), (9, 10))), True),
    "more filters than channels": (merge(enlarged(mix()), num_filter=7), False),
    "a window": (merge(enlarged(mix()), kernel=(3, 3)), False),
    "groups": (merge(enlarged(mix()), num_group=2), False),
    "shrinking": (merge(enlarged(mix(), (4, 5))), False),
    "another reader": (enlarged_and_read_twice(), False),
}


@pytest.mark.parametrize(("symbol", "moves"), ENLARGED.values(), ids=ENLARGED)
def test_a_pointwise_convolution_moves_ahead_of_enlarging(symbol, moves):
    order = re.findall(r"= (resample|convolve)", symbol.plan(data=SHAPE).stage("shared"))
    assert order[-1] == ("resample" if moves else "convolve")
    check_against_reference(symbol, fill_like_a_network(symbol, data=SHAPE), mx.reference())
