"""Winograd's method, forced on sizes that are too small or awkward for it to be chosen."""

import numpy as np
import pytest

import graphc as mx
from backends.cpu.convolution import blocking, winograd
from tests.support.harness import (
    PLAIN,
    TOLERANCES,
    assert_same_results,
    bind,
    check_against_reference,
    fill_like_a_network,
    run_step,
)
from tests.support.large_cases import convolution, data, smooth

S = mx.sym
DIRECT = mx.Optimizations(winograd=False)
CASES = {
    "whole blocks": (convolution(32, (3, 3), pad=(1, 1)), (2, 16, 8, 12)),
    "blocks over both edges": (convolution(21, (3, 3), pad=(1, 1)), (3, 19, 37, 41)),
    "an image smaller than a block": (convolution(9, (3, 3), pad=(1, 1)), (7, 11, 1, 3)),
    "no padding": (convolution(70, (3, 3)), (2, 12, 9, 14)),
    "more padding than it reads": (convolution(10, (3, 3), pad=(4, 0)), (2, 35, 6, 11)),
    "parts of a row": (convolution(12, (3, 3), pad=(1, 1)), (1, 100, 3, 700)),
    "several chunks": (convolution(300, (3, 3), pad=(1, 1)), (5, 140, 7, 7)),
    "groups": (convolution(54, (3, 3), pad=(1, 1), num_group=3), (2, 30, 10, 9)),
    "a deconvolution": (S.Deconvolution(smooth(data), kernel=(3, 3), num_filter=9), (2, 20, 7, 6)),
    "the phases of a stride": (convolution(17, (6, 5), stride=(2, 2), pad=(2, 1)), (2, 9, 21, 18)),
    "a slice of a concat": (
        S.Concat(
            smooth(data), S.Convolution(smooth(data), kernel=(3, 3), pad=(1, 1), num_filter=13)
        ),
        (2, 10, 9, 9),
    ),
}
SAME = S.Convolution(data, kernel=(3, 3), pad=(1, 1), num_filter=32, no_bias=True)


def fresh(symbol):
    """A symbol keeps its executables, which would outlast a forced choice."""
    return S.load_json(symbol.tojson())


@pytest.fixture(params=[2, 4])
def forced_m(request, monkeypatch):
    def sizes(resources, problem):
        is_possible = problem.is_gemm and request.param in winograd.sizes_for(problem.phase)
        return [request.param if is_possible else 1]

    def forget():
        blocking.block_convolution.cache_clear()
        blocking.block_weight_gradient.cache_clear()

    monkeypatch.setattr(blocking, "_winograd_sizes", sizes)
    forget()
    yield request.param
    forget()


@pytest.mark.parametrize(
    ("width", "threads", "dtype"),
    [("host", 1, "float32"), ("host", 5, "float64"), ("avx2", 2, "float32")],
)
@pytest.mark.parametrize(("symbol", "shape"), CASES.values(), ids=CASES)
@pytest.mark.sampled(9)
def test_matches_the_reference(symbol, shape, width, threads, dtype, forced_m, use_cpu):
    use_cpu(width, threads)
    symbol = fresh(symbol)
    assert f"winograd_m={forced_m}" in symbol.plan(data=shape).stage("kernels")
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.cpu(), dtype)


@pytest.mark.usefixtures("forced_m")
@pytest.mark.parametrize("rows", [1, 4])
def test_takes_fewer_rows_than_were_bound(rows):
    symbol = fresh(CASES["whole blocks"][0])
    values = fill_like_a_network(symbol, data=(9, 16, 6, 7))
    fewer = values["data"][:rows]
    expected = run_step(bind(symbol, values | {"data": fewer}, mx.reference(), "float64"))
    actual = run_step(bind(symbol, values, mx.cpu()), data=fewer)
    assert_same_results(actual, expected, TOLERANCES["float32"])


@pytest.mark.usefixtures("forced_m")
def test_the_error_is_a_few_roundings():
    values = fill_like_a_network(SAME, data=(4, 128, 28, 28))
    values["data"] = np.maximum(values["data"], 0)
    expected = run_step(bind(SAME, values, mx.reference(), "float64", optimizations=PLAIN))
    for name, actual in run_step(bind(fresh(SAME), values, mx.cpu())).items():
        assert np.std(actual - expected[name]) < 3e-6 * np.std(expected[name]), name


def test_it_is_chosen_where_it_pays_and_can_be_turned_off(use_cpu):
    def is_used(channels, options=None):
        plan = SAME.plan(optimizations=options, data=(4, channels, 56, 56))
        return "Transform(" in plan.stage("kernels")

    use_cpu()
    assert is_used(128)
    assert not is_used(3)
    assert not is_used(128, DIRECT)


@pytest.mark.parametrize(("options", "reach"), [(None, 8), (DIRECT, 3)])
def test_an_infinity_stays_near_its_pixel(options, reach):
    values = fill_like_a_network(SAME, data=(2, 64, 32, 32))
    values["data"][1, 5, 12, 19] = np.inf
    (output,) = bind(SAME, values, mx.cpu(), optimizations=options).forward()
    images, _, rows, columns = np.nonzero(~np.isfinite(output.asnumpy()))
    assert set(images) == {1}
    assert {11, 12, 13} <= set(rows)
    assert {18, 19, 20} <= set(columns)
    assert max(np.ptp(rows), np.ptp(columns)) < reach
