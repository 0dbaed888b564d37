"""The memory of one compiled model on one device, over all its graphs and their calls.

A call keeps its arena from its forward pass to its backward pass. Where the budget has no room for
another arena, a later call takes over an earlier one's, and that has to replay its forward pass.
"""

import sys
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch.utils.weak import WeakIdKeyDictionary

from graphc.torch import _devices
from graphc.torch._trace import Value


class Holder(Protocol):
    """A call whose backward pass is yet to come."""

    weights: dict[Value, torch.Tensor]

    def held_bytes(self) -> Mapping[int, int]:
        """Its tensors besides the weights, by address."""


@dataclass(eq=False)
class Arena:
    memory: torch.Tensor
    saved_by: weakref.ref[Holder] | None = None
    is_reserved: bool = False  # for that call, unless the budget needs it

    @property
    def size_bytes(self) -> int:
        return len(self.memory)

    @property
    def is_idle(self) -> bool:
        return not (self.is_reserved and self.saved_by and self.saved_by())

    def holds(self, call: Holder) -> bool:
        return self.saved_by is not None and self.saved_by() is call


class ModelMemory:
    """Hold its lock to use it."""

    def __init__(self, device: torch.device) -> None:
        self.queue = _devices.Queue(device)
        self.gradients = _devices.Recycler(device)
        self.pending = weakref.WeakSet[Holder]()
        self._device = device
        self._arenas: list[Arena] = []  # the least recently used first
        self._weights = WeakIdKeyDictionary()  # with the number of gradients that each has at once

    def note_weight(self, weight: torch.Tensor, gradient_count: int) -> None:
        known = self._weights.get(weight)
        if known is None:
            weakref.finalize(weight, self.release_idle).atexit = False
        if known is None or known < gradient_count:
            self._weights[weight] = gradient_count

    def release_idle(self) -> None:
        """Compiled code outlives its model, and must not keep that model's arenas."""
        self._arenas = [arena for arena in self._arenas if not arena.is_idle]
        self.gradients.clear()

    def bytes_outside_arenas(self, call: Holder) -> int:
        """The weights, their gradients, and what this call and the pending ones hold."""
        weights = self._weights.items()
        total = sum(x.nbytes * (1 + count * x.requires_grad) for x, count in weights)
        held: dict[int, int] = {}
        for holder in (*self.pending, call):
            for address, size_bytes in holder.held_bytes().items():
                held[address] = max(held.get(address, 0), size_bytes)
        return int(total) + sum(held.values())

    def has_saved(self, call: Holder, spare_bytes: int | None) -> bool:
        """Whether an arena still has the call's saved values, and the budget has room for it."""
        sizes = (x.size_bytes for x in self._arenas if x.holds(call))
        return any(spare_bytes is None or size <= spare_bytes for size in sizes)

    def acquire(self, call: Holder, size_bytes: int, spare_bytes: int | None) -> Arena:
        """An arena of this size or more, with all arenas within `spare_bytes` if it alone is.

        With None to spare there is only one arena, whose size the largest need sets. It is the
        call's own if that will do, but it counts as overwritten from now on.
        """
        most_bytes = sys.maxsize if spare_bytes is None else max(spare_bytes, size_bytes)
        fitting = [x for x in self._arenas if size_bytes <= x.size_bytes <= most_bytes]
        chosen = self._reusable(call, fitting, size_bytes, spare_bytes or 0)
        self._forget(call)
        self._make_room(chosen, size_bytes, spare_bytes or 0)
        chosen = chosen or Arena(_devices.allocate(size_bytes, self._device))
        chosen.saved_by = None
        self._arenas.append(chosen)
        return chosen

    def _reusable(
        self, call: Holder, fitting: list[Arena], size_bytes: int, spare_bytes: int
    ) -> Arena | None:
        free = [x for x in fitting if x.holds(call)] or [x for x in fitting if x.is_idle]
        if free:
            return min(free, key=lambda arena: arena.size_bytes)
        reserved_bytes = sum(x.size_bytes for x in self._arenas if not x.is_idle)
        return fitting[0] if fitting and reserved_bytes + size_bytes > spare_bytes else None

    def _make_room(self, chosen: Arena | None, size_bytes: int, spare_bytes: int) -> None:
        """Leaves only other arenas, and frees idle ones before the oldest."""
        others = sorted((x for x in self._arenas if x is not chosen), key=lambda x: not x.is_idle)
        if chosen is None and others and others[0].is_idle:
            del others[0]  # the new one replaces it, or growing inputs would leave a trail
        own_bytes = chosen.size_bytes if chosen else size_bytes
        while others and own_bytes + sum(x.size_bytes for x in others) > spare_bytes:
            del others[0]
        self._arenas = others

    def keep(self, call: Holder, arena: Arena, *, is_reserved: bool) -> None:
        arena.saved_by, arena.is_reserved = weakref.ref(call), is_reserved
        self.pending.add(call)

    def _forget(self, call: Holder) -> None:
        for arena in self._arenas:
            if arena.holds(call):
                arena.saved_by = None
