"""Loads and stores of the first few lanes of a vector, as at the end of a row.

Without AVX-512, LLVM gives each 16-bit lane of a masked access a branch of its own. An even number
of them moves as 32-bit words instead, which AVX2 can mask.
"""

from llvmlite import ir

from backends.cpu.builder import Builder
from backends.cpu.values import INT16, INT32, Int, Mask, Pointer, Value


def load(code: Builder, pointer: Pointer[Value], mask: Mask | None) -> Value:
    if mask is None or not _lacks_mask(code, pointer):
        return pointer.load(code.lanes, mask)
    words, is_even = _by_word(code, mask)
    vector = code.variable(code.vector(0).to(INT16))
    with code.when(is_even):
        pairs = pointer.of(INT32).load(code.lanes // 2, words)
        vector.value = Int(code.raw, code.raw.bitcast(pairs.raw, INT16.vector(code.lanes)))
    with code.when(~is_even):
        vector.value = pointer.of(INT16).load(code.lanes, mask)
    return vector.value


def store(code: Builder, pointer: Pointer[Value], vector: Value, mask: Mask | None) -> None:
    if mask is None or not _lacks_mask(code, pointer):
        pointer.store(vector, mask)
        return
    words, is_even = _by_word(code, mask)
    with code.when(is_even):
        pairs = Int(code.raw, code.raw.bitcast(vector.raw, INT32.vector(code.lanes // 2)))
        pointer.of(INT32).store(pairs, words)
    with code.when(~is_even):
        pointer.store(vector, mask)


def _lacks_mask(code: Builder, pointer: Pointer[Value]) -> bool:
    return pointer.element is INT16 and code.dtype == "float32" and code.target.vector_bytes == 32


def _by_word(code: Builder, mask: Mask) -> tuple[Mask, Mask]:
    """A mask with a lane for each word, and whether it covers the same elements."""
    first, second = (mask.shuffled(mask, list(range(n, code.lanes, 2))) for n in range(2))
    bits = (code.raw.bitcast(x.raw, ir.IntType(code.lanes // 2)) for x in (first, second))
    return second, Mask(code.raw, code.raw.icmp_unsigned("==", *bits))
