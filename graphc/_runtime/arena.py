"""The working memory of executables, which those that never run at once can share."""

import sys
from threading import RLock
from weakref import WeakKeyDictionary

from backends.backend import Code, Routine
from backends.devices import Device
from graphc._support.concurrency import lock_of


class Arena:
    """Hold `lock` to use it. It shrinks only when it is cleared.

    Beside it lie the packed weights, of whichever executor last needed them.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory = self.packs = device.allocate(0)
        self.stamp: object = None  # the forward pass whose saved values it holds
        self.pack_stamp: object = None  # says what the packs were made from
        # Routines hold addresses in the memory, so they are kept here, by their owner.
        self.routines: WeakKeyDictionary[object, dict[Code, Routine]] = WeakKeyDictionary()

    @property
    def lock(self) -> RLock:
        return lock_of(self)

    def reserve(self, size_bytes: int, pack_bytes: int, limit_bytes: int = sys.maxsize) -> None:
        """Keeps what it has beyond these sizes, if that fits in `limit_bytes`.

        If the device runs out, it is left empty, and the next run reserves what it needs.
        """
        held = len(self.memory), len(self.packs)
        wanted = max(size_bytes, held[0]), max(pack_bytes, held[1])
        if sum(wanted) > limit_bytes:  # an executor that shares it had more
            wanted = size_bytes, pack_bytes
        if wanted != held:
            self.clear()  # first, so that the device never has to hold both
            self.memory, self.packs = map(self.device.allocate, wanted)

    def clear(self) -> None:
        self.routines.clear()
        self.stamp = self.pack_stamp = None
        self.memory = self.packs = self.device.allocate(0)
        self.device.release_unused()
