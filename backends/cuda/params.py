"""A kernel's only argument, Params: a C++ struct that is declared and packed from one description.

Sizes, strides and addresses are values in the struct and no part of its declaration, so layers of
the same form share a kernel.
"""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from backends.dtypes import item_bytes
from backends.noise import Seed
from backends.sizes import SymbolicSize, capacities, capacity
from backends.views import View

WORD_BYTES = 8
# Half, BFloat16 and Bool are structs of kernels/conversions.cuh.
CPP_TYPES = {
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int32": "int",
    "int64": "long long",
    "bool": "Bool",
}


@dataclass(frozen=True)
class Constant:
    """A number that the kernel is compiled for."""

    value: int


@dataclass(frozen=True)
class Divisor:
    """An integer with its reciprocal, so that a kernel divides by multiplying."""

    value: int


@dataclass(frozen=True)
class Address:
    """Where a view starts, leaving out an offset that varies. A kernel touches only such views."""

    view: View
    is_written: bool = False

    @property
    def offset_bytes(self) -> int:
        offset = self.view.offset
        return offset * self.view.item_bytes if isinstance(offset, int) else 0


@dataclass(frozen=True)
class Table:
    """An array of constants, which linking copies to the device. A kernel gets its address."""

    content: bytes
    dtype: str

    @staticmethod
    def of(numbers: ArrayLike, dtype: str) -> Table:
        return Table(np.asarray(numbers, dtype).tobytes(), dtype)


class Relocation(NamedTuple):
    """A word of a packed struct that linking sets to the address of `target`."""

    position_bytes: int
    target: Address | Table | SymbolicSize | Seed


@dataclass(frozen=True)
class Struct:
    """A member that is a struct has a type of its own, named as the member but in CamelCase.

    A tuple of structs is an array, so they must all have the same declaration.
    """

    members: Mapping[str, Member]
    methods: str = ""

    def leaves(self) -> Iterator[Leaf]:
        for member in self.members.values():
            if isinstance(member, Struct):
                yield from member.leaves()
            elif isinstance(member, tuple):
                yield from (leaf for element in member for leaf in element.leaves())
            elif not isinstance(member, Constant):
                yield member

    def declaration(self, name: str) -> str:
        lines = [_declaration(*item) for item in self.members.items()]
        body = "\n".join([*lines, self.methods]).rstrip()
        return f"struct {name} {{\n{textwrap.indent(body, '  ')}\n}}"

    @property
    def size_bytes(self) -> int:
        return sum(WORD_BYTES * (1 + isinstance(leaf, Divisor)) for leaf in self.leaves())

    @property
    def largest_number(self) -> int:
        """The largest size or stride in it, or distance between two elements of a view."""
        return max(map(_magnitude, self.leaves()))

    def pack(self, dtype: str) -> tuple[bytes, tuple[Relocation, ...]]:
        """The struct's bytes, with zeros in place of addresses."""
        packed, relocations = bytearray(), []
        for leaf in self.leaves():
            if isinstance(leaf, Address | Table | SymbolicSize | Seed):
                relocations.append(Relocation(len(packed), leaf))
            packed += _pack(leaf, dtype)
        return bytes(packed), tuple(relocations)


Leaf = int | SymbolicSize | float | Divisor | Address | Table | Seed
Member = Leaf | Constant | Struct | tuple[Struct, ...]


def _declaration(name: str, member: Member) -> str:
    match member:
        case Constant(value):
            return f"static constexpr int {name} = {value:d};"
        case Struct():
            return f"{member.declaration(name.title().replace('_', ''))} {name};"
        case tuple():
            (element,) = {_declaration(name, element) for element in member}
            return f"{element.removesuffix(';')}[{len(member)}];"
        case Address(view, is_written):
            return f"{'' if is_written else 'const '}{CPP_TYPES[view.dtype]}* {name};"
        case Table(dtype=dtype):
            return f"const {CPP_TYPES[dtype]}* {name};"
        case Seed():
            return f"const unsigned* {name};"
        case int():
            return f"Integer {name};"
        case float():
            return f"Scalar {name};"
        case SymbolicSize() | Divisor():
            return f"{type(member).__name__} {name};"


def _magnitude(leaf: Leaf) -> int:
    match leaf:
        case Address(view):
            axes = zip(capacities(view.shape), view.strides, strict=True)
            return sum((size - 1) * abs(stride) for size, stride in axes)
        case Table(content, dtype):
            return len(content) // item_bytes(dtype)
        case Divisor(value):
            return value
        case int() | SymbolicSize():
            return abs(capacity(leaf))
        case float() | Seed():
            return 0


def _pack(leaf: Leaf, dtype: str) -> bytes:
    match leaf:
        case int():
            return struct.pack("q", leaf)
        case float():
            with np.errstate(over="ignore"):
                return np.array(leaf, dtype).tobytes().ljust(WORD_BYTES, b"\0")
        case Divisor(value):
            # Rounded up, the reciprocal errs by less than 1 / value on any dividend below 2 ** 31.
            shift = 31 + (value - 1).bit_length()
            return struct.pack("qII", value, -(-(1 << shift) // value), shift)
        case Address() | Table() | SymbolicSize() | Seed():
            return bytes(WORD_BYTES)
