"""The tables of operators and of kernels' awkward sizes, forced into tiles along every axis."""

from copy import copy

import pytest

import graphc as mx
from tests.backends import test_bfloat16_products as products
from tests.support.harness import bind, check_against_reference, check_step, fill_like_a_network
from tests.support.large_cases import LARGE
from tests.support.operator_cases import CASES
from tests.support.tiling import forced_tiles, split_axes

IMAGES = {name: (symbol, shape) for name, (symbol, shape) in LARGE.items() if len(shape) > 3}


def check_images(symbol, shape, axis, count, context):
    with forced_tiles(axis=axis, count=count) as executables:
        check_against_reference(copy(symbol), fill_like_a_network(symbol, data=shape), context)
    assert split_axes(executables[0])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("axis", [0, 1, 2, 3, None])
@pytest.mark.parametrize("context", ["reference", "cpu"], indirect=True)
@pytest.mark.sampled(120)
def test_values_and_gradients(case, axis, context):
    request = "write" if axis in (0, 2) else "add"
    with forced_tiles(axis or 0, axis, count=3):
        executor = bind(copy(case.symbol), case.values, context, "float64", grad_req=request)
        check_step(executor, case.values, case.expected, request)


@pytest.mark.parametrize(("symbol", "shape"), IMAGES.values(), ids=IMAGES)
@pytest.mark.parametrize(("axis", "count"), [(2, 3), (2, 64), (3, 4)])
@pytest.mark.exhaustive
def test_cpu_kernels_take_uneven_padding_and_single_rows(symbol, shape, axis, count):
    check_images(symbol, shape, axis, count, mx.cpu())


@pytest.mark.parametrize(("symbol", "shape"), IMAGES.values(), ids=IMAGES)
@pytest.mark.exhaustive(on="emulated_gpu")
def test_gpu_kernels_take_uneven_padding(symbol, shape, gpu):
    check_images(symbol, shape, 2, 3, gpu)


@pytest.mark.parametrize(("symbol", "shapes"), products.LARGE.values(), ids=products.LARGE)
@pytest.mark.parametrize(("axis", "count"), [(0, 2), (1, 3), (2, 3), (2, 64), (3, 4)])
@pytest.mark.sampled(30)
def test_partial_sums_of_bfloat16_products_are_not_rounded(symbol, shapes, axis, count):
    with forced_tiles(axis=axis, count=count):
        products.check(copy(symbol), shapes, mx.cpu())
