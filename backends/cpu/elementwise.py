"""The elementwise kernel, which evaluates a formula over a rectangular range of indices.

    for each index of the outer axes:
        for each group of 8 or 16 rows:                     the last axis but one
            for each vector of the last axis:               the final one is masked
                load the inputs that are the same in every row
                for each row of the group:
                    load the other inputs, and convert them to the kernel's type
                    evaluate the formula
                    convert and store each result, or add it to an accumulator in registers
                add each accumulator to its float64 partial result in scratch

Short groups of rows keep invariants in registers while memory is still read almost in order. A
kernel that goes `along_rows` takes one row at a time, and groups its vectors. That is for a
reduction of each row, as in softmax, and for long rows, which would compete for a few cache sets.

A Map is little more than one call of it on each thread. Convolutions and matrix products call it
to run their prologues and epilogues. Then one output or input is their tile: a buffer in the
thread's scratch. So their own kernels need not be specialised on formulas.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, reduce
from operator import and_
from typing import Generic, NamedTuple, TypeVar, cast

from backends import noise
from backends.cpu import functions, tails
from backends.cpu.accumulators import Accumulator, Partials
from backends.cpu.arguments import Address, Field
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.conversions import convert, pointer_to
from backends.cpu.target import CACHE_LINE_BYTES
from backends.cpu.values import DOUBLE, INT32, Float, Int, Mask, Pointer, Value, lane_numbers
from backends.formula import Formula
from backends.instructions import Iota, Operand, Random, Scalar
from backends.loops import strides_of
from backends.views import View

F = TypeVar("F")

_ROWS_AT_A_TIME = 8
_CACHED_ROWS_AT_A_TIME = 16  # with a tile, whose caller has prefetched all the operands
_VECTORS_AT_A_TIME = 16
_ROWS_AHEAD = 24  # how far a kernel with a tile prefetches, where its caller cannot


class Kind(Enum):
    CONTIGUOUS = auto()  # three kinds of view, by the stride from lane to lane: 1, 0 or any
    BROADCAST = auto()
    STRIDED = auto()
    TILE = auto()  # the caller's buffer, whose rows are padded to whole vectors
    FLOAT = auto()  # two kinds of Scalar
    INTEGER = auto()
    IOTA = auto()
    RANDOM = auto()


class Access(NamedTuple):
    """What a kernel is specialised on for one operand or output."""

    kind: Kind
    varies_by_row: bool = True
    accumulator: type[Accumulator] | None = None
    dtype: str | None = None  # of a view's or a tile's elements. Only those are converted.


class Descriptor(NamedTuple):
    """An access with its run-time arguments: three words, and a stride for each axis.

    The words are (address, 0, 0) for a view, (value, 0, 0) for a Scalar, (0, 0, offset) for an
    Iota, (stream, seed, offset) for a Random, and (address, stride between fields, stride between
    the threads' copies) for the partial results of a reduction.
    """

    access: Access
    words: tuple[Field, Field, Field]
    strides: tuple[int, ...]


def tile_descriptor(dtype: str) -> Descriptor:
    """The caller passes its address and strides."""
    return Descriptor(Access(Kind.TILE, dtype=dtype), (0, 0, 0), ())


def memory_descriptor(
    dtype: str | None,
    words: tuple[Field, Field, Field],
    strides: tuple[int, ...],
    accumulator: type[Accumulator] | None = None,
) -> Descriptor:
    kind = {0: Kind.BROADCAST, 1: Kind.CONTIGUOUS}.get(strides[-1], Kind.STRIDED)
    return Descriptor(Access(kind, strides[-2] != 0, accumulator, dtype), words, strides)


def operand_descriptor(operand: Operand, rank: int) -> Descriptor:
    """The operand's axes are the kernel's loops."""
    strides = strides_of(operand, rank)
    match operand:
        case View():
            return memory_descriptor(operand.dtype, (Address.of(operand), 0, 0), strides)
        case Scalar(value):
            kind = Kind.FLOAT if isinstance(value, float) else Kind.INTEGER
            return Descriptor(Access(kind, varies_by_row=False), (value, 0, 0), strides)
        case Iota(offset=offset):
            return Descriptor(Access(Kind.IOTA), (0, 0, offset), strides)
        case Random(stream, offset=offset):
            return Descriptor(Access(Kind.RANDOM), (stream, noise.Seed.OF_RUN, offset), strides)


class ElementwiseCall(NamedTuple, Generic[F]):
    kernel: F
    descriptors: F


def elementwise_call(
    dtype: str,
    formula: Formula,
    inputs: Sequence[Descriptor],
    outputs: Sequence[Descriptor],
    *,
    along_rows: bool = False,
) -> ElementwiseCall[Field]:
    descriptors = *inputs, *outputs
    rank = max(len(descriptor.strides) for descriptor in descriptors)
    kernel = Elementwise(
        dtype,
        rank,
        formula,
        tuple(descriptor.access for descriptor in inputs),
        tuple(descriptor.access for descriptor in outputs),
        along_rows,
    )
    return ElementwiseCall(kernel, [(*x.words, *(x.strides or (0,) * rank)) for x in descriptors])


class Span(NamedTuple):
    """The indices to visit along one axis: `extent` of them from `origin`, `step` apart."""

    origin: Int | int
    extent: Int | int
    step: Int | int = 1
    tile_stride: Int | int = 0


def call_elementwise(
    code: Builder,
    kernel: Int,
    descriptors: Int,
    spans: Sequence[Span],
    *,
    copy: Int,
    tile: Int,
) -> None:
    """`copy` picks the copy of the partial results to add to. The last axis must have step 1."""
    code.call(kernel, descriptors, copy, tile, *(word for span in spans for word in span))


@dataclass(frozen=True)
class Elementwise(Kernel):
    dtype: str
    rank: int
    formula: Formula
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    along_rows: bool = False

    @property
    def arity(self) -> int:
        return 3 + len(Span._fields) * self.rank

    def emit(self, code: Builder) -> None:
        descriptors, copy, tile, *words = code.arguments
        spans = [Span(*words[axis * 4 : axis * 4 + 4]) for axis in range(self.rank)]
        descriptor_bytes = (3 + self.rank) * WORD_BYTES  # its words, and then its strides
        cursors = [
            _Cursor.open(code, access, descriptors + number * descriptor_bytes, spans, copy, tile)
            for number, access in enumerate(self.inputs + self.outputs)
        ]
        *outer_extents, rows, width = (code.word(span.extent) for span in spans)
        for axis in reversed(range(len(outer_extents))):
            # A small image has few rows, so an outer axis is merged with them where strides allow.
            merges = reduce(and_, (x.strides[axis].equals(x.strides[-2] * rows) for x in cursors))
            rows *= merges.choose(outer_extents[axis], 1)
            outer_extents[axis] = (~merges).choose(outer_extents[axis], 1)
        with ExitStack() as loops:
            for axis, extent in enumerate(outer_extents):
                index = loops.enter_context(code.loop(0, extent))
                cursors = [cursor.moved(axis, index) for cursor in cursors]
            if self.along_rows:
                row = loops.enter_context(code.loop(0, rows))
                self._emit_row(code, [cursor.moved(-2, row) for cursor in cursors], width)
                return
            row_step = _CACHED_ROWS_AT_A_TIME if self._is_cached else _ROWS_AT_A_TIME
            first_row = loops.enter_context(code.loop(0, rows, row_step))
            cursors = [cursor.moved(-2, first_row) for cursor in cursors]
            count = (rows - first_row).minimum(row_step)

            def emit_columns(start: Int, mask: Mask | None) -> None:
                self._emit_group(code, [x.moved(-1, start) for x in cursors], -2, count, mask)

            done = code.word(0)
            if 2 * code.target.vector_bytes == CACHE_LINE_BYTES and self._has_only_floats:
                # Wide rows compete for a few cache sets, so a line may be gone by its next vector.
                with code.doubled_vectors():
                    done = width & -code.lanes
                    with code.loop(0, done, code.lanes) as start:
                        emit_columns(start, None)
            code.for_vectors(width - done, lambda start, mask: emit_columns(done + start, mask))

    @property
    def _is_cached(self) -> bool:
        return any(access.kind is Kind.TILE for access in self.inputs + self.outputs)

    @property
    def _has_only_floats(self) -> bool:
        dtypes = {access.dtype or self.dtype for access in self.inputs + self.outputs}
        return dtypes == {"float32"}

    def _emit_row(self, code: Builder, cursors: list["_Cursor"], width: Int) -> None:
        whole, step = width & -code.lanes, _VECTORS_AT_A_TIME * code.lanes
        with code.loop(0, whole, step) as start:
            count = (whole - start).minimum(step) // code.lanes
            self._emit_group(code, [x.moved(-1, start) for x in cursors], -1, count, None)
        with code.when(whole < width):
            last, mask = [x.moved(-1, whole) for x in cursors], code.first_lanes(width - whole)
            self._emit_group(code, last, -1, code.word(1), mask)

    def _emit_group(
        self, code: Builder, cursors: list["_Cursor"], axis: int, count: Int, mask: Mask | None
    ) -> None:
        """`count` vectors, one after another along the rows (-2) or within one (-1)."""
        inputs, is_cached = len(self.inputs), self._is_cached
        # Products on AMX are over too soon to hide the prefetches of a tile's operands.
        has_bfloat16 = any(cursor.access.dtype == "bfloat16" for cursor in cursors)
        looks_ahead = is_cached and has_bfloat16 and code.target.has_amx
        invariant = [None if x.varies(axis) else x.load(mask) for x in cursors[:inputs]]
        accumulators = [cursor.open_accumulator(mask) for cursor in cursors[inputs:]]
        with code.loop(0, count) as index:
            moved = [x.moved(axis, index * (code.lanes if axis == -1 else 1)) for x in cursors]
            for cursor in moved if axis == -2 else ():
                cursor.prefetch(
                    is_cached=is_cached, looks_ahead=looks_ahead, is_tail=mask is not None
                )
            values = [x or y.load(mask) for x, y in zip(invariant, moved[:inputs], strict=True)]
            results = self.formula.evaluate(values, partial(functions.apply, code))
            for cursor, total, result in zip(moved[inputs:], accumulators, results, strict=True):
                if total:
                    total.update(result)
                else:
                    cursor.store(result, mask)
        for accumulator in filter(None, accumulators):
            accumulator.close(count)


class _Cursor(NamedTuple):
    """A descriptor as the kernel has loaded it, with the offset of the current element."""

    code: Builder
    access: Access
    words: list[Int]
    strides: list[Int]
    offset: Int

    @staticmethod
    def open(
        code: Builder,
        access: Access,
        descriptor: Int,
        spans: list[Span],
        copy: Int,
        tile: Int,
    ) -> "_Cursor":
        if access.kind is Kind.TILE:
            strides = [code.word(span.tile_stride) for span in spans[:-1]]
            return _Cursor(code, access, [tile], [*strides, code.word(1)], code.word(0))
        table = code.load_words(descriptor, 3 + len(spans))
        words, strides = table[:3], table[3:]
        if access.kind in (Kind.CONTIGUOUS, Kind.BROADCAST):
            strides[-1] = code.word(int(access.kind is Kind.CONTIGUOUS))
        offset = words[2] if access.kind in (Kind.IOTA, Kind.RANDOM) else code.word(0)
        if access.accumulator:
            offset = copy * words[2]
        for stride, span in zip(strides, spans, strict=True):
            offset += stride * span.origin
        steps = [stride * span.step for stride, span in zip(strides[:-1], spans, strict=False)]
        return _Cursor(code, access, words, [*steps, strides[-1]], offset)

    def moved(self, axis: int, count: Int) -> "_Cursor":
        return self._replace(offset=self.offset + self.strides[axis] * count)

    def varies(self, axis: int) -> bool:
        if axis == -2:
            return self.access.varies_by_row
        return self.access.kind not in (Kind.BROADCAST, Kind.FLOAT, Kind.INTEGER)

    @property
    def _dtype(self) -> str:
        return self.access.dtype or self.code.dtype

    def _pointer(self) -> Pointer[Value]:
        return pointer_to(self.code, self.words[0], self._dtype) + self.offset

    def load(self, mask: Mask | None) -> Float:
        # A kernel of type int64 gets an Int here, but its formula only copies.
        return cast(
            "Float", convert(self.code, self._load_unconverted(mask), self._dtype, self.code.dtype)
        )

    def _load_unconverted(self, mask: Mask | None) -> Value:
        code, base, pointer = self.code, self.words[0], self._pointer()
        match self.access.kind:
            case Kind.CONTIGUOUS:
                return tails.load(code, pointer, mask)
            case Kind.BROADCAST:
                return pointer[0].splat(code.lanes)
            case Kind.STRIDED:
                return pointer.gather(self.strides[-1], code.lanes, mask)
            case Kind.TILE:
                return pointer.load(code.lanes)
            case Kind.FLOAT:
                return base.reinterpret(DOUBLE).to(code.element).splat(code.lanes)
            case Kind.INTEGER:
                return base.to(code.element).splat(code.lanes)
            case Kind.IOTA:
                return self._indices().to(code.element)
            case Kind.RANDOM:
                seed = self.words[1]
                words = (word.to(INT32) for word in (self._indices(), base, seed, seed >> 32))
                return noise.random_bits(*words).to(code.element) * 2.0**-noise.BITS

    def _indices(self) -> Int:
        return lane_numbers(self.code.raw, self.code.lanes) * self.strides[-1] + self.offset

    def prefetch(self, *, is_cached: bool, looks_ahead: bool, is_tail: bool) -> None:
        """Prefetches later rows into L2 or, if they are there, this row's next vectors into L1.

        One that `looks_ahead` takes a view's later rows straight into L1.
        """
        access, pointer = self.access, self._pointer()
        if (
            access.kind in (Kind.CONTIGUOUS, Kind.TILE)
            and access.varies_by_row
            and not access.accumulator
        ):
            if looks_ahead and access.kind is Kind.CONTIGUOUS:
                (pointer + self.strides[-2] * _ROWS_AHEAD).prefetch(cache_level=1)
            elif is_cached:
                (pointer + 2 * CACHE_LINE_BYTES // pointer.element.size_bytes).prefetch(
                    cache_level=1
                )
            else:
                later = pointer + self.strides[-2] * (2 * _ROWS_AT_A_TIME)
                later.prefetch()
                if is_tail:  # it may reach into a line that no other vector starts in
                    (later + (self.code.lanes - 1)).prefetch()

    def store(self, result: Float, mask: Mask | None) -> None:
        pointer, vector = self._pointer(), convert(self.code, result, self.code.dtype, self._dtype)
        match self.access.kind:
            case Kind.TILE:
                # The last of an odd number of bfloat16 is multiplied in a pair with the next.
                is_paired = self._dtype == "bfloat16"
                pointer.store(mask.choose(vector, 0) if mask and is_paired else vector)
            case Kind.CONTIGUOUS:
                tails.store(self.code, pointer, vector, mask)
            case _:
                pointer.scatter(self.strides[-1], vector, mask)

    def open_accumulator(self, mask: Mask | None) -> Accumulator | None:
        if self.access.accumulator is None:
            return None
        start = self.code.pointer(self.words[0], DOUBLE) + self.offset
        per_lane = self.access.kind is Kind.CONTIGUOUS
        return self.access.accumulator(
            self.code, Partials(self.code, start, self.words[1], mask, per_lane)
        )
