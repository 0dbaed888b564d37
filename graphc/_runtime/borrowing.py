"""Runs executables on memory that another library owns, and gives anew for each call."""

from collections.abc import Iterable
from functools import lru_cache

from backends.backend import ARENA, PACKS, Routine
from backends.devices import Device
from graphc._compiler.executable import Executable
from graphc._ir.primitives.boundary import PLACED_GRADIENTS, ArrayKey
from graphc._ir.program import Phase
from graphc._support.cache import LruCache

# Allocators soon repeat their addresses, and on a GPU linking has to record a CUDA graph.
_MAX_ROUTINES = 24
_MAX_ARRAYS = 8192


class BorrowingRunner:
    """It keeps no memory alive, and one thread may use it at a time."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._borrow = lru_cache(_MAX_ARRAYS)(device.borrow)  # most arrays stay where they were
        self._routines = LruCache[Routine](_MAX_ROUTINES, lambda _: 1)

    def run(
        self,
        executable: Executable,
        phase: Phase,
        arena_address: int,
        keys: Iterable[ArrayKey],
        addresses: tuple[int, ...],
        seed: int,
    ) -> None:
        """`keys` name the arrays that this phase uses, at least, in a fixed order."""
        code, borrow = executable.code(phase), self._borrow

        def link() -> Routine:
            assert not executable.pack_bytes, "no one would say when a weight has changed"
            placed = {PLACED_GRADIENTS: executable.placed_gradient_bytes}
            sizes = {**executable.signature.array_bytes, **placed}
            places = zip(keys, addresses, strict=True)
            arrays = {str(x): borrow(at, sizes[x]) for x, at in places if x in sizes}
            arena = borrow(arena_address, executable.arena_bytes)
            return code.link(arrays | {ARENA: arena, PACKS: arena[:0]}, self._device)

        self._routines.get((code, arena_address, addresses), link).run({}, seed)
