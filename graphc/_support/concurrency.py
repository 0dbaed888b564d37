"""Locks and caches that survive a fork.

Locks are kept beside their owners, so that those can still be pickled.
"""

from collections.abc import Callable
from functools import wraps
from threading import RLock
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from backends.forking import at_fork, cached_property, fork_lock

__all__ = ["at_fork", "cached_property", "fork_lock", "lock_of", "locking"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_locks: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()
# A forked child lacks the threads that held them. To it, their steps were interrupted.
at_fork(after_in_child=_locks.clear)


def lock_of(owner: object) -> RLock:
    return _locks.setdefault(owner, RLock())


def locking(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs a method under its object's lock. This adds a frame, which `stacklevel` must count."""

    @wraps(method)
    def locked(*ordered: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with lock_of(ordered[0]):
            return method(*ordered, **keywords)

    return locked
