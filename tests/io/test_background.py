"""The threads of iterators that load ahead: what becomes of them after a drop, or a fork."""

import multiprocessing
import os
import threading
import time
import weakref

import numpy as np
import pytest

from graphc import MXNetError, io
from graphc.io import _background

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


class Slow(io.CSVIter):
    def _load(self, visits):
        time.sleep(0.05)
        return super()._load(visits)


@pytest.fixture(params=[lambda iterator: iterator, io.PrefetchingIter], ids=["file", "prefetched"])
def counting(request, tmp_path):
    (tmp_path / "data.csv").write_text("0\n1\n2\n3\n")
    settings = {"data_csv": tmp_path / "data.csv", "data_shape": (1,), "batch_size": 1}
    return lambda: request.param(Slow(**settings))


def numbers(iterator):
    return [batch.data[0].asscalar() for batch in iterator]


def run_in_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_dropped_iterator_is_freed_and_leaves_no_thread(counting):
    others, iterator = set(threading.enumerate()), counting()
    iterator.next()
    dropped = weakref.ref(iterator)
    del iterator
    deadline = time.monotonic() + 30
    while set(threading.enumerate()) - others:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert dropped() is None


def test_both_sides_of_a_fork_get_the_rest_of_the_epoch(counting):
    iterator = counting()
    iterator.next()

    def check():
        assert numbers(iterator) == [1, 2, 3]

    run_in_child(check)
    check()


def test_a_batch_that_a_fork_cannot_wait_for_fails_in_the_child_until_a_reset(monkeypatch):
    monkeypatch.setattr(_background, "_FORK_PATIENCE_S", 0.01)
    parent, gate = os.getpid(), threading.Event()

    class Gated(io.NDArrayIter):
        def next(self):
            if os.getpid() == parent:
                gate.wait()
            return super().next()

    iterator = io.PrefetchingIter(Gated(np.arange(2)))

    def check():
        with pytest.raises(MXNetError, match="forked while this batch was loading"):
            iterator.next()
        iterator.reset()
        assert numbers(iterator) == [0, 1]

    try:
        run_in_child(check)
    finally:
        gate.set()
