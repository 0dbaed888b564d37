"""Unrolls the loops of a tiling into a fused program, with a group for each tile of each step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

from backends.sizes import capacities
from graphc._compiler.executable import Executable
from graphc._compiler.fusion import FusedProgram, Split
from graphc._compiler.tiling.buffers import TiledBuffer, slice_along
from graphc._compiler.tiling.building import ProgramBuilder
from graphc._compiler.tiling.estimates import Tiling, stays_in_tiles
from graphc._compiler.tiling.expressions import follow
from graphc._compiler.tiling.loops import Loop, Step, Value
from graphc._compiler.tiling.tiles import StepEmitter
from graphc._ir.graph import Node
from graphc._ir.primitives.boundary import Store

Spans = Mapping[Step, Sequence[range]]  # of each step, in each iteration


def unroll(tiling: Tiling, baseline: Executable) -> FusedProgram:
    unroller = _Unroller(tiling, baseline)
    for number, loop in enumerate(tiling.loops):
        steps = [x for x in loop.steps if loop in tiling.tiled and not unroller.stores_in_place(x)]
        if steps:
            unroller.run_tiled(steps, loop, number)
        for step in loop.steps:
            if step not in steps:
                unroller.run_whole(step)
    return unroller.builder.finish()


class _Unroller:
    def __init__(self, tiling: Tiling, baseline: Executable) -> None:
        self._tiling = tiling
        self.builder = ProgramBuilder(baseline, fixes_sizes=tiling.splits_symbolic_size)
        self._wholes: dict[Value, Node] = {}
        self._buffers: dict[Value, TiledBuffer] = {}

    def stores_in_place(self, step: Step) -> bool:
        """A value that has to be whole can lie in the array that it is stored in."""
        return isinstance(step.expression.group.leader.primitive, Store) and any(
            not x.size_bytes and not stays_in_tiles(x, self._tiling.tiled) for x, _ in step.reads
        )

    def _fetch(self, value: Value, axis: int | None, span: range) -> Node:
        if value not in self._wholes:
            return self._buffers[value].read(span)
        return self._wholes[value] if axis is None else slice_along(self._wholes[value], axis, span)

    def run_whole(self, step: Step) -> None:
        results = StepEmitter(self.builder, step.unsplit(), self._fetch, {}).emit(range(1))
        self._wholes |= {value: results[value.node] for value in step.writes}

    def run_tiled(self, steps: Sequence[Step], loop: Loop, number: int) -> None:
        spans = _schedule_tiles(steps, loop.tile_size(self._tiling.tiled[loop]), loop.size)
        emitters = {step: self._prepare(step, spans[step], number) for step in steps}
        reads: dict[Value, list[Sequence[range]]] = defaultdict(list)
        for step in steps:
            for value, read in step.reads:
                if value in self._buffers:
                    reads[value].append([follow(read.path, span) for span in spans[step]])
        expiring = defaultdict(list)  # by the last reader
        for value, own in reads.items():
            if value.producer in spans and not value.is_kept:
                expiring[value.reads[-1][0]].append((value, _first_rows_to_come(own)))

        for iteration in range(len(spans[steps[0]])):
            for value, own in reads.items():
                new = spans[value.producer][iteration] if value.producer in spans else None
                self._buffers[value].expect((x[iteration] for x in own), new)
            for step in steps:
                if span := spans[step][iteration]:
                    self._keep(step, span, emitters[step].emit(span))
                for value, starts in expiring.get(step, ()):
                    self._buffers[value].keep_from(starts[iteration])

        for value in (x for step in steps for x in step.writes if x.axis is not None):
            is_read_later = any(step not in spans for step, _ in value.reads)
            if is_read_later and not stays_in_tiles(value, self._tiling.tiled):
                join = partial(self.builder.join, value.node, None)
                self._wholes[value] = self._buffers.pop(value).whole(join)

    def _prepare(self, step: Step, spans: Sequence[range], loop: int) -> StepEmitter:
        assert step.expression.axis is not None
        sizes, splits = [len(span) for span in spans if span], {}
        for value in step.writes:
            shape = capacities(value.node.shape)
            splits[value.node] = split = Split(shape, value.axis, len(sizes), max(sizes), loop)
            if value.axis is not None:
                join = partial(self.builder.join, value.node, split)
                self._buffers[value] = TiledBuffer(
                    value.axis, join, is_bound=not value.size_bytes, is_kept=value.is_kept
                )
        return StepEmitter(self.builder, step, self._fetch, splits)

    def _keep(self, step: Step, span: range, results: Mapping[Node, Node]) -> None:
        for value in step.writes:
            if value.axis is not None:
                self._buffers[value].append(span, results[value.node])
            elif span.stop == step.expression.size:
                self._wholes[value] = results[value.node]


def _schedule_tiles(steps: Sequence[Step], rows: int, of_size: int) -> Spans:
    """Each step keeps its lag, but runs ahead of that wherever a reader needs it to.

    An iteration takes `rows` of an axis that has the size `of_size`, and as much of the others.
    """
    count = -(-of_size // rows) + int(max(step.lag for step in steps) * of_size / rows) + 1
    needed: dict[Step, list[int]] = {step: [0] * count for step in steps}
    spans = {}
    for step in reversed(steps):
        size = step.expression.size
        lag = round(step.lag * size)
        due = (min(n * rows * size // of_size - lag, size) for n in range(1, count))
        stops = list(accumulate(map(max, (*due, size), needed[step]), max, initial=0))
        spans[step] = own = list(map(range, stops, stops[1:]))
        for value, read in step.reads:
            if value.producer in needed:
                read_stops = (x.stop if (x := follow(read.path, span)) else 0 for span in own)
                needed[value.producer] = list(map(max, needed[value.producer], read_stops))
    return spans


def _first_rows_to_come(reads: Sequence[Sequence[range]]) -> list[int]:
    """After each iteration, the first row that a later one reads."""
    end = max(span.stop for own in reads for span in own)
    starts = [min((x.start for x in spans if x), default=end) for spans in zip(*reads, strict=True)]
    return list(accumulate(reversed(starts[1:]), min, initial=end))[::-1]
