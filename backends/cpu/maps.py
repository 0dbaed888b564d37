"""Lowers a Map: picks a loop order, merges what loops it can, and splits one among the threads."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import Span, call_block, strides_of
from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.sinks import LoweredSink, Strides
from backends.cpu.values import Value
from backends.formula import IDENTITY
from backends.instructions import Output, Sink
from backends.sizes import Size, capacities, capacity
from backends.views import View

F = TypeVar("F")

_LEAST_RANK = 4  # so that most Maps, and convolutions, can share block kernels
_MOST_CELLS_TO_TALLY_APART = 4096


class _Loop(NamedTuple):
    extent: Size
    axis: int | None  # the innermost of the axes that it merges; None for a loop of padding


def lower_map(shop: Workshop, sink: Sink) -> list[Stage]:
    sizes = capacities(sink.shape)
    threads = shop.threads_for(prod(sizes))
    kept = prod(size for axis, size in enumerate(sizes) if axis not in sink.reduced_axes)
    # Many results are shared out among the threads. A few are tallied by each and then merged.
    tally_apart = kept <= _MOST_CELLS_TO_TALLY_APART
    order = _memory_order(sink)
    lowered = LoweredSink(shop, sink, order, copies=threads if tally_apart else 1)
    loops = _loops(sink, order, lowered.all_strides)

    def along_loops(strides: Strides) -> Strides:
        return tuple(0 if loop.axis is None else strides[loop.axis] for loop in loops)

    def parallelism(number: int) -> int:
        extent, axis = loops[number]
        if axis in sink.reduced_axes and not tally_apart:
            return 0
        return min(capacity(extent) // _grain(shop, number, loops), 8 * threads)

    split = max(range(len(loops)), key=lambda number: (parallelism(number), -number))
    record = _Mapping[Field](
        *lowered.call(along_loops, from_tile=False),
        extents=tuple(loop.extent for loop in loops),
        split=split,
        grain=_grain(shop, split, loops),
        copy_step=int(tally_apart),
    )
    launch = Launch(SplitBlock(len(loops)), record, threads if parallelism(split) > 1 else 1)
    return [lowered.prepare, [launch], *finish_statistics(shop, lowered)]


def finish_statistics(shop: Workshop, lowered: LoweredSink) -> list[Stage]:
    stages = [lowered.finish]
    for dense, destination in lowered.to_scatter:
        stages += lower_map(shop, Sink(dense.shape, (dense,), IDENTITY, (Output(destination),)))
    return stages


def _grain(shop: Workshop, number: int, loops: Sequence[_Loop]) -> int:
    return shop.lanes if number == len(loops) - 1 else 1


def _memory_order(sink: Sink) -> list[int]:
    """Follows the view that spans the most axes, and among equals the first to be written."""
    rank = len(sink.shape)
    views = [output.view for output in sink.outputs if output.statistic is None]
    views += [operand for operand in sink.operands if isinstance(operand, View)]
    leader = max(
        (view.broadcast(view.shape).strides for view in views),
        key=lambda strides: sum(map(bool, strides)),
        default=strides_of(sink.operands[0], rank),
    )
    return [0, *sorted(range(1, rank), key=lambda axis: -abs(leader[axis]) or -float("inf"))]


def _loops(sink: Sink, order: Sequence[int], all_strides: Sequence[Strides]) -> list[_Loop]:
    loops: list[_Loop] = []
    for axis in order:
        extent = sink.shape[axis]
        if extent == 1:
            continue
        outer = loops[-1].axis if loops else None
        if outer is not None and all(each[outer] == each[axis] * extent for each in all_strides):
            extent = loops.pop().extent * extent
        loops.append(_Loop(extent, axis))

    *outer_loops, lanes = loops or [_Loop(1, None)]
    if sink.reduced_axes:
        # A tally stays in registers along the rows, so those must be reduced.
        reduced = [loop for loop in outer_loops if loop.axis in sink.reduced_axes]
        outer_loops = [loop for loop in outer_loops if loop not in reduced[-1:]]
        outer_loops += reduced[-1:] or [_Loop(1, None)]
    return [*[_Loop(1, None)] * (_LEAST_RANK - 1 - len(outer_loops)), *outer_loops, lanes]


class _Mapping(NamedTuple, Generic[F]):
    block: F
    ports: F
    extents: F
    split: F  # the loop that is shared out, in multiples of `grain`
    grain: F
    copy_step: F


@dataclass(frozen=True)
class SplitBlock(Kernel):
    """Calls a block kernel on this thread's share of the cells."""

    rank: int
    dtype: str = "float32"

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Mapping[Value], address)
        extents = code.words(job.extents)
        whole = extents[job.split]
        first, last = share(whole.ceiling_division(job.grain), thread, threads)
        start, stop = first * job.grain, (last * job.grain).minimum(whole)
        box = [
            Span(
                origin=job.split.equals(axis).choose(start, 0),
                extent=job.split.equals(axis).choose(stop - start, extents[axis]),
            )
            for axis in range(self.rank)
        ]
        with code.when(start < stop):
            call_block(
                code, job.block, job.ports, box, copy=thread * job.copy_step, tile=code.word(0)
            )
