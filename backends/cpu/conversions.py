"""Conversions between element types, with the same bits as `backends.dtypes.convert`.

Each type has one entry in `_FORMATS`, which says how to decode its bits to a number that LLVM
computes with, and how to encode such a number. Scalars and vectors are treated alike.

float16 is converted by bit arithmetic. LLVM's own `half` would call compiler-rt on a
processor without F16C, and for float64 on most others, and the process may not hold that library.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from backends.cpu import bfloat16
from backends.cpu.builder import Builder
from backends.cpu.values import (
    DOUBLE,
    FLOAT,
    INT8,
    INT16,
    INT32,
    WORD,
    ElementType,
    Float,
    Int,
    Mask,
    Pointer,
    Value,
)


def pointer_to(code: Builder, address: Int, dtype: str) -> Pointer[Value]:
    """Its loads and stores move the elements' bits as they are."""
    return code.pointer(address, _FORMATS[dtype].element)


def convert(code: Builder, value: Value, source: str, destination: str) -> Value:
    if source == destination:
        return value
    target = _FORMATS[destination]
    return target.encode(code, _FORMATS[source].decode(value, target.element))


def load_vector(
    code: Builder, pointer: Pointer[Value], dtype: str, mask: Mask | None = None
) -> Float:
    """Adjacent elements of type `dtype`, in the kernel's type."""
    return convert(code, pointer.load(code.lanes, mask), dtype, code.dtype).to(code.element)


def load_integer(code: Builder, address: Int, dtype: str, index: Int | int) -> Int:
    """One element of the array at `address`, as an int64."""
    return convert(code, pointer_to(code, address, dtype)[index], dtype, "int64").to(WORD)


class _Format(Protocol):
    @property
    def element(self) -> ElementType[Value]:
        """The type in memory."""

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Int | Float:
        """Exactly the stored number, in the type `wanted` if that is as easy as any other."""

    def encode(self, code: Builder, number: Int | Float) -> Value: ...


@dataclass(frozen=True)
class _NativeFloat:
    element: ElementType[Float]

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Float:
        return stored.to(self.element)

    def encode(self, code: Builder, number: Int | Float) -> Float:
        return number.to(self.element)


@dataclass(frozen=True)
class _Integer:
    element: ElementType[Int]
    is_signed: bool = True

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Int:
        bits = stored.to(self.element)
        return bits if self.is_signed else bits.zero_extended(INT32)

    def encode(self, code: Builder, number: Int | Float) -> Int:
        if isinstance(number, Float):
            wide = WORD if self.element is WORD else INT32
            limit = 2 ** (wide.bits - 1)
            number = (number.intrinsic("fabs") < limit).choose(number.to(wide), -limit)
        return number.to(self.element)


class _Boolean:
    element = INT8

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Int:
        return (~stored.to(INT8).equals(0)).to(INT8)

    def encode(self, code: Builder, number: Int | Float) -> Int:
        return (~number.equals(0)).to(INT8)


class _Fields(NamedTuple):
    """The widths of an IEEE 754 binary format's fields, which follow its sign bit."""

    exponent_bits: int
    fraction_bits: int

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def infinity(self) -> int:
        return ((1 << self.exponent_bits) - 1) << self.fraction_bits

    @property
    def smallest_subnormal(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction_bits)


# For each native float, its fields and the integer type of the same width.
_NATIVE = {FLOAT: (_Fields(8, 23), INT32), DOUBLE: (_Fields(11, 52), WORD)}


@dataclass(frozen=True)
class _Float16:
    """A 16-bit float with these fields. A NaN keeps as much of its payload as fits."""

    fields: _Fields
    element = INT16

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Float:
        native = DOUBLE if wanted is DOUBLE else FLOAT
        own, (wide, integer) = self.fields, _NATIVE[native]
        bits = stored.to(INT16).zero_extended(integer)
        magnitude = bits & 0x7FFF
        aligned = magnitude << (wide.fraction_bits - own.fraction_bits)
        normal = aligned + ((wide.bias - own.bias) << wide.fraction_bits)
        subnormal = (magnitude.to(INT32).to(native) * own.smallest_subnormal).reinterpret(integer)
        finite = (magnitude < 2**own.fraction_bits).choose(subnormal, normal)
        result = (magnitude < own.infinity).choose(finite, aligned | wide.infinity)
        sign = (bits >> 15) << (integer.bits - 1)
        return (result | sign).reinterpret(native)

    def encode(self, code: Builder, number: Int | Float) -> Int:
        value = number if isinstance(number, Float) else number.to(DOUBLE)
        own, (wide, integer) = self.fields, _NATIVE[value.element]
        absolute, dropped = value.intrinsic("fabs"), wide.fraction_bits - own.fraction_bits
        magnitude = absolute.reinterpret(integer)

        # Adding just under half a unit, and 1 more to an odd number, rounds to nearest even. A
        # carry out of the fraction raises the exponent, as it should.
        rebiased = magnitude - ((wide.bias - own.bias) << wide.fraction_bits)
        rounded = rebiased + ((1 << (dropped - 1)) - 1) + ((magnitude >> dropped) & 1)
        normal = (rounded >> dropped).minimum(own.infinity)

        # The last bit of `shifter` is worth the smallest subnormal, so the addition rounds to that.
        shifter = value.constant(own.smallest_subnormal * 2**wide.fraction_bits)
        subnormal = (absolute + shifter).reinterpret(integer) - shifter.reinterpret(integer)

        payload = (magnitude >> dropped) & ((1 << own.fraction_bits) - 1)
        result = (absolute < 2.0 ** (1 - own.bias)).choose(subnormal, normal)
        result = value.is_nan().choose(payload.maximum(1) | own.infinity, result)
        sign = (value.reinterpret(integer) >> (integer.bits - 1)) << 15
        return (result | sign).to(INT16)


class _BFloat16:
    element = INT16

    def decode(self, stored: Value, wanted: ElementType[Value]) -> Float:
        return bfloat16.widened(stored.to(INT16))

    def encode(self, code: Builder, number: Int | Float) -> Int:
        return bfloat16.narrowed(code, number.to(FLOAT))


_FORMATS: dict[str, _Format] = {
    "float64": _NativeFloat(DOUBLE),
    "float32": _NativeFloat(FLOAT),
    "float16": _Float16(_Fields(exponent_bits=5, fraction_bits=10)),
    "bfloat16": _BFloat16(),
    "int64": _Integer(WORD),
    "int32": _Integer(INT32),
    "int8": _Integer(INT8),
    "uint8": _Integer(INT8, is_signed=False),
    "bool": _Boolean(),
}
