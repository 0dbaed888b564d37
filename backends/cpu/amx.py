"""Intel's Advanced Matrix Extensions: eight tile registers, and their product of bfloat16.

A register has up to 16 rows of up to 16 words, and its rows lie evenly spaced in memory. One
instruction adds A @ B to C, where C holds float32, and a word of A or B is a pair of bfloat16.
Kernels use the registers as a block of 2 x 2 of C, with two of A and two of B.

Their shapes are a thread's state, which other libraries change between calls. So a kernel always
asks the processor for them and sets what it needs, and `runner` releases them.
"""

from collections.abc import Sequence
from itertools import product

from llvmlite import ir

from backends.cpu.builder import WORD_BYTES, Builder
from backends.cpu.values import INT8, Int, IrValue, call_external

SIDE = 16  # the most rows that a register has, and the most words in a row
ROW_BYTES = 64
REGISTER_BYTES = SIDE * ROW_BYTES
BLOCK = 2  # registers along each side of the block of C

_A, _B = 4, 6  # the first register of each. Those of C come before them.
_CONFIGURATION_WORDS = 8
_PALETTE = 1


def configure(code: Builder, rows: Int, terms: Int) -> None:
    """Shapes the registers for `rows` of A and C, and for `terms` words in a row of A.

    Loading a configuration takes as long as 20 products, so it is compared with the present one.
    """
    widths = [ROW_BYTES] * _A + [terms * (ROW_BYTES // SIDE)] * BLOCK + [ROW_BYTES] * BLOCK
    heights = [rows] * _B + [terms] * BLOCK
    # The palette is byte 0. Widths in bytes are 16 bits each from byte 16, and rows 8 from byte 48.
    wanted = [code.word(_PALETTE), *[code.word(0)] * (_CONFIGURATION_WORDS - 1)]
    for first_byte, size_bytes, fields in (16, 2, widths), (48, 1, heights):
        for register, field in enumerate(fields):
            word, byte = divmod(first_byte + register * size_bytes, WORD_BYTES)
            wanted[word] |= code.word(field) << 8 * byte
    memory, difference = code.local_words(_CONFIGURATION_WORDS), code.word(0)
    _call(code, "sttilecfg", code.pointer(memory.address).raw)
    for index, field in enumerate(wanted):
        difference |= memory[index] ^ field
    with code.when(~difference.equals(0)):
        for index, field in enumerate(wanted):
            memory[index] = field
        _call(code, "ldtilecfg", code.pointer(memory.address).raw)


def release(code: Builder) -> None:
    """Otherwise each switch of threads would save 8 KiB, and the core could not sleep deeply."""
    _call(code, "tilerelease")


class Accumulators:
    """A block of C. In memory, each of its `height` rows of registers has an address of its own."""

    def __init__(self, code: Builder, height: int, width: int) -> None:
        self._code = code
        self._places = list(product(range(height), range(width)))

    def clear(self) -> None:
        for m, n in self._places:
            _call(self._code, "tilezero", INT8(m * BLOCK + n))

    def load(self, addresses: Sequence[Int], pitch_bytes: Int) -> None:
        for m, n in self._places:
            self._move("tileloadd64", m * BLOCK + n, addresses[m] + n * ROW_BYTES, pitch_bytes)

    def store(self, addresses: Sequence[Int], pitch_bytes: Int) -> None:
        for m, n in self._places:
            self._move("tilestored64", m * BLOCK + n, addresses[m] + n * ROW_BYTES, pitch_bytes)

    def add_product(self, a: Sequence[Int], a_pitch_bytes: Int, b: Int, b_pitch_bytes: Int) -> None:
        """Registers are not renamed, so each is loaded as late as it can be."""
        for m, n in self._places:
            if n == 0:
                self._move("tileloadd64", _A + m, a[m], a_pitch_bytes)
            if m == 0:
                self._move("tileloadd64", _B + n, b + n * ROW_BYTES, b_pitch_bytes)
            _call(self._code, "tdpbf16ps", INT8(m * BLOCK + n), INT8(_A + m), INT8(_B + n))

    def _move(self, name: str, register: int, address: Int, pitch_bytes: Int) -> None:
        _call(self._code, name, INT8(register), self._code.pointer(address).raw, pitch_bytes.raw)


def _call(code: Builder, name: str, *arguments: IrValue) -> None:
    call_external(code.raw, f"llvm.x86.{name}", ir.VoidType(), arguments)
