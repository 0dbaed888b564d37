"""Lowers an epilogue: its block call, and the launches that start and finish its statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import TILE, BlockCall, Port, block_call, memory_port, operand_port
from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.records import Address, Field, Launch, Stage, Workshop
from backends.cpu.tallies import TALLIES, Fields, Tally
from backends.cpu.values import DOUBLE, Value
from backends.instructions import Epilogue, Output, Reduction
from backends.loops import Strides, strides_of
from backends.sizes import Size, capacities, product, round_up
from backends.views import View, dense_strides

F = TypeVar("F")

_DOUBLE_BYTES = 8


class LoweredEpilogue:
    """`order` lists the axes from outermost to innermost, and `copies` threads tally apart."""

    def __init__(
        self, shop: Workshop, epilogue: Epilogue, order: Sequence[int], copies: int
    ) -> None:
        self._shop, self._epilogue, self._copies = shop, epilogue, copies
        self.prepare: Stage = []
        self.finish: Stage = []
        # Results that could not be written in place, as (dense copy in scratch, destination).
        self.to_scatter: list[tuple[View, View]] = []

        kept = epilogue.kept_shape
        self._kept_strides = (
            View("", 0, kept, dense_strides(kept, order), shop.dtype).broadcast(kept).strides
        )
        self._field_stride = round_up(prod(capacities(kept)), 2 * shop.lanes)
        self._stores: list[tuple[int, View]] = []
        self._tallies: dict[tuple[int, type[Tally]], Address] = {}
        for slot, output in zip(epilogue.formula.results, epilogue.outputs, strict=True):
            if output.reduction is None:
                self._stores.append((slot, output.view))
            else:
                state = self._state(slot, TALLIES[output.reduction])
                self._add_finish(state, output, product(kept), order)

    def _state(self, slot: int, tally: type[Tally]) -> Address:
        if (slot, tally) not in self._tallies:
            count = self._copies * tally.field_count * self._field_stride
            self._tallies[slot, tally] = state = self._shop.reserve(count * _DOUBLE_BYTES)
            record = _Filling[Field](state, count, tally.initial)
            self.prepare.append(Launch(Fill(), record, self._shop.threads_for(count // 4)))
        return self._tallies[slot, tally]

    def _add_finish(
        self, state: Address, output: Output, count: Size, order: Sequence[int]
    ) -> None:
        shop, view = self._shop, output.view
        assert output.reduction
        # Reserved either way, since scratch must not depend on strides.
        destination = spare = shop.reserve(self._field_stride * shop.item_bytes)
        if view.is_dense(order):
            destination = Address.of(view, shop.dtype)
        else:
            offset = spare.offset_bytes // shop.item_bytes
            self.to_scatter.append(
                (View(spare.buffer, offset, view.shape, self._kept_strides, shop.dtype), view)
            )
        record = _Merging[Field](state, self._field_stride, self._copies, count, destination)
        threads = shop.threads_for(self._copies * self._field_stride)
        self.finish.append(Launch(Merge(shop.dtype, output.reduction), record, threads))

    @property
    def all_strides(self) -> list[Strides]:
        rank = len(self._epilogue.shape)
        strides = [strides_of(operand, rank) for operand in self._epilogue.operands]
        strides += [view.strides for _, view in self._stores]
        return strides + [self._kept_strides] * bool(self._tallies)

    def ports(self, along_loops: Callable[[Strides], Strides]) -> tuple[list[Port], list[Port]]:
        """Of the operands, and of the results that are stored cell by cell."""
        epilogue, dtype = self._epilogue, self._shop.dtype
        inputs = [
            operand_port(operand, along_loops(strides_of(operand, len(epilogue.shape))), dtype)
            for operand in epilogue.operands
        ]
        outputs = [operand_port(view, along_loops(view.strides), dtype) for _, view in self._stores]
        return inputs, outputs

    def call(
        self, along_loops: Callable[[Strides], Strides], *, from_tile: bool
    ) -> BlockCall[Field]:
        """`along_loops` turns strides by axis into strides by loop."""
        inputs, outputs = self.ports(along_loops)
        for (_, tally), state in self._tallies.items():
            words = state, self._field_stride, tally.field_count * self._field_stride
            outputs.append(memory_port(words, along_loops(self._kept_strides), tally))
        results = tuple(slot for slot, _ in (*self._stores, *self._tallies))
        formula = replace(self._epilogue.formula, results=results)
        return block_call(self._shop.dtype, formula, [TILE] * from_tile + inputs, outputs)


class _Filling(NamedTuple, Generic[F]):
    start: F
    length: F
    number: F


@dataclass(frozen=True)
class Fill(Kernel):
    """Sets whole vectors of float64 to one number."""

    dtype: str = "float64"

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Filling[Value], address)
        vector = job.number.reinterpret(DOUBLE).splat(code.lanes)
        with code.loop(*share(job.length // code.lanes, thread, threads)) as index:
            (code.pointer(job.start) + index * code.lanes).store(vector)


class _Merging(NamedTuple, Generic[F]):
    state: F
    field_stride: F
    copies: F
    length: F
    destination: F


@dataclass(frozen=True)
class Merge(Kernel):
    """Turns the threads' tallies, in a fixed order, into a dense statistic."""

    dtype: str
    reduction: Reduction

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job, tally = code.record(_Merging[Value], address), TALLIES[self.reduction]
        with code.loop(*share(job.length.ceiling_division(code.lanes), thread, threads)) as index:
            first = index * code.lanes

            def for_each_copy(visit: Callable[[Fields], None]) -> None:
                with code.loop(0, job.copies) as copy:
                    offset = copy * job.field_stride * tally.field_count + first
                    start = code.pointer(job.state, DOUBLE) + offset
                    visit(Fields(code, start, job.field_stride, mask=None, per_lane=True))

            result = tally.merge(code, for_each_copy, self.reduction).to(code.element)
            (code.pointer(job.destination) + first).store(
                result, code.first_lanes(job.length - first)
            )
