"""Work on other threads.

A forked child has none of its parent's threads, and would wait for their results for ever. So a
fork lets them finish first, and in the child any that did not finish have failed.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from graphc._support.concurrency import at_fork
from graphc.base import MXNetError

T = TypeVar("T")

_FORK_PATIENCE_S = 5.0  # since a thread may be waiting for the very process that is to be forked

_unfinished: set[Future[Any]] = set()


def in_background(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Starts a thread. A pool would have to be shut down, and would hold up the exit."""
    future = Future[T]()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # even SystemExit, or the reader would wait for ever
            future.set_exception(error)

    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)
    threading.Thread(target=work, daemon=True).start()
    return future


def _wait_before_fork() -> None:
    if threading.current_thread() is not threading.main_thread():
        return  # the fork may be a part of the work, as when an iterator has a pool of processes
    deadline = time.monotonic() + _FORK_PATIENCE_S
    while _unfinished and (left_s := deadline - time.monotonic()) > 0:  # work can start more
        wait(_unfinished.copy(), left_s)


def _fail_in_child() -> None:
    for future in _unfinished.copy():
        if not future.done():
            future.set_exception(
                MXNetError("The process forked while this batch was loading. Reset the iterator.")
            )
    _unfinished.clear()


# It comes after the hooks that take locks, so it runs before them, and the work can still end.
at_fork(before=_wait_before_fork, after_in_child=_fail_in_child)
