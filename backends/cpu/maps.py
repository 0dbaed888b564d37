"""Lowers a Map: picks a loop order, merges what loops it can, and splits one among the threads."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import Span, call_block
from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.epilogues import LoweredEpilogue
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.values import Value
from backends.instructions import Epilogue
from backends.loops import PADDING, Loop, Strides, memory_order, merged_loops
from backends.sizes import capacities, capacity

F = TypeVar("F")

_LEAST_RANK = 4  # so that most Maps, and convolutions, can share block kernels
_MOST_CELLS_TO_TALLY_APART = 4096


def lower_map(shop: Workshop, epilogue: Epilogue) -> list[Stage]:
    threads = shop.threads_for(prod(capacities(epilogue.shape)))
    kept = prod(capacities(epilogue.kept_shape))
    # Many results are shared out among the threads. A few are tallied by each and then merged.
    tally_apart = kept <= _MOST_CELLS_TO_TALLY_APART
    order = memory_order(epilogue)
    lowered = LoweredEpilogue(shop, epilogue, order, copies=threads if tally_apart else 1)
    loops = _loops(epilogue, order, lowered.all_strides)

    def along_loops(strides: Strides) -> Strides:
        return tuple(loop.stride(strides) for loop in loops)

    def parallelism(number: int) -> int:
        extent, axis = loops[number]
        if axis in epilogue.reduced_axes and not tally_apart:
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


def finish_statistics(shop: Workshop, lowered: LoweredEpilogue) -> list[Stage]:
    stages = [lowered.finish]
    for dense, destination in lowered.to_scatter:
        stages += lower_map(shop, Epilogue.copying(dense, destination))
    return stages


def _grain(shop: Workshop, number: int, loops: Sequence[Loop]) -> int:
    return shop.lanes if number == len(loops) - 1 else 1


def _loops(epilogue: Epilogue, order: Sequence[int], all_strides: Sequence[Strides]) -> list[Loop]:
    *outer_loops, lanes = merged_loops(epilogue.shape, order, all_strides)
    if epilogue.reduced_axes:
        # A tally stays in registers along the rows, so those must be reduced.
        reduced = [loop for loop in outer_loops if loop.axis in epilogue.reduced_axes]
        outer_loops = [loop for loop in outer_loops if loop not in reduced[-1:]]
        outer_loops += reduced[-1:] or [PADDING]
    return [*[PADDING] * (_LEAST_RANK - 1 - len(outer_loops)), *outer_loops, lanes]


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
