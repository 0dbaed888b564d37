"""Keeps a forked child from waiting for a lock that another thread of its parent held."""

import os
from collections.abc import Callable
from threading import RLock
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


def at_fork(**hooks: Callable[[], object]) -> None:
    """Takes the arguments of `os.register_at_fork`, which Windows lacks, as it lacks fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# A fork waits for it. Hold it around work that takes others' locks, such as LLVM's or an import's.
fork_lock = RLock()
at_fork(
    before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release
)


class cached_property(Generic[T]):  # noqa: N801 - it stands in for functools'
    """As from Python 3.12 on. In 3.11 that one holds a lock, which all instances share."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> T | Self:
        if instance is None:
            return self
        value: T = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return value
