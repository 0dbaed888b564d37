"""Gather and scatter-add, a row at a time, with the row's elements across the lanes.

Gather:
    for (b, i) in this thread's range:
        result[b, i, :] = table[b, indices[b, i], :]

ScatterAdd gives each row of the result to one thread, so it needs no atomics:
    zero this thread's range of (b, row)
    for b in that range, for i in order:
        if (b, indices[b, i]) is in the range:
            result[b, indices[b, i], :] += updates[b, i, :]
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Address, Field, Launch, Stage
from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.conversions import load_integer
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import Float, Int, Mask, Pointer
from backends.instructions import Gather, IndexMode, ScatterAdd
from backends.sizes import capacities
from backends.views import View

F = TypeVar("F")


class _RowsRecord(NamedTuple, Generic[F]):
    address: F
    by_batch: F
    by_row: F
    by_column: F


class _IndexingRecord(NamedTuple, Generic[F]):
    tensors: F  # the table, the rows that the indices name, and the indices
    batch: F
    table_rows: F
    index_count: F
    width: F


def lower_indexing(context: LoweringContext, instruction: Gather | ScatterAdd) -> list[Stage]:
    kernel: type[_IndexingKernel]
    if isinstance(instruction, Gather):
        kernel, table, rows = GatherRows, instruction.table, instruction.result
    else:
        kernel, table, rows = ScatterAddRows, instruction.result, instruction.updates
    indices = instruction.indices.with_axes(0, 1, None)

    def describe(view: View) -> _RowsRecord[Field]:
        return _RowsRecord(Address.of(view), *view.strides)

    batch, count, width = rows.shape
    tensors = [describe(view) for view in (table, rows, indices)]
    record = _IndexingRecord[Field](tensors, batch, table.shape[1], count, width)
    is_contiguous = width == 1 or table.strides[2] == rows.strides[2] == 1
    elements = max(prod(capacities(view.shape)) for view in (rows, instruction.result))
    specialized = kernel(context.dtype, indices.dtype, instruction.mode, is_contiguous)
    return [[Launch(specialized, record, context.threads_for(elements))]]


class _Row(NamedTuple):
    code: Builder
    start: Pointer[Float]
    stride: Int | None  # None if its elements are contiguous

    def load(self, column: Int, mask: Mask | None) -> Float:
        if self.stride is None:
            return (self.start + column).load(self.code.lanes, mask)
        return (self.start + column * self.stride).gather(self.stride, self.code.lanes, mask)

    def store(self, column: Int, vector: Float, mask: Mask | None) -> None:
        if self.stride is None:
            (self.start + column).store(vector, mask)
        else:
            (self.start + column * self.stride).scatter(self.stride, vector, mask)


class _Operands:
    """A launch's arguments, inside the kernel."""

    def __init__(self, code: Builder, kernel: "_IndexingKernel") -> None:
        self._code, self._kernel = code, kernel
        self.args = args = code.record(_IndexingRecord[Int], code.arguments[0])
        self.table, self.rows, self._indices = (
            code.record(_RowsRecord[Int], args.tensors, number) for number in range(3)
        )

    def row(self, tensor: _RowsRecord[Int], batch: Int, row: Int) -> _Row:
        start = self._code.pointer(tensor.address) + batch * tensor.by_batch + row * tensor.by_row
        return _Row(self._code, start, None if self._kernel.is_contiguous else tensor.by_column)

    def index(self, batch: Int, position: Int) -> tuple[Int, Mask]:
        """A row of the table, and whether it exists."""
        indices, size = self._indices, self.args.table_rows
        offset = batch * indices.by_batch + position * indices.by_row
        index = load_integer(self._code, indices.address, self._kernel.index_dtype, offset)
        if self._kernel.mode is IndexMode.CLIP:
            index = index.maximum(0).minimum(size - 1)
        elif self._kernel.mode is IndexMode.WRAP:
            # The remainder is unsigned. A negative index counts from the end as its complement.
            index = (index < 0).choose(size - 1 - (index ^ -1) % size, index % size)
        return index, (index >= 0) & (index < size)

    def fill(self, row: _Row, vector_at: Callable[[Int, Mask | None], Float]) -> None:
        self._code.for_vectors(
            self.args.width, lambda column, mask: row.store(column, vector_at(column, mask), mask)
        )


@dataclass(frozen=True)
class _IndexingKernel(Kernel):
    dtype: str
    index_dtype: str
    mode: IndexMode
    is_contiguous: bool


@dataclass(frozen=True)
class GatherRows(_IndexingKernel):
    def emit(self, code: Builder) -> None:
        operands = _Operands(code, self)
        args = operands.args
        with code.loop(*thread_range(args.batch * args.index_count, *code.arguments[1:])) as number:
            batch, position = number // args.index_count, number % args.index_count
            index, exists = operands.index(batch, position)
            result = operands.row(operands.rows, batch, position)
            with code.when(exists):
                operands.fill(result, operands.row(operands.table, batch, index).load)
            with code.when(~exists):
                operands.fill(result, lambda column, mask: code.vector(0))


@dataclass(frozen=True)
class ScatterAddRows(_IndexingKernel):
    def emit(self, code: Builder) -> None:
        operands = _Operands(code, self)
        args, size = operands.args, operands.args.table_rows
        first, last = thread_range(args.batch * size, *code.arguments[1:])
        with code.loop(first, last) as number:
            row = operands.row(operands.table, number // size, number % size)
            operands.fill(row, lambda column, mask: code.vector(0))
        with (
            code.loop(first // size, last.ceiling_division(size)) as batch,
            code.loop(0, args.index_count) as position,
        ):
            index, exists = operands.index(batch, position)
            number = batch * size + index
            with code.when(exists & (number >= first) & (number < last)):
                total = operands.row(operands.table, batch, index)
                term = operands.row(operands.rows, batch, position)
                operands.fill(total, lambda at, mask: total.load(at, mask) + term.load(at, mask))
