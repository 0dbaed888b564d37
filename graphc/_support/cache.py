"""A cache that is bounded by the size of its values, where `functools` can only count them."""

from collections.abc import Callable
from typing import Generic, TypeVar

from graphc._support.concurrency import lock_of

T = TypeVar("T")


class LruCache(Generic[T]):
    def __init__(self, capacity: int, size_of: Callable[[T], int]) -> None:
        self._capacity, self._size_of = capacity, size_of
        self._values: dict[object, T] = {}  # the least recently used first

    def get(self, key: object, make: Callable[[], T]) -> T:
        """`make` runs outside the lock, so that other threads' hits need not wait for it."""
        with lock_of(self):
            if key in self._values:
                value = self._values[key] = self._values.pop(key)
                return value
        value = make()
        with lock_of(self):
            if self._size_of(value) <= self._capacity:
                self._values[key] = value
            while sum(map(self._size_of, self._values.values())) > self._capacity:
                del self._values[next(iter(self._values))]
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def discard(self, key: object) -> None:
        with lock_of(self):
            self._values.pop(key, None)
