"""Batched products where the CUDA kernel has cases of its own: splits, tiles and tensor cores."""

import numpy as np
import pytest

import graphc as mx
from backends.cuda import gemm, launches
from backends.cuda.backend import CudaBackend
from backends.formula import IDENTITY, Formula, Function
from backends.instructions import Epilogue, MatMul, Output, Prologue
from tests.backends.test_matmul import check_product, operands, product
from tests.support.harness import assert_close, bind, draw
from tests.support.tensors import Tensors

NEGATION = Formula(1, ((Function.NEGATE, (0,)),), (1,))
FLAGS = (False, True)


@pytest.mark.parametrize(("terms", "is_split"), [(20, False), (300, True)])
def test_neither_bits_nor_scratch_depend_on_strides_or_the_epilogue(terms, is_split, gpu):
    values = draw({"left": (2, 3, 12, terms), "right": (2, 3, terms, 8)}).values()
    shape, results, scratch_sizes = (2, 3, 12, 8), [], set()
    for order, formula, sign in ((0, 1, 2, 3), IDENTITY, 1), ((0, 3, 1, 2), NEGATION, -1):
        tensors = Tensors()
        left, right = (
            Prologue(x.shape, (tensors.add(x.shape, "float32", x, order=order),), IDENTITY)
            for x in values
        )
        result = tensors.add(shape, "float32", order=order)
        instruction = MatMul(
            "float32", left, right, Epilogue(shape, (), formula, (Output(result),))
        )
        tensors.run(gpu, instruction)
        results.append(sign * tensors[result])
        scratch_sizes.add(CudaBackend().scratch_bytes(instruction))
    assert_close(results[0], np.matmul(*values))
    np.testing.assert_array_equal(*results)
    (scratch_bytes,) = scratch_sizes
    assert bool(scratch_bytes) == is_split


def test_a_split_product_takes_a_smaller_batch(gpu):
    executor = bind(product(FLAGS), operands((3, 2), 5, 270, 4, FLAGS), gpu)
    for rows in 3, 1:
        check_product(executor, operands((rows, 2), 5, 270, 4, FLAGS), FLAGS)


@pytest.mark.parametrize("narrow_limit", [launches._NARROW_LIMIT, 0], ids=["int32", "int64"])
def test_tall_tiles_with_either_width_of_index(narrow_limit, gpu, monkeypatch):
    monkeypatch.setattr(gemm, "BUSY_BLOCKS", 1)  # so that a few tall tiles are enough
    monkeypatch.setattr(launches, "_NARROW_LIMIT", narrow_limit)
    values = operands((2,), 132, 18, 68, FLAGS)
    check_product(bind(product(FLAGS), values, gpu), values, FLAGS)


def test_tensor_cores_multiply_operands_of_eleven_bits(gpu):
    values = operands((2,), 70, 28, 21, FLAGS)
    options = mx.Optimizations(tf32=True)
    (actual,) = bind(product(FLAGS), values, gpu, grad_req="null", optimizations=options).forward()
    a, b = (
        ((bits + 0xFFF + (bits >> 13 & 1)) & ~np.uint32(0x1FFF)).view("float32")
        for bits in (x.astype("float32").view("uint32") for x in values.values())
    )
    assert_close(actual, a.astype("float64") @ b.mT, 1e-5)
    with pytest.raises(AssertionError):
        assert_close(actual, values["a"] @ values["b"].mT, 1e-5)
