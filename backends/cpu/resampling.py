"""Multiplies one axis by a sparse matrix. The lanes lie along another axis, and so share weights.

ResampleAcross, whose lanes are neighbours in memory unless the strides are unusual:
    for (outer axes, position) in this thread's range:
        for line, for vector of lanes:
            result[position, line, lanes] = sum of weight * data[column, line, lanes]

ResampleAlong, for the axis that is innermost in memory, takes one line in each lane:
    for (outer axes, vector of lines, tile of positions) in this thread's range:
        transpose the columns that the tile reads into a buffer, a square at a time
        for square of positions:
            sum each position's vector from the buffer, and store the square transposed

Both convert each vector as they load it from the data or store it to the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import Address, Field, Launch, Stage
from backends.cpu.builder import WORD_BYTES, Builder, Kernel, thread_range
from backends.cpu.conversions import convert, load_vector, pointer_to
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import Float, Int, Mask, Pointer, Value, transposed_square
from backends.instructions import Resample
from backends.sizes import capacities, capacity, product
from backends.sparse import SparseMatrix

F = TypeVar("F")

_BUFFER_VECTORS = 512  # which fit the first-level cache, and any thread's stack


class _LoopRecord(NamedTuple, Generic[F]):
    length: F
    data_stride: F
    result_stride: F


class _ResampleRecord(NamedTuple, Generic[F]):
    data: F
    result: F
    loops: F  # the positions, the lanes, the lines, and then the outer axes from the innermost
    outer_rank: F
    outer_count: F
    starts: F
    offsets: F  # of each entry's column, in the data or in the buffer
    weights: F
    tile_length: F
    spans: F  # for each tile, its first column and the one after its last


_Loop = _LoopRecord[Any]
_ONCE: _Loop = _LoopRecord(1, 1, 1)


def lower_resample(context: LoweringContext, instruction: Resample) -> list[Stage]:
    data, result, matrix = instruction.data, instruction.result, instruction.matrix
    axis = instruction.axis
    positions = _LoopRecord(matrix.shape[0], data.strides[axis], result.strides[axis])
    lanes, *outer = _other_loops(instruction) or [_ONCE]
    is_contiguous = lanes.data_stride == lanes.result_stride == 1
    is_innermost = positions.data_stride == positions.result_stride == 1 and not is_contiguous
    tiles = _tiles(matrix, context.lanes) if is_innermost else None

    kernel: Kernel
    dtypes, lines = (context.dtype, data.dtype, result.dtype), _ONCE
    if tiles:
        kernel, (tile_length, spans) = ResampleAlong(*dtypes), tiles
        offsets = (matrix.columns - spans[matrix.rows // tile_length, 0]) * context.lanes
    else:
        kernel = ResampleAcross(*dtypes, is_contiguous)
        offsets = matrix.columns * positions.data_stride
        if outer and abs(outer[0].result_stride) < abs(positions.result_stride):
            lines = outer.pop(0)
    record = _ResampleRecord[Field](
        Address.of(data),
        Address.of(result),
        [positions, lanes, lines, *outer],
        len(outer),
        product(loop.length for loop in outer),
        matrix.starts,
        offsets,
        matrix.weights.astype(context.dtype),
        *(tiles or (0, 0)),
    )
    elements = max(prod(capacities(view.shape)) for view in (data, result))
    return [[Launch(kernel, record, context.threads_for(elements))]]


def _other_loops(instruction: Resample) -> list[_Loop]:
    """The fewest that cover the other axes, from the innermost in the result's memory."""
    data, result = instruction.data, instruction.result
    axes: list[_Loop] = [
        _LoopRecord(*fields)
        for axis, fields in enumerate(zip(result.shape, data.strides, result.strides, strict=True))
        if axis != instruction.axis and capacity(fields[0]) != 1
    ]
    loops: list[_Loop] = []
    for loop in sorted(axes, key=lambda loop: abs(loop.result_stride)):
        if loops and loop[1:] == tuple(loops[-1].length * stride for stride in loops[-1][1:]):
            loops[-1] = loops[-1]._replace(length=loops[-1].length * loop.length)
        else:
            loops.append(loop)
    return loops


