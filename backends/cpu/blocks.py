"""The kernel that evaluates a formula over a box of cells.

It is the only kernel that depends on a formula. A Map is little more than one call of it, and a
convolution calls it to fill a tile from a source and to empty a tile into an epilogue.

The last axis goes across vector lanes. The one before it, the rows, is taken a few at a time, so
that what is the same for each row stays in registers while memory is still read almost in order.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from operator import and_
from typing import Generic, NamedTuple, TypeVar

from backends import noise
from backends.cpu import functions
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.records import Address, Field, Seed
from backends.cpu.tallies import Fields, Tally
from backends.cpu.target import CACHE_LINE_BYTES
from backends.cpu.values import DOUBLE, INT32, Value, lane_numbers
from backends.formula import Formula
from backends.instructions import Iota, Operand, Random, Scalar
from backends.views import View

F = TypeVar("F")

_ROWS_AT_A_TIME = 8
_CACHED_ROWS_AT_A_TIME = 16  # beside a tile, where a line list has fetched all the operands


class Kind(Enum):
    CONTIGUOUS = auto()  # these three are memory, by how the lanes lie in it
    REPEATED = auto()
    STRIDED = auto()
    TILE = auto()  # scratch of the caller, padded to whole vectors
    NUMBER = auto()
    COUNT = auto()
    POSITION = auto()
    NOISE = auto()


class Access(NamedTuple):
    """What a kernel is specialised on for one operand or output."""

    kind: Kind
    varies_by_row: bool = True
    tally: type[Tally] | None = None


class Port(NamedTuple):
    """An access with its run-time side: a base and two extra words, and a stride for each axis."""

    access: Access
    words: tuple[Field, Field, Field]
    strides: tuple[int, ...]


TILE = Port(Access(Kind.TILE), (0, 0, 0), (0, 0, 0, 0))


def memory_port(
    words: tuple[Field, Field, Field], strides: tuple[int, ...], tally: type[Tally] | None = None
) -> Port:
    kind = {0: Kind.REPEATED, 1: Kind.CONTIGUOUS}.get(strides[-1], Kind.STRIDED)
    return Port(Access(kind, strides[-2] != 0, tally), words, strides)


def operand_port(operand: Operand, strides: tuple[int, ...], dtype: str) -> Port:
    """`strides` are the operand's along the kernel's axes."""
    match operand:
        case View():
            return memory_port((Address.of(operand, dtype), 0, 0), strides)
        case Scalar(value):
            kind = Kind.NUMBER if isinstance(value, float) else Kind.COUNT
            return Port(Access(kind, varies_by_row=False), (value, 0, 0), strides)
        case Iota(offset=offset):
            return Port(Access(Kind.POSITION), (0, 0, offset), strides)
        case Random(stream, offset=offset):
            return Port(Access(Kind.NOISE), (stream, Seed.FIELD, offset), strides)


class BlockCall(NamedTuple, Generic[F]):
    kernel: F
    ports: F


def block_call(
    dtype: str, formula: Formula, inputs: Sequence[Port], outputs: Sequence[Port]
) -> BlockCall[Field]:
    kernel = Block(
        dtype,
        len(outputs[0].strides),
        formula,
        tuple(port.access for port in inputs),
        tuple(port.access for port in outputs),
    )
    return BlockCall(kernel, [(*port.words, *port.strides) for port in (*inputs, *outputs)])


class Span(NamedTuple):
    """One axis of a box: `extent` cells from `origin`, `step` apart."""

    origin: Value | int
    extent: Value | int
    step: Value | int = 1
    tile_stride: Value | int = 0


def call_block(
    code: Builder, kernel: Value, ports: Value, box: Sequence[Span], *, copy: Value, tile: Value
) -> None:
    """`copy` picks the copy of the tallies to add to. The last axis must have step 1."""
    code.call(kernel, ports, copy, tile, *(word for span in box for word in span))


@dataclass(frozen=True)
class Block(Kernel):
    dtype: str
    rank: int
    formula: Formula
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]

    @property
    def arity(self) -> int:
        return 3 + len(Span._fields) * self.rank

    def emit(self, code: Builder) -> None:
        is_cached = any(access.kind is Kind.TILE for access in self.inputs + self.outputs)
        at_a_time = _CACHED_ROWS_AT_A_TIME if is_cached else _ROWS_AT_A_TIME
        ports, copy, tile, *words = code.arguments
        box = [Span(*words[axis * 4 : axis * 4 + 4]) for axis in range(self.rank)]
        port_bytes = (3 + self.rank) * WORD_BYTES  # its words, and then its strides
        cursors = [
            _Cursor.open(code, access, ports + number * port_bytes, box, copy, tile)
            for number, access in enumerate(self.inputs + self.outputs)
        ]
        *outer_extents, rows, width = (code.word(span.extent) for span in box)
        for axis in reversed(range(len(outer_extents))):
            # The rows of a small image would be too few, so an axis that continues them joins in.
            joins = reduce(and_, (x.strides[axis].equals(x.strides[-2] * rows) for x in cursors))
            rows *= joins.choose(outer_extents[axis], 1)
            outer_extents[axis] = (~joins).choose(outer_extents[axis], 1)
        with ExitStack() as loops:
            for axis, extent in enumerate(outer_extents):
                index = loops.enter_context(code.loop(0, extent))
                cursors = [cursor.moved(axis, index) for cursor in cursors]
            first_row = loops.enter_context(code.loop(0, rows, at_a_time))
            cursors = [cursor.moved(-2, first_row) for cursor in cursors]
            count = (rows - first_row).minimum(at_a_time)
            code.for_vectors(
                width,
                lambda start, mask: self._emit_rows(
                    code, [cursor.moved(-1, start) for cursor in cursors], count, mask, is_cached
                ),
            )

    def _emit_rows(
        self,
        code: Builder,
        cursors: list["_Cursor"],
        count: Value,
        mask: Value | None,
        is_cached: bool,
    ) -> None:
        inputs, outputs = cursors[: len(self.inputs)], cursors[len(self.inputs) :]
        steady = [None if cursor.access.varies_by_row else cursor.load(mask) for cursor in inputs]
        tallies = [cursor.open_tally(mask) for cursor in outputs]
        with code.loop(0, count) as row:
            for cursor in cursors:
                cursor.moved(-2, row).prefetch(is_cached=is_cached)
            values = [
                value or cursor.moved(-2, row).load(mask)
                for cursor, value in zip(inputs, steady, strict=True)
            ]
            results = self.formula.evaluate(values, functions.apply)
            for cursor, tally, result in zip(outputs, tallies, results, strict=True):
                if tally:
                    tally.take(result)
                else:
                    cursor.moved(-2, row).store(result, mask)
        for tally in filter(None, tallies):
            tally.close(count)


class _Cursor(NamedTuple):
    """A port inside the kernel, at some cell of the box."""

    code: Builder
    access: Access
    words: list[Value]
    strides: list[Value]
    offset: Value

    @staticmethod
    def open(
        code: Builder, access: Access, port: Value, box: list[Span], copy: Value, tile: Value
    ) -> "_Cursor":
        if access.kind is Kind.TILE:
            strides = [code.word(span.tile_stride) for span in box[:-1]]
            return _Cursor(code, access, [tile], [*strides, code.word(1)], code.word(0))
        table = code.words(port)
        words = [table[index] for index in range(3)]
        strides = [table[3 + axis] for axis in range(len(box))]
        if access.kind in (Kind.CONTIGUOUS, Kind.REPEATED):
            strides[-1] = code.word(int(access.kind is Kind.CONTIGUOUS))
        offset = words[2] if access.kind in (Kind.POSITION, Kind.NOISE) else code.word(0)
        if access.tally:
            offset = copy * words[2]
        for stride, span in zip(strides, box, strict=True):
            offset += stride * span.origin
        steps = [stride * span.step for stride, span in zip(strides[:-1], box, strict=False)]
        return _Cursor(code, access, words, [*steps, strides[-1]], offset)

    def moved(self, axis: int, cells: Value) -> "_Cursor":
        return self._replace(offset=self.offset + self.strides[axis] * cells)

    def load(self, mask: Value | None) -> Value:
        code, base = self.code, self.words[0]
        pointer = code.pointer(base) + self.offset
        match self.access.kind:
            case Kind.CONTIGUOUS:
                return pointer.load(code.lanes, mask)
            case Kind.REPEATED:
                return pointer[0].splat(code.lanes)
            case Kind.STRIDED:
                return pointer.gather(self.strides[-1], code.lanes, mask)
            case Kind.TILE:
                return pointer.load(code.lanes)
            case Kind.NUMBER:
                return base.reinterpret(DOUBLE).to(code.element).splat(code.lanes)
            case Kind.COUNT:
                return base.to(code.element).splat(code.lanes)
            case Kind.POSITION:
                return self._positions().to(code.element)
            case Kind.NOISE:
                seed = self.words[1]
                words = (word.to(INT32) for word in (self._positions(), base, seed, seed >> 32))
                return noise.random_bits(*words).to(code.element) * 2.0**-noise.BITS

    def _positions(self) -> Value:
        return lane_numbers(self.code.raw, self.code.lanes) * self.strides[-1] + self.offset

    def prefetch(self, *, is_cached: bool) -> None:
        """Rows that are to come from memory, or else the next vectors of this row."""
        access, pointer = self.access, self.code.pointer(self.words[0]) + self.offset
        if (
            access.kind in (Kind.CONTIGUOUS, Kind.TILE)
            and access.varies_by_row
            and not access.tally
        ):
            if is_cached:
                (pointer + 2 * CACHE_LINE_BYTES // self.code.item_bytes).prefetch(cache_level=1)
            else:
                (pointer + self.strides[-2] * (2 * _ROWS_AT_A_TIME)).prefetch()

    def store(self, vector: Value, mask: Value | None) -> None:
        pointer = self.code.pointer(self.words[0]) + self.offset
        match self.access.kind:
            case Kind.TILE:
                pointer.store(vector)
            case Kind.CONTIGUOUS:
                pointer.store(vector, mask)
            case _:
                pointer.scatter(self.strides[-1], vector, mask)

    def open_tally(self, mask: Value | None) -> Tally | None:
        if self.access.tally is None:
            return None
        start = self.code.pointer(self.words[0], DOUBLE) + self.offset
        per_lane = self.access.kind is Kind.CONTIGUOUS
        return self.access.tally(self.code, Fields(self.code, start, self.words[1], mask, per_lane))
