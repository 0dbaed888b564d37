"""NDArrayIter and the iterators that wrap others. The expected batches are MXNet 1.9.1's."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import graphc as mx
from graphc import io


def epoch(iterator):
    batches = [(batch.data[0].asnumpy().tolist(), batch.pad) for batch in iterator]
    iterator.reset()
    return batches


def numbers(count, batch_size, **options):
    return io.NDArrayIter(np.arange(count), np.arange(count) + 10, batch_size, **options)


class Counting(io.DataIter):
    """As users write them: no call of the base's __init__, and plain tuples."""

    def __init__(self, work=lambda number: None):
        self.provide_data, self.provide_label = [("x", (1,))], None
        self.work, self.number = work, 0

    def reset(self):
        self.number = 0

    def iter_next(self):
        self.number += 1
        self.work(self.number)
        return self.number <= 3

    def getdata(self):
        return [mx.nd.array([self.number])]


def test_a_description_is_a_pair_with_more_attributes():
    description = pickle.loads(pickle.dumps(io.DataDesc("x", (2, 3), "int32", "TN")))
    assert description == ("x", (2, 3))
    assert repr(description) == "DataDesc[x,(2, 3),int32,TN]"
    assert [io.DataDesc.get_batch_axis(layout) for layout in (None, "TN", "C")] == [0, 1, -1]
    (listed,) = io.DataDesc.get_list([("x", (1,))], [("x", np.uint8)])
    assert (listed.dtype, listed.layout) == (np.uint8, "NCHW")


def test_a_batch_holds_lists():
    batch = io.DataBatch([mx.nd.ones((2, 3))])
    assert str(batch) == "DataBatch: data shapes: [(2, 3)] label shapes: None"
    with pytest.raises(TypeError, match="data must be a list of arrays, not NDArray"):
        io.DataBatch(mx.nd.ones(2))


EPOCHS = {
    "pad": [[([0, 1, 2], 0), ([3, 4, 0], 1)]] * 4,
    "discard": [[([0, 1, 2], 0)]] * 4,
    "roll_over": [
        [([0, 1, 2], 0)],
        [([3, 4, 0], 2), ([1, 2, 3], 0)],
        [([4, 0, 1], 1), ([2, 3, 4], 0)],
        [([0, 1, 2], 0)],
    ],
}


@pytest.mark.parametrize("handling", EPOCHS)
def test_the_last_batch(handling):
    iterator = numbers(5, 3, last_batch_handle=handling)
    assert [epoch(iterator) for _ in range(4)] == EPOCHS[handling]


def test_fewer_examples_than_a_batch():
    assert epoch(numbers(2, 7)) == [([0, 1, 0, 1, 0, 1, 0], 5)]
    rolling = numbers(2, 5, last_batch_handle="roll_over")
    assert [epoch(rolling) for _ in range(3)] == [[], [], [([0, 1, 0, 1, 0], 4)]]


def test_a_hard_reset_drops_what_would_roll_over():
    iterator = numbers(5, 3, last_batch_handle="roll_over")
    assert len(list(iterator)) == 1
    iterator.hard_reset()
    assert epoch(iterator) == [([0, 1, 2], 0)]


def test_numpys_seed_gives_mxnets_order():
    np.random.seed(3)
    iterator = numbers(6, 6, shuffle=True)
    assert iterator.idx.tolist() == [3, 5, 4, 1, 0, 2]
    assert [epoch(iterator)[0][0] for _ in range(3)] == [
        [3, 5, 4, 1, 0, 2],
        [4, 3, 2, 0, 5, 1],
        [0, 4, 5, 3, 2, 1],
    ]


def test_shuffled_examples_keep_their_labels_and_all_come_up():
    iterator, seen = numbers(5, 3, shuffle=True, last_batch_handle="roll_over"), []
    for _ in range(3):
        for batch in iterator:
            np.testing.assert_array_equal(batch.data[0] + 10, batch.label[0])
            seen += batch.data[0].asnumpy().tolist()
        iterator.reset()
    assert sorted(seen) == sorted([*range(5)] * 3)


def test_names_and_types():
    large = mx.nd.array([2**24 + 1] * 4, dtype="int32")
    labels = {"z": np.zeros(4), "a": large}
    iterator = io.NDArrayIter([np.ones((4, 3), "uint8"), np.ones(4)], labels, 2, shuffle=True)
    assert iterator.provide_data == [("_0_data", (2, 3)), ("_1_data", (2,))]
    assert iterator.provide_label == [("a", (2,)), ("z", (2,))]
    assert [item.dtype for item in iterator.provide_label] == [np.int32, np.float32]
    assert iterator.next().label[0].asnumpy().tolist() == [2**24 + 1] * 2
    assert isinstance(labels["z"], np.ndarray)
    assert io.NDArrayIter(large).next().label == []


