"""bfloat16 in vectors: rounding, and AVX512-BF16's dot product.

A bfloat16 is held as its 16 bits. A pair is two of them in a 32-bit word, which is held as a float.
The dot product multiplies pairs, two terms of a sum at a time, and adds to a float32. It and the
processor's rounding flush subnormal numbers to zero.
"""

from llvmlite import ir

from backends.cpu.builder import Builder
from backends.cpu.values import FLOAT, INT16, INT32, Float, Int, IrValue, call_external

ITEM_BYTES = 2


class _BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM's `bfloat`, which the intrinsics take and llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloatType()


def widened(bits: Int) -> Float:
    return (bits.zero_extended(INT32) << 16).reinterpret(FLOAT)


def narrowed(code: Builder, value: Float) -> Int:
    if not _has_instructions(code, value):
        return (_with_rounded_upper_half(value) >> 16).to(INT16)
    result = _call(code, "cvtneps2bf16", ir.VectorType(_BFLOAT, code.lanes), value.raw)
    return Int(code.raw, code.raw.bitcast(result, INT16.vector(code.lanes)))


def rounded(code: Builder, value: Float) -> Float:
    if _has_instructions(code, value):
        return widened(narrowed(code, value))
    return (_with_rounded_upper_half(value) & -(1 << 16)).reinterpret(FLOAT)


def paired(first: Int, second: Int) -> Float:
    lanes = first.raw.type.count
    halves = first.shuffled(second, [n // 2 + n % 2 * lanes for n in range(2 * lanes)])
    return Float(first.builder, first.builder.bitcast(halves.raw, FLOAT.vector(lanes)))


def interleave(code: Builder, first: Int, second: Int, pairs: Int, count: Int) -> None:
    """Pairs the elements of two arrays, given by address, in whole vectors."""
    with code.loop(0, count, code.lanes) as index:
        halves = ((code.pointer(x, INT16) + index).load(code.lanes) for x in (first, second))
        (code.pointer(pairs) + index).store(paired(*halves))


def clear(code: Builder, address: Int, count: Int) -> None:
    """Zeroes an array, in whole vectors."""
    with code.loop(0, count, code.lanes) as index:
        (code.pointer(address, INT16) + index).store(code.vector(0).to(INT16))


def dot_add(code: Builder, left: Float, right: Float, addend: Float) -> Float:
    """In each lane, the addend plus the dot product of two pairs."""
    halves = ir.VectorType(_BFLOAT, 2 * code.lanes)
    factors = (code.raw.bitcast(x.splat(code.lanes).raw, halves) for x in (left, right))
    return Float(code.raw, _call(code, "dpbf16ps", addend.raw.type, addend.raw, *factors))


def _has_instructions(code: Builder, value: Float) -> bool:
    return code.target.has_bfloat16 and value.lanes == code.target.lanes("float32")


def _call(code: Builder, name: str, result: ir.Type, *arguments: IrValue) -> IrValue:
    return call_external(code.raw, f"llvm.x86.avx512bf16.{name}.512", result, arguments)


def _with_rounded_upper_half(value: Float) -> Int:
    """As in `backends.dtypes`, but a NaN gets all bits set, which takes one operation fewer."""
    bits = value.reinterpret(INT32)
    return (bits + 0x7FFF + ((bits >> 16) & 1)) | -value.is_nan().to(INT32)