def _tiles(matrix: SparseMatrix, lanes: int) -> tuple[int, NDArray[np.int64]] | None:
    """The length and the spans of the longest tiles whose columns fit the buffer, if any do."""
    length, rows = 2 * _BUFFER_VECTORS, matrix.rows
    while length >= lanes:
        firsts = np.full(-(-matrix.shape[0] // length), matrix.shape[1])
        ends = np.zeros_like(firsts)
        np.minimum.at(firsts, rows // length, matrix.columns)
        np.maximum.at(ends, rows // length, matrix.columns + 1)
        if (ends - firsts).max() <= _BUFFER_VECTORS:
            return length, np.stack([np.minimum(firsts, ends), ends], 1)
        length //= 2
    return None


class _Operands:
    """A launch's arguments, inside the kernel."""

    def __init__(self, code: Builder, data_dtype: str, result_dtype: str) -> None:
        self._code, self._data_dtype, self._result_dtype = code, data_dtype, result_dtype
        self.args = args = code.record(_ResampleRecord[Int], code.arguments[0])
        self.positions, self.lanes, self.lines = (
            code.record(_LoopRecord[Int], args.loops, number) for number in range(3)
        )

    def tensors_at(self, outer: Int) -> tuple[Pointer[Value], Pointer[Value]]:
        """The data and the result, at this number in the outer axes."""
        code, args = self._code, self.args
        rest, data, result = (code.variable(x) for x in (outer, code.word(0), code.word(0)))
        with code.loop(3, args.outer_rank + 3) as number:
            loop = code.record(_LoopRecord[Int], args.loops, number)
            index = rest.value % loop.length
            rest.value //= loop.length
            data.value += index * loop.data_stride
            result.value += index * loop.result_stride
        return (
            pointer_to(code, args.data, self._data_dtype) + data.value,
            pointer_to(code, args.result, self._result_dtype) + result.value,
        )

    def load(self, data: Pointer[Value], mask: Mask | None, stride: Int | None = None) -> Float:
        """`stride` is that between lanes which are not neighbours."""
        code = self._code
        if stride is None:
            return load_vector(code, data, self._data_dtype, mask)
        stored = data.gather(stride, code.lanes, mask)
        return convert(code, stored, self._data_dtype, code.dtype).to(code.element)

    def store(
        self, result: Pointer[Value], sums: Float, mask: Mask | None, stride: Int | None = None
    ) -> None:
        stored = convert(self._code, sums, self._code.dtype, self._result_dtype)
        if stride is None:
            result.store(stored, mask)
        else:
            result.scatter(stride, stored, mask)

    def entries(self, position: Int) -> tuple[Int, Int]:
        starts = self._code.words(self.args.starts)
        return starts[position], starts[position + 1]

    def weighted_sum(self, entries: tuple[Int, Int], term_at: Callable[[Int], Float]) -> Float:
        """`term_at` loads the vector at a column's offset."""
        code, args = self._code, self.args
        total = code.variable(code.vector(0))
        with code.loop(*entries) as entry:
            term = term_at(code.words(args.offsets)[entry])
            total.value += term * code.pointer(args.weights)[entry]
        return total.value


@dataclass(frozen=True)
class ResampleAcross(Kernel):
    dtype: str
    data_dtype: str
    result_dtype: str
    is_contiguous: bool

    def emit(self, code: Builder) -> None:
        operands = _Operands(code, self.data_dtype, self.result_dtype)
        positions, lines = operands.positions, operands.lines
        count = positions.length
        first, last = thread_range(operands.args.outer_count * count, *code.arguments[1:])
        with code.loop(first // count, last.ceiling_division(count)) as outer:
            data, result = operands.tensors_at(outer)
            start, stop = (first - outer * count).maximum(0), (last - outer * count).minimum(count)
            with code.loop(start, stop) as position:
                entries = operands.entries(position)
                with code.loop(0, lines.length) as line:
                    place = position * positions.result_stride + line * lines.result_stride
                    source = data + line * lines.data_stride
                    self._line(code, operands, entries, source, result + place)

    def _line(
        self,
        code: Builder,
        operands: _Operands,
        entries: tuple[Int, Int],
        data: Pointer[Value],
        result: Pointer[Value],
    ) -> None:
        count, *strides = operands.lanes
        data_stride, result_stride = (None if self.is_contiguous else x for x in strides)

        def vector(lane: Int, mask: Mask | None) -> None:
            first = data + (lane if data_stride is None else lane * data_stride)
            sums = operands.weighted_sum(
                entries, lambda at: operands.load(first + at, mask, data_stride)
            )
            place = lane if result_stride is None else lane * result_stride
            operands.store(result + place, sums, mask, result_stride)

        code.for_vectors(count, vector)


@dataclass(frozen=True)
class ResampleAlong(Kernel):
    dtype: str
    data_dtype: str
    result_dtype: str

    def emit(self, code: Builder) -> None:
        operands, width = _Operands(code, self.data_dtype, self.result_dtype), code.lanes
        args, lanes, count = operands.args, operands.lanes, operands.positions.length
        buffer, square = _local_vectors(code, _BUFFER_VECTORS), _local_vectors(code, width)
        tiles, groups = (
            count.ceiling_division(args.tile_length),
            lanes.length.ceiling_division(width),
        )
        with code.loop(*thread_range(args.outer_count * groups * tiles, *code.arguments[1:])) as n:
            data, result = operands.tensors_at(n // tiles // groups)
            tile, first_line = n % tiles, n // tiles % groups * width
            # Lanes past the last line repeat it, and so store the same values over it.
            lines = [(first_line + lane).minimum(lanes.length - 1) for lane in range(width)]
            first_column, end_column = (code.words(args.spans)[tile * 2 + end] for end in (0, 1))
            start = tile * args.tile_length
            # The processor cannot follow so many short lines at once. Those of the next vector
            # usually lie end to end, so they are prefetched in that order.
            next_data = data + (first_line + width) * lanes.data_stride
            next_result = result + (first_line + width) * lanes.result_stride

            def load(column: Int, mask: Mask | None) -> None:
                at = data + first_column + column
                rows = [operands.load(at + line * lanes.data_stride, mask) for line in lines]
                for lane in range(width):
                    (next_data + (column + lane) * width).prefetch()
                for number, vector in enumerate(transposed_square(rows)):
                    (buffer + (column + number) * width).store(vector)

            def store(offset: Int, mask: Mask | None) -> None:
                first = start + offset
                with code.loop(0, (count - first).minimum(width)) as number:
                    entries = operands.entries(first + number)
                    total = operands.weighted_sum(entries, lambda at: (buffer + at).load(width))
                    (square + number * width).store(total)
                    (next_result + (offset + number) * width).prefetch()
                sums = [(square + number * width).load(width) for number in range(width)]
                for line, vector in zip(lines, transposed_square(sums), strict=True):
                    operands.store(result + first + line * lanes.result_stride, vector, mask)

            code.for_vectors(end_column - first_column, load)
            code.for_vectors((count - start).minimum(args.tile_length), store)


def _local_vectors(code: Builder, count: int) -> Pointer[Float]:
    size_bytes = code.target.vector_bytes
    words = code.local_words((count + 1) * size_bytes // WORD_BYTES)
    return code.pointer((words.address + size_bytes - 1) & -size_bytes)