def test_a_batch_is_a_copy_on_the_device_of_its_source(context):
    source = mx.nd.array([1, 2, 3], context)
    iterator = io.NDArrayIter(source, batch_size=2, last_batch_handle="roll_over")
    iterator.next().data[0][:] = 0
    assert epoch(iterator) == []
    (rolled,) = iterator.next().data
    assert (rolled.context, rolled.asnumpy().tolist()) == (context, [3, 1])


def test_the_layout_chooses_the_batch_axis():
    iterator = io.NDArrayIter(np.arange(6).reshape(2, 3), batch_size=2, layout="TN")
    assert epoch(iterator) == [([[0, 1], [3, 4]], 0), ([[2, 0], [5, 3]], 1)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": None}, ValueError, "at least one array"),
        ({"data": np.ones((0, 2))}, ValueError, r"data is \(0, 2\)"),
        ({"label": np.ones(5)}, ValueError, r"data is \(4,\), softmax_label is \(5,\)"),
        ({"data": "images.npy"}, TypeError, "must be an array"),
        ({"label": np.array(["cat"] * 4)}, TypeError, "softmax_label must be a dense array"),
        ({"batch_size": 0}, ValueError, "at least 1"),
        ({"last_batch_handle": "keep"}, ValueError, "not 'keep'"),
        ({"layout": "TN"}, ValueError, "no batch axis"),
    ],
)
def test_bad_arrays_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        io.NDArrayIter(**{"data": np.ones(4), **arguments})


@pytest.mark.parametrize(
    ("reset_internal", "second"), [(True, [1, 2, 3, 1]), (False, [2, 3, 1, 2])]
)
def test_a_resized_epoch_goes_round(reset_internal, second):
    iterator = io.ResizeIter(Counting(), 4, reset_internal)
    assert [[data[0] for data, _ in epoch(iterator)] for _ in range(2)] == [[1, 2, 3, 1], second]


def test_an_empty_iterator_cannot_be_resized():
    with pytest.raises(ValueError, match="has no batch"):
        io.ResizeIter(numbers(2, 3, last_batch_handle="discard"), 1).next()


def test_prefetching_joins_and_renames():
    iterator = io.PrefetchingIter(
        [numbers(3, 1), Counting()], [{"data": "a"}, {"x": "b"}], [{"softmax_label": "y"}, {}]
    )
    assert iterator.provide_data == [("a", (1,)), ("b", (1,))]
    assert (iterator.provide_label, iterator.batch_size) == ([("y", (1,))], 1)
    iterator.next()
    iterator.reset()
    values = [[array.asscalar() for array in batch.data + batch.label] for batch in iterator]
    assert values == [[0, 1, 10], [1, 2, 11], [2, 3, 12]]
    assert list(iterator) == []


def test_prefetching_runs_ahead():
    started = {number: threading.Event() for number in (1, 2)}
    io.PrefetchingIter(Counting(lambda number: started[number].set())).next()
    assert started[2].wait(30)


@pytest.mark.parametrize("error", [OSError, SystemExit])
def test_a_workers_error_comes_in_place_of_its_batch(error):
    def work(number):
        if number == 2:
            raise error("no second batch")

    iterator = io.PrefetchingIter(Counting(work))
    for _ in range(2):
        assert iterator.next().data[0].asscalar() == 1
        with pytest.raises(error, match="no second batch"):
            iterator.next()
        iterator.reset()


def test_joined_iterators_must_end_together():
    with pytest.raises(ValueError, match="differ in their number of examples"):
        list(io.PrefetchingIter([numbers(2, 1), numbers(3, 1)]))


def test_a_stuck_worker_does_not_hold_up_the_exit_and_image_libraries_stay_unloaded():
    program = """
import sys, threading
from graphc import io
class Stuck(io.DataIter):
    provide_data = [("x", (1,))]
    def next(self):
        threading.Event().wait()
iterator = io.PrefetchingIter(Stuck())
print("PIL" in sys.modules or "cv2" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, timeout=60, check=True
    )
    assert (done.stdout, done.stderr) == (b"False\n", b"")
