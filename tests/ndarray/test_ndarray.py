import copy

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import assert_close


@pytest.fixture(autouse=True)
def on_every_device(context):
    with context:
        yield


def test_types_default_to_float32():
    assert mx.nd.array(np.arange(3)).dtype is mx.nd.zeros(2).dtype is np.float32
    assert mx.nd.array(mx.nd.ones(2, dtype="float64")).dtype is np.float64
    assert (mx.nd.ones(2) * np.ones(2)).dtype is (np.ones(2) * mx.nd.ones(2)).dtype is np.float32


def test_rows_and_reshapes_are_views_and_the_rest_copies():
    array = mx.nd.zeros((2, 3))
    array[1][:] = 1
    array[0][2][:] = 4
    array.reshape(-1)[0] = 2
    array[:, 1:][:] = 9
    array.asnumpy()[:] = np.asarray(array)[:] = array.copy()[:] = 9
    assert_close(array, [[2, 0, 4], [1, 1, 1]])


def test_shapes(context):
    array = mx.nd.full((2, 3, 4), 7)
    assert (array[0, 0, 0].shape, array.reshape((0, -1)).shape, len(array), array.size) == (
        (1,),
        (2, 12),
        2,
        24,
    )
    assert repr(mx.nd.ones(2)) == f"\n[1. 1.]\n<NDArray 2 @{context}>"


def test_arithmetic():
    array = mx.nd.array([[1, 2], [3, 4]])
    assert_close(1 - array * mx.nd.array([1, 2]) / 2, [[0.5, -1], [-0.5, -3]])
    assert_close(array >= 3, [[0, 0], [1, 1]])
    same = array
    array -= np.ones(2)
    assert_close(same, [[0, 1], [2, 3]])


def test_contexts(context):
    with mx.reference():
        array = mx.nd.ones(2)
    assert (array.context, array.as_in_context(mx.cpu()).context) == (mx.reference(), mx.cpu())
    assert mx.current_context() == context


def test_a_wrong_size_changes_nothing_and_points_to_forward():
    array = mx.nd.zeros((4, 3))
    with pytest.raises(mx.MXNetError, match=r"\(2, 3\) into one of shape \(4, 3\).*forward"):
        array[:] = np.ones((2, 3))
    with pytest.raises(mx.MXNetError, match=r"\(1, 3\) into one of shape \(4, 3\).*forward"):
        mx.nd.ones((1, 3)).copyto(array)
    assert not array.asnumpy().any()


def test_seeds_repeat():
    def draws(seed):
        mx.random.seed(seed)
        return mx.random.uniform(2, 3, 5).asnumpy().tolist()

    assert draws(1) == draws(1) != draws(2)
    assert all(2 <= draw <= 3 for draw in draws(1))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: a.copyto(np.empty(2))])
def test_copies_share_nothing(duplicate):
    array = mx.nd.ones(2)
    kept = duplicate(array)
    array[:] = 0
    assert_close(kept, [1, 1])


def test_foreign_byte_order_is_converted():
    assert_close((mx.sym.Variable("x") * 2).eval(x=mx.nd.array([1, 2], dtype=">f4"))[0], [2, 4])


def test_mixed_types_are_refused():
    with pytest.raises(mx.MXNetError, match="float32 with float64"):
        mx.nd.ones(2) + mx.nd.ones(2, dtype="float64")


def test_assignment_between_overlapping_slices():
    array = mx.nd.array(np.arange(6).reshape(3, 2))
    array[1:] = array[:-1]
    array[:, ::-1] = array
    assert_close(array, [[1, 0], [1, 0], [3, 2]])


def test_indexing_by_arrays():
    array = mx.nd.array([5, 6, 7])
    array[mx.nd.array([2, 0])] = [1, 2]
    assert_close(array[[0, 0, 2]], [2, 2, 1])
    with pytest.raises(IndexError):
        array[[3]]


def test_dlpack_shares_memory_on_the_host():
    source = np.ones(3)
    array = mx.nd.from_dlpack(source)
    array[0], np.from_dlpack(array)[1] = 5, 6
    assert (array.context, array.dtype, source.tolist()) == (mx.cpu(), np.float64, [5, 6, 1])
    with pytest.raises(mx.MXNetError, match="contiguous"):
        mx.nd.from_dlpack(source[::2])


@pytest.mark.parametrize("draw", [mx.random.uniform, mx.random.normal])
def test_a_draw_with_no_shape_is_one_number(draw):
    assert draw(shape=None).shape == (1,)
