"""Lowers an epilogue: its elementwise call, and launches that start and finish its reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.accumulators import ACCUMULATORS, Accumulator, Partials
from backends.cpu.arguments import Address, Field, Launch, Stage
from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.elementwise import (
    TILE,
    Descriptor,
    ElementwiseCall,
    elementwise_call,
    memory_descriptor,
    operand_descriptor,
)
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import DOUBLE, Int
from backends.instructions import Epilogue, Output, Reduction
from backends.loops import Strides, strides_of
from backends.sizes import Size, capacities, product, round_up
from backends.views import View, dense_strides

F = TypeVar("F")

_DOUBLE_BYTES = 8


class LoweredEpilogue:
    """`order` lists the axes, outermost first. Reductions get `copies` of their partial results.

    The stage `prepare` must run before the elementwise kernel, and `finish` after it.
    """

    def __init__(
        self, context: LoweringContext, epilogue: Epilogue, order: Sequence[int], copies: int
    ) -> None:
        self._context, self._epilogue, self._copies = context, epilogue, copies
        self.prepare: Stage = []
        self.finish: Stage = []
        # Reductions whose views are not dense, as (dense copy in scratch, destination).
        self.to_scatter: list[tuple[View, View]] = []

        kept = epilogue.kept_shape
        self._kept_strides = (
            View("", 0, kept, dense_strides(kept, order), context.dtype).broadcast(kept).strides
        )
        self._field_stride = round_up(prod(capacities(kept)), 2 * context.lanes)
        self._stores: list[tuple[int, View]] = []
        self._accumulators: dict[tuple[int, type[Accumulator]], Address] = {}
        for slot, output in zip(epilogue.formula.results, epilogue.outputs, strict=True):
            if output.reduction is None:
                self._stores.append((slot, output.view))
            else:
                state = self._state(slot, ACCUMULATORS[output.reduction])
                self._add_finish(state, output, product(kept), order)

    def _state(self, slot: int, accumulator: type[Accumulator]) -> Address:
        if (slot, accumulator) not in self._accumulators:
            count = self._copies * accumulator.field_count * self._field_stride
            self._accumulators[slot, accumulator] = state = self._context.reserve(
                count * _DOUBLE_BYTES
            )
            record = _FillRecord[Field](state, count, accumulator.initial)
            self.prepare.append(Launch(Fill(), record, self._context.threads_for(count // 4)))
        return self._accumulators[slot, accumulator]

    def _add_finish(
        self, state: Address, output: Output, count: Size, order: Sequence[int]
    ) -> None:
        context, view = self._context, output.view
        assert output.reduction
        # Reserved either way, since scratch must not depend on strides.
        destination = spare = context.reserve(self._field_stride * context.item_bytes)
        if view.is_dense(order):
            destination = Address.of(view)
        else:
            offset = spare.offset_bytes // context.item_bytes
            self.to_scatter.append(
                (View(spare.buffer, offset, view.shape, self._kept_strides, context.dtype), view)
            )
        record = _MergeRecord[Field](state, self._field_stride, self._copies, count, destination)
        threads = context.threads_for(self._copies * self._field_stride)
        self.finish.append(Launch(MergePartials(context.dtype, output.reduction), record, threads))

    @property
    def all_strides(self) -> list[Strides]:
        rank = len(self._epilogue.shape)
        strides = [strides_of(operand, rank) for operand in self._epilogue.operands]
        strides += [view.strides for _, view in self._stores]
        return strides + [self._kept_strides] * bool(self._accumulators)

    def descriptors(
        self, along_loops: Callable[[Strides], Strides]
    ) -> tuple[list[Descriptor], list[Descriptor]]:
        """Of the operands, and of the results that are stored element by element."""
        epilogue = self._epilogue
        inputs = [
            operand_descriptor(operand, along_loops(strides_of(operand, len(epilogue.shape))))
            for operand in epilogue.operands
        ]
        outputs = [operand_descriptor(view, along_loops(view.strides)) for _, view in self._stores]
        return inputs, outputs

    def call(
        self, along_loops: Callable[[Strides], Strides], *, from_tile: bool
    ) -> ElementwiseCall[Field]:
        """`along_loops` turns strides by axis into strides by loop."""
        inputs, outputs = self.descriptors(along_loops)
        for (_, accumulator), state in self._accumulators.items():
            words = state, self._field_stride, accumulator.field_count * self._field_stride
            outputs.append(
                memory_descriptor(None, words, along_loops(self._kept_strides), accumulator)
            )
        results = tuple(slot for slot, _ in (*self._stores, *self._accumulators))
        formula = replace(self._epilogue.formula, results=results)
        return elementwise_call(self._context.dtype, formula, [TILE] * from_tile + inputs, outputs)


class _FillRecord(NamedTuple, Generic[F]):
    start: F
    length: F
    number: F


@dataclass(frozen=True)
class Fill(Kernel):
    """Sets whole vectors of float64 to one number."""

    dtype: str = "float64"

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        args = code.record(_FillRecord[Int], address)
        vector = args.number.reinterpret(DOUBLE).splat(code.lanes)
        with code.loop(*thread_range(args.length // code.lanes, thread, threads)) as index:
            (code.pointer(args.start) + index * code.lanes).store(vector)


class _MergeRecord(NamedTuple, Generic[F]):
    state: F
    field_stride: F
    copies: F
    length: F
    destination: F


@dataclass(frozen=True)
class MergePartials(Kernel):
    """Combines the threads' partial results, in a fixed order, into a dense result."""

    dtype: str
    reduction: Reduction

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        args, accumulator = code.record(_MergeRecord[Int], address), ACCUMULATORS[self.reduction]
        with code.loop(
            *thread_range(args.length.ceiling_division(code.lanes), thread, threads)
        ) as index:
            first = index * code.lanes

            def for_each_copy(visit: Callable[[Partials], None]) -> None:
                with code.loop(0, args.copies) as copy:
                    offset = copy * args.field_stride * accumulator.field_count + first
                    start = code.pointer(args.state, DOUBLE) + offset
                    visit(Partials(code, start, args.field_stride, mask=None, per_lane=True))

            result = accumulator.merge(code, for_each_copy, self.reduction).to(code.element)
            (code.pointer(args.destination) + first).store(
                result, code.first_lanes(args.length - first)
            )
