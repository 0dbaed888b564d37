"""The argument table, which holds all the records of a routine, and how it gets its addresses.

It is treated as an object file is. `Assembler` lays the records out as 64-bit words. A word that
points somewhere holds only an offset, and has a relocation that says what base to add. Linking
copies the words and adds the bases, so one table serves any number of routines.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import Address, Bases, Field, Placed
from backends.cpu.builder import WORD_BYTES, Kernel
from backends.cpu.jit import address_of
from backends.cpu.target import Target
from backends.devices import Memory
from backends.forking import cached_property
from backends.noise import Seed
from backends.sizes import Sizes, SymbolicSize, evaluate

S = TypeVar("S", bound=Hashable)

Words = NDArray[np.int64]


def _read_only(numbers: Sequence[int] | Words) -> Words:
    words = np.asarray(numbers, np.int64)
    words.flags.writeable = False
    return words


class _Relocations(Generic[S]):
    """The words at `indices` each need the value of one of `symbols` added to them."""

    def __init__(self, uses: Mapping[S, Sequence[int]]) -> None:
        self.symbols = tuple(uses)
        self.indices = _read_only(np.fromiter(chain(*uses.values()), np.int64))
        self._counts = _read_only([len(indices) for indices in uses.values()])

    def addends(self, value_of: Callable[[S], int]) -> Words:
        values = np.array([value_of(symbol) for symbol in self.symbols], np.int64)
        return values.repeat(self._counts)


@dataclass(frozen=True, eq=False)
class ArgumentTable:
    target: Target
    words: Words
    kernels: _Relocations[Kernel]
    constants: _Relocations[bytes]  # such as tables of offsets, which routines share
    buffers: _Relocations[str]
    sizes: _Relocations[SymbolicSize]  # these change from run to run, like the seed
    internal: Words  # the indices of words that point into the table itself
    seeds: Words

    @cached_property
    def shared_addresses(self) -> tuple[Words, Words]:
        """The words that all routines fill in alike, and with what. It loads the kernels."""
        kernels = self.kernels.addends(lambda x: address_of(x, self.target))
        constants = self.constants.addends(lambda x: np.frombuffer(x, np.uint8).ctypes.data)
        indices = np.concatenate([self.kernels.indices, self.constants.indices])
        return indices, np.concatenate([kernels, constants])


class Assembler:
    def __init__(self) -> None:
        # A tiled step has millions of words, and a list would make an object of each.
        integers = partial(array, "q")
        self._words, self._internal, self._seeds = integers(), integers(), integers()
        self._kernels: dict[Kernel, array[int]] = defaultdict(integers)
        self._constants: dict[bytes, array[int]] = defaultdict(integers)
        self._buffers: dict[str, array[int]] = defaultdict(integers)
        self._sizes: dict[SymbolicSize, array[int]] = defaultdict(integers)

    def add(self, record: Sequence[Field], bases: Bases) -> Placed:
        start = len(self._words)
        self._words.extend([0] * len(record))
        for index, field in enumerate(record, start):
            self._words[index] = self._word(field, index, bases)
        return Placed(start * WORD_BYTES)

    def _word(self, field: Field, index: int, bases: Bases) -> int:
        """What the word at `index` holds before its relocations, which this notes."""
        match field:
            case int():
                return field
            case float():
                return int(struct.unpack("q", struct.pack("d", field))[0])
            case Address(buffer, offset_bytes):
                if base := bases.get(buffer):
                    buffer, offset_bytes = base.buffer, base.offset_bytes + offset_bytes
                self._buffers[buffer].append(index)
                return self._word(offset_bytes, index, bases)
            case Placed(offset_bytes):
                self._internal.append(index)
                return offset_bytes
            case tuple():
                return self._word(self.add(field, bases), index, bases)
            case list():
                return self._word(tuple(word for record in field for word in record), index, bases)
            case SymbolicSize():
                self._sizes[field].append(index)
            case Seed():
                self._seeds.append(index)
            case Kernel():
                self._kernels[field].append(index)
            case np.ndarray():
                self._constants[field.tobytes()].append(index)
            case _:
                raise TypeError(f"a record cannot hold {field!r}")
        return 0

    def finish(self, target: Target) -> ArgumentTable:
        return ArgumentTable(
            target,
            _read_only(self._words),
            _Relocations(self._kernels),
            _Relocations(self._constants),
            _Relocations(self._buffers),
            _Relocations(self._sizes),
            _read_only(self._internal),
            _read_only(self._seeds),
        )


class LinkedTable:
    """One routine's copy of a table. It keeps alive all that its words point to."""

    def __init__(self, table: ArgumentTable, buffers: Mapping[str, Memory]) -> None:
        self._table, self._buffers = table, dict(buffers)
        self.words = words = table.words.copy()
        self.address = words.ctypes.data
        indices, addresses = table.shared_addresses
        words[indices] = addresses
        words[table.internal] += self.address
        words[table.buffers.indices] += table.buffers.addends(lambda x: buffers[x].ctypes.data)
        self._before_sizes = words[table.sizes.indices]  # 0, or the address of a buffer
        self._sizes: Sizes | None = None

    def update(self, sizes: Sizes, seed: int) -> None:
        table = self._table
        if sizes != self._sizes:
            self._sizes = None  # in case of an interrupt
            values = table.sizes.addends(lambda size: evaluate(size, sizes))
            self.words[table.sizes.indices] = self._before_sizes + values
            self._sizes = dict(sizes)
        self.words.view(np.uint64)[table.seeds] = seed
