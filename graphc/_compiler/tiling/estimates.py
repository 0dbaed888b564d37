"""Estimates the arena and the work of a schedule of loops, without unrolling them.

A value that passes from one tiled loop to others along the same axis is kept as separate tiles. It
then shrinks as its last reader goes through it, while that loop's results grow. So a loop needs

    what is live at its start + its results - the bytes that change hands in that way
    + the rows that wait for a lagging reader + the peak of its body on one tile.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from backends.sizes import ceiling_division
from graphc._compiler.recomputation import COST_OF_A_BYTE, COST_OF_A_KERNEL
from graphc._compiler.tiling.expressions import Read
from graphc._compiler.tiling.loops import Loop, Step, Value
from graphc._compiler.tiling.reductions import TILES_TO_MERGE
from graphc._ir.types import TensorType
from planner.packing import Block, live_sizes

# Other counts would straddle the samples of a flattened batch, which no estimate allows for.
COUNTS = 2, 4, 8, 16, 32, 64, 128, 256
# In extra work. Operations take time to plan and compile too, whatever their size.
_PRICE_OF_AN_OPERATION = 1e-5
_FEW_OPERATIONS = 300


class Tiling(NamedTuple):
    loops: Sequence[Loop]
    tiled: Mapping[Loop, int]  # with about how many tiles each has
    peak_bytes: int
    extra_work: float  # as a share of the plain program's
    operations: int

    @property
    def price(self) -> float:
        return self.extra_work + _PRICE_OF_AN_OPERATION * self.operations

    @property
    def splits_symbolic_size(self) -> bool:
        return any(step.expression.is_symbolic for loop in self.tiled for step in loop.steps)


def stays_in_tiles(value: Value, tiled: Container[Loop]) -> bool:
    """If not, it has to be in one piece."""
    return (
        value.axis is not None
        and value.producer.loop in tiled
        and all(read.axis == value.axis and step.loop in tiled for step, read in value.reads)
    )


@dataclass(eq=False, slots=True)
class _Lifetime:
    """Of values that share a storage, such as a concat and its inputs."""

    start: int
    end: int
    size_bytes: int


class _Tiles(NamedTuple):
    """What a loop takes at some count of tiles, beside the tensors that pass in and out."""

    size_bytes: int
    cost: float
    operations: int

    @property
    def headroom_bytes(self) -> int:
        """Large tiles leave large gaps in the arena. Room for those is kept where it is cheap."""
        return self.size_bytes // 2 if self.operations < _FEW_OPERATIONS else 0


class Estimator:
    def __init__(self, loops: Sequence[Loop], recomputation_cost: int, plain_cost: int) -> None:
        self.loops, self._plain_cost = loops, plain_cost
        self.recomputed_work = recomputation_cost / plain_cost
        steps = [step for loop in loops for step in loop.steps]
        self._positions = {step: position for position, step in enumerate(steps)}
        self._lifetimes = self._find_lifetimes(steps)
        blocks = [Block(x.start, x.end, x.size_bytes) for x in set(self._lifetimes.values())]
        blocks.append(Block(0, len(steps), 0))
        self._live = live_sizes(blocks)
        self._entering = live_sizes([x._replace(start=x.start + 1) for x in blocks])
        self._whole_bytes = {loop: max(map(self._bytes_during, loop.steps)) for loop in loops}
        # The most that passes between two loops, which no count of tiles can lower.
        self.passing_bytes = max(self._entering[self._positions[x.steps[0]]] for x in loops)
        self._tiles: dict[tuple[Loop, int], _Tiles] = {}
        self._passing: dict[Loop, tuple[list[Value], list[Value]]] = {}

    def _find_lifetimes(self, steps: Sequence[Step]) -> dict[Value, _Lifetime]:
        lifetimes: dict[Value, _Lifetime] = {}
        latest: dict[int, _Lifetime] = {}
        for position, step in enumerate(steps):
            for value in step.writes:
                own = latest.get(value.storage)
                if own is None or own.end <= position:
                    own = latest[value.storage] = _Lifetime(position, position + 1, 0)
                own.end = max([own.end, *(self._positions[x] + 1 for x, _ in value.reads)])
                own.size_bytes = max(own.size_bytes, value.size_bytes)
                lifetimes[value] = own
        return lifetimes

    def _bytes_during(self, step: Step) -> int:
        position = self._positions[step]
        lifetimes = (self._lifetimes[x] for x, _ in step.reads if x.number in step.op.overwrites)
        dying = (x.size_bytes for x in lifetimes if x.end == position + 1)
        return self._live[position] + step.op.scratch_bytes - max(dying, default=0)

    def estimate(self, limit_bytes: float, threshold_bytes: float, least_count: int) -> Tiling:
        """Loops above the threshold are tiled, each as coarsely as keeps it within the limit.

        A loop frees its inputs in the tiles that an earlier one made, so `least_count` helps it.
        """
        large = (loop for loop, size in self._whole_bytes.items() if size > threshold_bytes)
        counts = {loop: 1 for loop in large if loop.size > 1}
        peak_bytes, cost, operations = 0, 0.0, len(self._positions)
        for loop in self.loops:
            size_bytes = self._whole_bytes[loop]
            if loop in counts:
                ends_bytes, dying = self._ends_bytes(loop, counts)
                for count in (x for x in COUNTS if x >= least_count):
                    tiles = self._tiles.get((loop, count)) or _estimate_tiles(loop, count)
                    self._tiles[loop, count], counts[loop] = tiles, count
                    lingering = (x.size_bytes // min(counts[x.producer.loop], count) for x in dying)
                    size_bytes = ends_bytes + sum(lingering) + tiles.size_bytes
                    if size_bytes + tiles.headroom_bytes <= limit_bytes or count >= loop.size:
                        break
                cost, operations = cost + tiles.cost, operations + tiles.operations
            peak_bytes = max(peak_bytes, size_bytes)
        extra_work = self.recomputed_work + cost / self._plain_cost
        return Tiling(self.loops, counts, peak_bytes, extra_work, operations)

    def _ends_bytes(self, loop: Loop, tiled: Container[Loop]) -> tuple[int, list[Value]]:
        """The more of what is live at its two ends, and the values that it frees tile by tile."""
        start, end = self._positions[loop.steps[0]], self._positions[loop.steps[-1]] + 1
        if loop not in self._passing:
            read = dict.fromkeys(x for step in loop.steps for x, _ in step.reads)
            written = (x for step in loop.steps for x in step.writes)
            self._passing[loop] = (
                [x for x in read if x.producer.loop is not loop and self._lifetimes[x].end <= end],
                [x for x in written if self._lifetimes[x].end > end],
            )
        dying, born = self._passing[loop]
        new = {own for x in born if (own := self._lifetimes[x]).start >= start}
        dying, born = ([x for x in own if stays_in_tiles(x, tiled)] for own in (dying, born))
        shared_bytes = min(sum(x.size_bytes for x in own) for own in (dying, born))
        size_bytes = self._entering[start] + sum(x.size_bytes for x in new) - shared_bytes
        return size_bytes, dying if shared_bytes else []


def _estimate_tiles(loop: Loop, count: int) -> _Tiles:
    rows = loop.tile_size(count)
    share, count = min(rows / loop.size, 1), ceiling_division(loop.size, rows)
    positions = {step: position for position, step in enumerate(loop.steps)}
    changes = [0.0] * (len(loop.steps) + 1)  # in the live bytes of one iteration, at each step
    waiting_bytes = moved_bytes = 0.0
    operations = 0

    def hold(size_bytes: float, start: int, end: int) -> None:
        changes[start] += size_bytes
        changes[end + 1] -= size_bytes

    for position, step in enumerate(loop.steps):
        own_share = max(share, 1 / step.expression.size, step.burst)
        sum_bytes = _partial_sum_bytes(step)
        hold(step.op.scratch_bytes + sum_bytes, position, position)
        own_operations = 1.0
        if step.sum_array:
            own_operations += 1
        elif step.expression.sums_root:
            is_counted = step.writes[0].size_bytes and not step.expression.members
            waiting_bytes += 0 if is_counted else sum_bytes
        elif any(x.axis is None for x in step.writes):
            own_operations += 1 / TILES_TO_MERGE
        for value in (x for x in step.writes if x.axis is not None):
            reads = [(x, read) for x, read in value.reads if x.loop is loop]
            last = max((positions[x] for x, _ in reads), default=position)
            delay = max((x.lag + read.behind - step.lag for x, read in reads), default=0)
            hold(value.size_bytes * min(own_share + min(delay, share), 1), position, last)
            if delay > 0 and not value.is_kept:
                waiting_bytes += value.size_bytes * min(delay + share / 2 * (2 * delay > share), 1)
                moved_bytes += 4 * value.size_bytes * min(delay / share, 0.5)
                own_operations += 3
        for value, read in dict(step.reads).items():
            if _is_stitched(value, step, read, share):
                window = min(own_share + read.ahead + read.behind, 1)
                hold(value.size_bytes * window, position, position)
                moved_bytes += value.size_bytes
                own_operations += 1
        repeats = min(count, step.expression.size, round(1 / (step.burst or 1 / count))) - 1
        moved_bytes += 4 * repeats * (sum_bytes + _whole_operand_bytes(step))
        operations += int(repeats * own_operations)
    cost = COST_OF_A_BYTE * moved_bytes + 2 * COST_OF_A_KERNEL * operations
    return _Tiles(int(waiting_bytes + max(accumulate(changes))), cost, operations)


def _is_stitched(value: Value, step: Step, read: Read, share: float) -> bool:
    """Whether the rows that the step reads probably have to be copied out of several tiles."""
    if value.axis is None or read.axis is None:
        return False
    if value.producer.loop is not step.loop:
        return bool(step.lag or read.ahead or read.behind or value.producer.lag)
    return step.lag + read.behind - value.producer.lag > (0 if value.is_kept else share)


def _partial_sum_bytes(step: Step) -> int:
    root = step.expression.group.root
    return (
        TensorType(root.shape, root.dtype).size_bytes if root and step.expression.sums_root else 0
    )


def _whole_operand_bytes(step: Step) -> int:
    """Such as a weight, which each tile packs again."""
    expression = step.expression
    if expression.root is None:
        return 0
    operands = (expression.terms[x] for x in expression.terms[expression.root].inputs or ())
    return sum(
        TensorType(x.node.shape, x.node.dtype).size_bytes for x in operands if x.axis is None
    )
