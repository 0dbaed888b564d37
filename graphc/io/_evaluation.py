"""Tells iterators that they are being read to score or to predict.

A training epoch may begin where the last one left off. An evaluation has to see every example
once, from the first. It says so through the context and not by an argument of `reset`, because
users' own iterators often wrap the built-in ones and pass on a bare `reset()`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_evaluating = ContextVar("is_evaluating", default=False)


def is_evaluating() -> bool:
    return _is_evaluating.get()


@contextmanager
def evaluating() -> Iterator[None]:
    token = _is_evaluating.set(True)
    try:
        yield
    finally:
        _is_evaluating.reset(token)
