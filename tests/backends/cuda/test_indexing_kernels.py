"""The CUDA kernels of Gather and ScatterAdd give the reference's bits, however the sort goes."""

import numpy as np
import pytest

import graphc as mx
from backends.cuda import launches
from backends.instructions import Gather, IndexMode, ScatterAdd
from tests.support.tensors import Tensors


def gathered_and_scattered(context, table, indices, updates, mode):
    tensors = Tensors()
    table, indices, updates = (
        tensors.add(x.shape, x.dtype.name, x) for x in (table, indices, updates)
    )
    indices = indices.broadcast(updates.shape[:2])
    rows, sums = (tensors.add(x.shape, x.dtype) for x in (updates, table))
    tensors.run(context, Gather(table.dtype, table, indices, mode, rows))
    tensors.run(context, ScatterAdd(table.dtype, updates, indices, mode, sums))
    return [tensors[view].view("uint32") for view in (rows, sums)]


def check(gpu, indices, mode, scale=1):
    random, (_, count) = np.random.default_rng(0), indices.shape
    table, updates = (random.normal(0, scale, (3, n, 2)).astype("float32") for n in (11, count))
    actual, expected = (
        gathered_and_scattered(x, table, indices, updates, mode) for x in (gpu, mx.reference())
    )
    np.testing.assert_equal(actual, expected)


def random_indices(batch, count):
    return np.random.default_rng(count).integers(-15, 26, (batch, count))


@pytest.mark.parametrize("mode", IndexMode, ids=lambda mode: mode.value)
def test_counts_on_both_sides_of_each_pass_of_the_sort(mode, gpu):
    for count in 2, 8, 9, 64, 65, 512, 600:
        check(gpu, random_indices(3, count), mode)


def test_indices_that_a_batch_shares(gpu):
    check(gpu, random_indices(1, 70), IndexMode.SKIP)


def test_indices_that_are_all_equal_or_all_skipped(gpu):
    check(gpu, np.repeat([[4], [11], [-1]], 70, axis=1), IndexMode.SKIP)


def test_denormals_are_kept(gpu):
    check(gpu, random_indices(3, 70), IndexMode.SKIP, scale=1e-39)


def test_wide_indices_give_the_same_values(gpu, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check(gpu, random_indices(3, 70), IndexMode.WRAP)
