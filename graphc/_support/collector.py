"""Keeps Python's garbage collector out of the compiler's way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

from graphc._support.concurrency import at_fork

_pausing_threads: set[int] = set()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Passes make many objects that last. The collector would scan them over and over."""
    if not gc.isenabled():  # perhaps by another thread's pause, which may end at any moment
        yield
        return
    try:
        _pausing_threads.add(get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing_threads.discard(get_ident())


def _resume_in_child() -> None:
    """A forked child has only the thread that forked, so no other would end its pause."""
    if _pausing_threads - {get_ident()}:
        gc.enable()
    _pausing_threads.intersection_update({get_ident()})


at_fork(after_in_child=_resume_in_child)
