"""Products of matrices on every back end, against NumPy."""

import itertools

import numpy as np
import pytest

import graphc as mx
from graphc._compiler import pipeline
from tests.support.harness import TOLERANCES, assert_close, bind, draw, heads_for, variables

S = mx.sym
FLAGS = list(itertools.product([False, True], repeat=2))


def operands(batch, rows, terms, columns, flags):
    left, right = (rows, terms), (terms, columns)
    matrices = (x[::-1] if flag else x for x, flag in zip((left, right), flags, strict=True))
    return draw({name: (*batch, *matrix) for name, matrix in zip("ab", matrices, strict=True)})


def check_product(executor, values, flags, dtype="float32"):
    def turned(x, flag):
        return x.mT if flag else x

    a, b = map(turned, values.values(), flags)
    (head,) = heads_for([a @ b])
    assert_close(executor.forward(True, **values)[0], a @ b, TOLERANCES[dtype])
    executor.backward(head)
    for name, gradient, flag in zip("ab", (head @ b.mT, a.mT @ head), flags, strict=True):
        assert_close(executor.grad_dict[name], turned(gradient, flag), TOLERANCES[dtype], name)


def product(flags, operator=S.batch_dot):
    return operator(*variables("a b"), transpose_a=flags[0], transpose_b=flags[1])


@pytest.mark.parametrize("flags", FLAGS, ids=str)
@pytest.mark.parametrize(
    ("batch", "rows", "terms", "columns", "dtype"),
    [
        ((3,), 5, 7, 2, "float32"),
        ((1,), 1, 1, 1, "float32"),
        ((2, 3), 70, 19, 45, "float32"),
        pytest.param((2, 2, 3), 4, 9, 17, "float64", marks=pytest.mark.sampled(2)),
        pytest.param((2,), 13, 1100, 9, "float32", marks=pytest.mark.sampled(2)),
        pytest.param((1,), 150, 3, 1030, "float32", marks=pytest.mark.sampled(2)),
        pytest.param((), 37, 21, 10, "float32", marks=pytest.mark.sampled(2)),
    ],
)
def test_values_and_gradients(context, flags, batch, rows, terms, columns, dtype):
    values = operands(batch, rows, terms, columns, flags)
    symbol = product(flags, S.batch_dot if batch else S.dot)
    check_product(bind(symbol, values, context, dtype), values, flags, dtype)


@pytest.mark.parametrize("width", ["host", pytest.param("sse", marks=pytest.mark.exhaustive)])
def test_every_blocking_and_thread_count_gives_the_same_bits(use_cpu, width):
    values, results = operands((3,), 131, 600, 150, (True, False)), []
    for threads in 1, 2, 5:
        use_cpu(width, threads, cache_bytes=2**17)
        executor = bind(product((True, False)), values, mx.cpu())
        check_product(executor, values, (True, False))
        results.append([x.asnumpy().tobytes() for x in (*executor.outputs, *executor.grad_arrays)])
    assert results[0] == results[1] == results[2]


def test_a_smaller_batch_needs_no_new_plan(context, monkeypatch):
    executor = bind(product((False, True)), operands((5, 2), 6, 3, 4, (False, True)), context)
    monkeypatch.setattr(pipeline, "compile", None)
    for rows in 2, 1, 5:
        check_product(executor, operands((rows, 2), 6, 3, 4, (False, True)), (False, True))


def test_attention_reads_its_heads_in_place_and_fuses_its_arithmetic(context):
    """Queries and keys are (batch, position, head, feature), as a dense layer leaves them."""
    queries, keys = (S.transpose(x, axes=(0, 2, 1, 3)) for x in variables("q k"))
    symbol = S.tanh(S.batch_dot(queries * 0.5, keys, transpose_b=True) + 1)
    values = draw({"q": (2, 9, 3, 8), "k": (2, 7, 3, 8)})
    executor = bind(symbol, values, context, grad_req="null")
    expected = np.tanh(np.einsum("bqhf,bkhf->bhqk", values["q"] / 2, values["k"]) + 1)
    assert_close(executor.forward()[0], expected)
    assert [x.kind for x in executor.profile(repeats=1).instructions] == ["MatMul"]


def test_a_matrix_that_is_broadcast_over_the_batch_sums_its_gradients(context):
    a, b = variables("a b")
    values = draw({"a": (4, 3, 5), "b": (1, 5, 2)})
    executor = bind(S.batch_dot(a, S.broadcast_axis(b, axis=0, size=4)), values, context)
    (head,) = heads_for(executor.forward(is_train=True))
    executor.backward(head)
    assert_close(executor.grad_dict["b"], (values["a"].mT @ head).sum(0, keepdims=True))
