"""Gather and ScatterAdd on every back end, through `take` and `Embedding`."""

import numpy as np
import pytest

import graphc as mx
from graphc._compiler import pipeline
from tests.support.harness import poison, variables

S = mx.sym


def bound(context, table, indices, **attributes):
    symbol = S.take(*variables("table indices"), name="rows", **attributes)
    types = {"table": table.dtype, "indices": indices.dtype}
    executor = symbol.simple_bind(
        context, {"table": "write"}, types, table=table.shape, indices=indices.shape
    )
    executor.copy_params_from({"table": table, "indices": indices})
    poison(executor)
    return executor


def check_bits(executor, table, indices, axis=0, mode="clip"):
    """Each sum of the gradient takes its terms in the order of the indices."""
    size = table.shape[axis]
    rows = (
        indices.astype("int64") % size
        if mode == "wrap"
        else indices.astype("int64").clip(0, size - 1)
    )
    expected = table.take(rows, axis)
    np.testing.assert_array_equal(executor.forward(True, indices=indices)[0].asnumpy(), expected)
    head = np.random.default_rng(1).normal(size=expected.shape).astype(table.dtype)
    executor.grad_dict["table"][:] = np.nan
    executor.backward(head)
    gradient = np.zeros_like(table)
    np.add.at(gradient, (*[slice(None)] * axis, rows), head)
    np.testing.assert_array_equal(executor.grad_dict["table"].asnumpy(), gradient)


@pytest.mark.parametrize(
    ("shape", "axis", "count", "dtype", "index_dtype", "mode"),
    [
        ((7, 19), 0, (3, 20), "float32", "int64", "clip"),
        ((7, 19), 0, (60,), "float32", "float32", "wrap"),
        ((300, 70), 0, (900,), "float32", "int32", "wrap"),
        ((3, 6, 5), 1, (2, 4), "float64", "int8", "wrap"),
        ((4, 200), 1, (50,), "float32", "uint8", "clip"),
        ((40, 30, 33), 1, (70,), "float32", "int64", "clip"),
        ((1, 1), 0, (1,), "float32", "int64", "wrap"),
    ],
)
def test_results_and_gradients_have_numpys_bits(
    context, shape, axis, count, dtype, index_dtype, mode
):
    random = np.random.default_rng(0)
    table = random.normal(size=shape).astype(dtype)
    indices = random.integers(-shape[axis], 2 * shape[axis], count).astype(index_dtype)
    check_bits(bound(context, table, indices, axis=axis, mode=mode), table, indices, axis, mode)


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_integers_that_no_float_holds_are_exact(context, mode):
    table = np.arange(14, dtype="float32").reshape(7, 2)
    indices = np.array([2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63), -(2**53) - 3, 2**32 + 2])
    check_bits(bound(context, table, indices, mode=mode), table, indices, mode=mode)
    arrays = [mx.nd.array(x, context, x.dtype) for x in (np.tile(table[:, 0], (6, 1)), indices)]
    expected = table[indices % 7 if mode == "wrap" else indices.clip(0, 6), 0]
    np.testing.assert_array_equal(mx.nd.pick(*arrays, mode=mode).asnumpy(), expected)


def test_a_row_beyond_two_to_the_24_is_found():
    table, indices = np.zeros((2**24 + 4, 1), "float32"), np.array([2**24 + 1, 2**24 + 3], "int32")
    table[indices, 0] = 5, 7
    rows = mx.nd.take(mx.nd.array(table), mx.nd.array(indices, dtype="int32"))
    assert rows.asnumpy().tolist() == [[5], [7]]


def test_floats_are_truncated_and_clipped_however_large(context):
    table = np.arange(4, dtype="float32").reshape(4, 1)
    indices = np.array([1.9, -0.9, 1e30, np.inf, -np.inf, np.nan], "float32")
    assert bound(context, table, indices).forward()[0].asnumpy().ravel().tolist() == [
        1,
        0,
        3,
        3,
        0,
        0,
    ]


def test_a_table_is_read_through_its_strides(context):
    table, indices = np.arange(24, dtype="float32").reshape(4, 6), np.array([5, 0, 5], "float32")
    symbol = S.take(S.transpose(S.var("table"))[:, ::-2], S.var("indices"))
    (rows,) = symbol.eval(context, table=table, indices=indices)
    np.testing.assert_array_equal(rows.asnumpy(), table.T[[5, 0, 5], ::-2])


def test_fewer_indices_need_no_new_plan(context, monkeypatch):
    random = np.random.default_rng(0)
    table, indices = random.normal(size=(9, 4)).astype("float32"), random.integers(0, 9, (6, 5))
    executor = bound(context, table, indices)
    monkeypatch.setattr(pipeline, "compile", None)
    for rows in 2, 6, 1:
        check_bits(executor, table, indices[:rows])


@pytest.mark.parametrize(("index", "dtype"), [(-1, "int64"), (4, "int64"), (np.nan, "float32")])
def test_the_mode_raise_names_the_layer_and_the_index(context, index, dtype):
    table, good = np.arange(8, dtype="float32").reshape(4, 2), np.array([0, 3], dtype)
    executor = bound(context, table, good, mode="raise")
    with pytest.raises(mx.MXNetError, match=f"'rows' got the index {index}, .* size 4"):
        executor.forward(indices=np.array([1, index], dtype))
    check_bits(executor, table, good)
