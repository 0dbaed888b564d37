"""The arena, which executors that were reshaped from one another share."""

import threading
from typing import Any
from weakref import WeakKeyDictionary

from backends.backend import Routine, allocate


class Arena:
    """Hold `lock` to use it. It only ever grows."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.memory = allocate(0)
        self.stamp: object = None  # the forward pass whose saved values it holds
        # Routines hold addresses in the memory, so they are kept here, by their owner.
        self.routines: WeakKeyDictionary[Any, dict[Any, Routine]] = WeakKeyDictionary()

    def reserve(self, size_bytes: int) -> None:
        if size_bytes > len(self.memory):
            self.memory, self.stamp = allocate(size_bytes), None
            self.routines.clear()
