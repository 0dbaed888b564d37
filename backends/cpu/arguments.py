"""The run-time arguments of kernels, and their layout in memory.

A record is a named tuple of fields, each of which becomes one 64-bit word. The same class
describes it on both sides: Python fills it with `Field`s, and a kernel loads it as `Value`s.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.builder import WORD_BYTES, Kernel
from backends.cpu.jit import address_of
from backends.cpu.target import Target
from backends.devices import Memory
from backends.sizes import Size, Sizes, SymbolicSize, evaluate
from backends.views import View

# These stand for the scratch of the task at hand, and for its part of the packs.
SCRATCH, PACK = "scratch", "pack"


@dataclass(frozen=True)
class Address:
    buffer: str
    offset_bytes: Size

    @staticmethod
    def of(view: View) -> Address:
        return Address(view.buffer, view.offset * view.item_bytes)

    def __add__(self, offset_bytes: int) -> Address:
        return Address(self.buffer, self.offset_bytes + offset_bytes)


@dataclass(frozen=True)
class Placed:
    """A record that an image already holds."""

    offset_bytes: int


class Seed(Enum):
    """The field that holds the seed of the run."""

    FIELD = 0


# A tuple becomes the address of its words, a list that of its records laid end to end, an array
# that of its bytes, and a kernel its entry point.
Field = Size | float | Address | Placed | Seed | Kernel | tuple[Any, ...] | list[Any] | NDArray[Any]


class Launch(NamedTuple):
    kernel: Kernel
    record: tuple[Field, ...]
    threads: int


Bases = Mapping[str, Address]  # of SCRATCH and PACK
Stage = list[Launch]  # launches that need no barrier between them


class ArgumentTable:
    """The records of one routine as words in memory, with the varying ones kept up to date."""

    def __init__(self, target: Target, buffers: Mapping[str, Memory]) -> None:
        self._target, self._buffers = target, dict(buffers)
        self._addresses = {name: memory.ctypes.data for name, memory in buffers.items()}
        self._pending: list[int] = []
        self._relative: list[int] = []  # words that hold an offset into the image itself
        self._varying: dict[SymbolicSize, list[int]] = defaultdict(list)
        self._seeds: list[int] = []
        self._tables: dict[bytes, NDArray[np.uint8]] = {}
        self._sizes: Sizes | None = None
        self._words = np.empty(0, np.int64)

    def add(self, fields: Sequence[Field], bases: Bases) -> Placed:
        start = len(self._pending)
        self._pending += [0] * len(fields)
        for index, field in enumerate(fields, start):
            self._pending[index] = self._word(field, index, bases)
        return Placed(start * WORD_BYTES)

    def _word(self, field: Field, index: int, bases: Bases) -> int:
        match field:
            case int():
                return field
            case float():
                return int(struct.unpack("q", struct.pack("d", field))[0])
            case SymbolicSize():
                self._varying[field].append(index)
                return 0
            case Seed():
                self._seeds.append(index)
                return 0
            case Address(buffer, offset_bytes):
                if base := bases.get(buffer):
                    buffer, offset_bytes = base.buffer, base.offset_bytes + offset_bytes
                return self._word(offset_bytes + self._addresses[buffer], index, bases)
            case Kernel():
                return address_of(field, self._target)
            case np.ndarray():
                content = field.tobytes()
                return self._tables.setdefault(
                    content, np.frombuffer(content, np.uint8)
                ).ctypes.data
            case Placed(offset_bytes):
                self._relative.append(index)
                return offset_bytes
            case tuple():
                return self._word(self.add(field, bases), index, bases)
            case list():
                return self._word(tuple(word for record in field for word in record), index, bases)

    def seal(self) -> int:
        """Ends the layout, and returns the address of word 0."""
        self._words = np.array(self._pending, np.int64)
        self._words[self._relative] += self._words.ctypes.data
        self._pending, self._relative = [], []
        return self._words.ctypes.data

    def update(self, sizes: Sizes, seed: int) -> None:
        if sizes != self._sizes:
            self._sizes = None  # in case of an interrupt
            for size, indices in self._varying.items():
                self._words[indices] = evaluate(size, sizes)
            self._sizes = dict(sizes)
        self._words.view(np.uint64)[self._seeds] = seed
