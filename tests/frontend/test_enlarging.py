"""What the table of cases cannot say about Deconvolution and UpSampling."""

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import (
    assert_same_results,
    bind,
    fill_like_a_network,
    run_step,
    variables,
)

S = mx.sym
x, y = variables("x y")
DOUBLING = {"kernel": (4, 4), "stride": (2, 2), "pad": (1, 1), "num_filter": 3}


def test_weights_have_mxnets_names_and_shapes():
    bilinear = S.UpSampling(x, scale=2, sample_type="bilinear", num_filter=5, num_args=1)
    symbol = S.Deconvolution(bilinear, **DOUBLING)
    assert symbol.list_arguments() == ["x", "upsampling0_weight", "deconvolution0_weight"]
    arguments, outputs, _ = symbol.infer_shape(x=(2, 5, 3, 4))
    assert (arguments[1:], outputs) == ([(5, 1, 4, 4), (5, 3, 4, 4)], [(2, 3, 12, 16)])


def test_the_data_of_a_deconvolution_follows_from_its_output_and_weight():
    symbol = S.Deconvolution(x, adj=(1, 0), name="up", **DOUBLING) + y
    assert symbol.infer_shape(y=(2, 3, 7, 8), up_weight=(5, 3, 4, 4))[0][0] == (2, 5, 3, 4)


def test_a_target_of_zeros_is_no_target():
    symbol = S.Deconvolution(x, target_shape=(0, 0), **DOUBLING)
    assert symbol.infer_shape(x=(1, 1, 3, 4))[1] == [(1, 3, 6, 8)]


@pytest.fixture
def pyramid():
    fine = S.Deconvolution(x, **DOUBLING)
    coarse = S.Pooling(x, kernel=(2, 2), stride=(2, 2))
    joined = S.UpSampling(fine, coarse, scale=1, sample_type="nearest")
    return S.UpSampling(joined, scale=2, sample_type="bilinear")


def test_upsampling_writes_straight_into_its_concat(pyramid):
    assert pyramid.plan(x=(4, 2, 4, 4)).concat_copied_bytes == 0


def test_a_smaller_batch(pyramid, context):
    values = fill_like_a_network(pyramid, x=(2, 2, 4, 4))
    roomy = bind(pyramid, values | {"x": np.ones((5, 2, 4, 4))}, context)
    expected = run_step(bind(pyramid, values, mx.reference()))
    assert_same_results(run_step(roomy, x=values["x"]), expected, 2e-4)
