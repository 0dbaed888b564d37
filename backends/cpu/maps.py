"""Lowers a Map: picks a loop order, merges what loops it can, and splits one among the threads.

if it reduces: initialise the partial results
on each thread:
    call the elementwise kernel, with the split loop cut down to this thread's range
if it reduces: merge the partial results, in the order of the threads
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Field, Launch, Stage
from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.elementwise import Span, call_elementwise
from backends.cpu.epilogues import LoweredEpilogue
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import Int
from backends.instructions import Epilogue
from backends.loops import PADDING, Loop, Strides, memory_order, merged_loops
from backends.sizes import capacities, capacity

F = TypeVar("F")

_MIN_RANK = 4  # so that most Maps, and convolutions, can share elementwise kernels
_MAX_PARTIAL_ELEMENTS = 4096


def lower_map(context: LoweringContext, epilogue: Epilogue) -> list[Stage]:
    threads = context.threads_for(prod(capacities(epilogue.shape)))
    kept = prod(capacities(epilogue.kept_shape))
    # If a reduction has few results, each thread gets a partial copy of them all. Otherwise there
    # is one copy, so the threads must split an axis that is not reduced.
    has_partials = kept <= _MAX_PARTIAL_ELEMENTS
    order = memory_order(epilogue)
    lowered = LoweredEpilogue(context, epilogue, order, copies=threads if has_partials else 1)
    loops = _loops(epilogue, order, lowered.all_strides)

    def along_loops(strides: Strides) -> Strides:
        return tuple(loop.stride(strides) for loop in loops)

    def parallelism(number: int) -> int:
        extent, axis = loops[number]
        if axis in epilogue.reduced_axes and not has_partials:
            return 0
        return min(capacity(extent) // _grain(context, number, loops), 8 * threads)

    split = max(range(len(loops)), key=lambda number: (parallelism(number), -number))
    record = _MapRecord[Field](
        *lowered.call(along_loops, from_tile=False),
        extents=tuple(loop.extent for loop in loops),
        split=split,
        grain=_grain(context, split, loops),
        copy_step=int(has_partials),
    )
    launch = Launch(ParallelMap(len(loops)), record, threads if parallelism(split) > 1 else 1)
    return [lowered.prepare, [launch], *finish_reductions(context, lowered)]


def finish_reductions(context: LoweringContext, lowered: LoweredEpilogue) -> list[Stage]:
    stages = [lowered.finish]
    for dense, destination in lowered.to_scatter:
        stages += lower_map(context, Epilogue.copying(dense, destination))
    return stages


def _grain(context: LoweringContext, number: int, loops: Sequence[Loop]) -> int:
    return context.lanes if number == len(loops) - 1 else 1


def _loops(epilogue: Epilogue, order: Sequence[int], all_strides: Sequence[Strides]) -> list[Loop]:
    *outer_loops, lanes = merged_loops(epilogue.shape, order, all_strides)
    if epilogue.reduced_axes:
        # An accumulator stays in registers along the last loop but one, so that must be reduced.
        reduced = [loop for loop in outer_loops if loop.axis in epilogue.reduced_axes]
        outer_loops = [loop for loop in outer_loops if loop not in reduced[-1:]]
        outer_loops += reduced[-1:] or [PADDING]
    return [*[PADDING] * (_MIN_RANK - 1 - len(outer_loops)), *outer_loops, lanes]


class _MapRecord(NamedTuple, Generic[F]):
    elementwise: F
    descriptors: F
    extents: F
    split: F  # the loop that the threads split, in multiples of `grain`
    grain: F
    copy_step: F  # 1 if each thread has its own partial results, else 0


@dataclass(frozen=True)
class ParallelMap(Kernel):
    """Calls an elementwise kernel on this thread's range of the split loop."""

    rank: int
    dtype: str = "float32"

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        args = code.record(_MapRecord[Int], address)
        extents = code.words(args.extents)
        whole = extents[args.split]
        first, last = thread_range(whole.ceiling_division(args.grain), thread, threads)
        start, stop = first * args.grain, (last * args.grain).minimum(whole)
        spans = [
            Span(
                origin=args.split.equals(axis).choose(start, 0),
                extent=args.split.equals(axis).choose(stop - start, extents[axis]),
            )
            for axis in range(self.rank)
        ]
        with code.when(start < stop):
            call_elementwise(
                code,
                args.elementwise,
                args.descriptors,
                spans,
                copy=thread * args.copy_step,
                tile=code.word(0),
            )
