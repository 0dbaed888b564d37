"""Divides a schedule into loops over tiles, and skews each of them.

A step that has an axis joins the open loop, unless it needs more of that loop's results than their
next tiles. One that has no axis is hoisted above the loop, or sunk below it if it has to be.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise

from backends.sizes import element_count
from graphc._compiler.tiling.expressions import Read, TileExpression
from graphc._ir.graph import Node
from graphc._ir.primitives.boundary import ArrayKey, Store
from graphc._ir.program import Phase
from planner.eviction import Op

_SMALL_SUM_RATIO = 512  # one that is so much smaller than its operands is not worth a store a tile
_MAX_AHEAD = 0.75  # a step that would lag by more of its axis starts a loop


@dataclass(eq=False, slots=True)
class Value:
    """A stored node as one step computes it. Each recomputation gives another value."""

    node: Node
    number: int  # these two are as in `planner.eviction`
    storage: int
    size_bytes: int  # in the arena, so 0 if it lies in a bound array
    producer: Step
    axis: int | None
    reads: list[tuple[Step, Read]] = field(default_factory=list)

    @property
    def is_kept(self) -> bool:
        """Whether it outlives its loop."""
        return any(step.loop is not self.producer.loop for step, _ in self.reads)


@dataclass(eq=False, slots=True)
class Step:
    expression: TileExpression
    phase: Phase
    op: Op
    reads: list[tuple[Value, Read]] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    loop: Loop = field(init=False)
    lag: float = 0  # behind the front of its loop, as a share of its axis
    burst: float = 0  # the least share that it computes at once, for the sake of a later step

    @property
    def sum_array(self) -> ArrayKey | None:
        """The bound array in which it adds up partial sums, if they are large and end up there."""
        group = self.expression.group
        if not self.expression.sums_root or group.members or self.writes[0].size_bytes:
            return None
        largest = max((element_count(x.node.shape) for x, _ in self.reads), default=0)
        match [x.expression.group.leader.primitive for x, _ in self.writes[0].reads]:
            case [Store(array)] if element_count(group.shape) * _SMALL_SUM_RATIO > largest:
                return array
        return None

    def unsplit(self) -> Step:
        """The same step, to be run whole. It keeps its loop, as one tile would."""
        whole = copy(self)
        whole.expression = self.expression.whole()
        return whole


@dataclass(eq=False)
class Loop:
    """Steps that can run tile by tile, or else a run of steps that have no axis."""

    steps: list[Step] = field(default_factory=list)

    @property
    def size(self) -> int:
        """Of its longest axis."""
        return max(step.expression.size for step in self.steps)

    def tile_size(self, count: int) -> int:
        """For about that many tiles. It is a round number, so that strides tend to divide it."""
        size = -(-self.size // count)
        unit = 1 << max(size.bit_length() - 3, 0)
        return size + -size % unit

    def append(self, step: Step) -> None:
        self.steps.append(step)
        step.loop = self

    def skew(self) -> None:
        """A step runs as early as it can if none in the loop reads it, or else as late."""
        for step in self.steps:
            own = (x.producer.lag + read.ahead for x, read in step.reads if x.producer.loop is self)
            step.lag = max(own, default=0)
        for step in reversed(self.steps):
            reads = [pair for x in step.writes for pair in x.reads if pair[0].loop is self]
            step.lag = min((x.lag - read.ahead for x, read in reads), default=step.lag)
            step.burst = max((max(x.burst, read.burst) for x, read in reads), default=0)


def form_loops(stretches: Iterable[Sequence[Step]]) -> tuple[list[Loop], list[Step]]:
    """The loops in order, and the steps that start one. Each stretch's first step does."""
    loops: list[Loop] = []
    starts = []
    for steps in (stage for stretch in stretches for stage in _stages(stretch)):
        for previous, step in pairwise((None, *steps)):
            assert step
            inner = [(x, read) for x, read in step.reads if x.producer.loop in loops[-2:]]
            if (
                previous is None
                or _must_follow(step, previous)
                or any(_waits(step, *pair) for pair in inner)
            ):
                loops += Loop(), Loop(), Loop()
                starts.append(step)
                inner = []
            hoisted, body, sunk = loops[-3:]
            (body if step.expression.axis is not None else sunk if inner else hoisted).append(step)
    for body in loops[1::3]:
        body.skew()
    return [loop for loop in loops if loop.steps], starts


def _stages(steps: Sequence[Step]) -> list[list[Step]]:
    """What is recomputed in order to be read whole comes first, such as attention's values.

    Left in its place it would end the loop there, with tensors live that were meant to be tiles.
    """
    barriers: dict[Step, int] = {}  # the most that lie between each step and the last
    for step in reversed(steps):
        reads = ((x, value, read) for value in step.writes for x, read in value.reads)
        counts = (barriers[x] + _waits(x, value, read) for x, value, read in reads if x in barriers)
        barriers[step] = max(counts, default=0)
    stages = defaultdict(list)
    for step in steps:
        stages[barriers[step] if step.expression.group.is_recomputed else 0].append(step)
    return [stages[count] for count in sorted(stages, reverse=True)]


def _waits(step: Step, value: Value, read: Read) -> bool:
    """Whether its first tile needs all of the value, or its far end, as that of a roll does."""
    is_aligned = value.axis is not None and value.axis == read.axis and read.ahead <= _MAX_AHEAD
    return step.expression.axis is not None and not is_aligned


def _must_follow(step: Step, previous: Step) -> bool:
    return step.phase is not previous.phase or step.expression.group.leader.primitive.has_effects
