"""Lets a microkernel apply a short epilogue to its accumulators, and store straight to the output.

That spares the result a trip through the tile buffer, which at batch 1 costs as much as a layer
with few channels does. It serves the common cases, such as a bias, a residual sum and a ReLU.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from backends.cpu import functions
from backends.cpu.arguments import Address, Field
from backends.cpu.builder import Builder, Variable
from backends.cpu.conversions import convert, load_vector, pointer_to
from backends.cpu.convolution.grids import TileBounds
from backends.cpu.convolution.tiling import Tile
from backends.cpu.values import DOUBLE, Float, Int
from backends.formula import Formula, Function
from backends.instructions import Epilogue, Scalar
from backends.stride_phases import StridePhase
from backends.views import View

F = TypeVar("F")

# The formula is unrolled for each accumulator, and those leave few registers free.
_MAX_STEPS = 6
_CHEAP = {
    *(Function.COPY, Function.ADD, Function.SUBTRACT, Function.MULTIPLY, Function.NEGATE),
    *(Function.MAXIMUM, Function.MINIMUM, Function.GREATER, Function.SELECT),
}


class RegisterEpilogueRecord(NamedTuple, Generic[F]):
    """Strides and offsets count elements, from one pixel of the stride phase to the next."""

    output: F
    operands: F  # a word for each: its address, or its number
    rows: F  # the offset in the output of each pixel of a tile
    corner: F  # the offset of the phase's first pixel
    strides: F  # along the batch and each side


class Varies(Enum):
    """Along which axes an operand changes."""

    NEVER = auto()
    BY_CHANNEL = auto()
    AS_THE_OUTPUT = auto()


@dataclass(frozen=True)
class RegisterEpilogue:
    """What a microkernel is specialised on."""

    formula: Formula
    operands: tuple[Varies, ...]
    dtypes: tuple[str, ...]  # of the output, and then of each operand

    @staticmethod
    def of(epilogue: Epilogue, dtype: str) -> "RegisterEpilogue | None":
        output, *others = epilogue.outputs
        steps, kinds = epilogue.formula.steps, []
        by_channel = (0, 1, *(0 for _ in epilogue.shape[2:]))
        if others or output.reduction or output.view.strides[1] != 1:
            return None
        dtypes = [
            x.dtype if isinstance(x, View) else dtype for x in (output.view, *epilogue.operands)
        ]
        if not {dtype, "bfloat16"}.issuperset(dtypes):
            return None
        if len(steps) > _MAX_STEPS or not _CHEAP.issuperset(function for function, _ in steps):
            return None
        for operand in epilogue.operands:
            if isinstance(operand, Scalar) and isinstance(operand.value, float):
                kinds.append(Varies.NEVER)
            elif isinstance(operand, View) and operand.strides == by_channel:
                kinds.append(Varies.BY_CHANNEL)
            elif isinstance(operand, View) and operand.strides == output.view.strides:
                kinds.append(Varies.AS_THE_OUTPUT)
            else:
                return None
        return RegisterEpilogue(epilogue.formula, tuple(kinds), tuple(dtypes))

    def emit(
        self,
        code: Builder,
        address: Int,
        position: tuple[Int, Int],
        rows: list[Int],
        accumulators: list[Variable[Float]],
    ) -> None:
        """`position` is the tile's offset in the output, and the panel's first channel."""
        record, (origin, channel) = code.record(RegisterEpilogueRecord[Int], address), position
        words = code.load_words(record.operands, len(self.operands))
        offsets = [code.words(record.rows)[row] + origin for row in rows]
        operands = list(zip(words, self.operands, self.dtypes[1:], strict=True))
        output = pointer_to(code, record.output, self.dtypes[0])
        vectors = len(accumulators) // len(rows)

        def load(word: Int, varies: Varies, dtype: str, offset: Int) -> Float:
            if varies is Varies.NEVER:
                return word.reinterpret(DOUBLE).to(code.element).splat(code.lanes)
            return load_vector(code, pointer_to(code, word, dtype) + offset, dtype)

        for n in range(vectors):
            column = channel + n * code.lanes
            invariant = [
                None if varies is Varies.AS_THE_OUTPUT else load(word, varies, dtype, column)
                for word, varies, dtype in operands
            ]
            pairs = list(zip(offsets, accumulators[n::vectors], strict=True))
            for offset, accumulator in pairs:
                inputs = [
                    value or load(*operand, offset + column)
                    for value, operand in zip(invariant, operands, strict=True)
                ]
                (accumulator.value,) = self.formula.evaluate(
                    [accumulator.value, *inputs], partial(functions.apply, code)
                )
            # All loads come before any store. The output may overwrite an operand, and rows past
            # the end repeat the last one, so they would otherwise load what it had just stored.
            for offset, accumulator in pairs:
                (output + offset + column).store(
                    convert(code, accumulator.value, code.dtype, self.dtypes[0])
                )


def register_epilogue_record(
    epilogue: Epilogue, phase: StridePhase, tile: Tile
) -> RegisterEpilogueRecord[Field]:
    view = epilogue.outputs[0].view
    sides = list(zip(phase, view.strides[2:], strict=True))
    strides = view.strides[0], *(stride * axis.step for axis, stride in sides)
    words = tuple(
        Address.of(operand) if isinstance(operand, View) else operand.value
        for operand in epilogue.operands
        if isinstance(operand, View | Scalar)
    )
    corner = sum(stride * axis.first for axis, stride in sides)
    return RegisterEpilogueRecord(Address.of(view), words, tile.offsets(strides), corner, strides)


def tile_origin(code: Builder, address: Int, bounds: TileBounds) -> Int:
    own = code.record(RegisterEpilogueRecord[Int], address)
    return own.corner + bounds.offset(code, own.strides)
