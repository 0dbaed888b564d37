"""Chooses which values to evict and recompute, so that a schedule stays under a cap on live bytes.

This is dynamic tensor rematerialisation (Kirisame et al., 2021), simulated ahead of time, so that
the next use of each value is known:

    for step in schedule:
        missing = the step's inputs that are not resident, and theirs in turn, inputs first
        pin every storage that the step or the recomputation of `missing` uses
        for op in (the recomputations of `missing`, then the step):
            allocate its results
            while live bytes + its scratch > cap:
                evict the unpinned storage with the lowest score      # fail if there is none
            unpin its storages, and free those that no later step uses

    score = cost to recompute it / (its bytes * the steps from its last use to its next)

That cost includes the evicted values connected to it, which might have to be recomputed with it.

The result lists only what to recompute before each step. It needs no evictions: a recomputed value
becomes a new tensor, so buffer assignment sees for itself that the old one dies early.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple


class Op(NamedTuple):
    """A step of the schedule, or a recomputation. It names values by their index."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    scratch_bytes: int
    cost: int
    # Inputs whose storage its results reuse in place, if this is the last use of that storage.
    overwrites: tuple[int, ...] = ()


class Value(NamedTuple):
    storage: int  # an index into `Workload.storage_bytes`
    # The op that computes just this value again. If there is none, its storage is never evicted.
    recomputation: Op | None


class Workload:
    """A schedule, with its values numbered in the order that they are defined.

    A storage is what is allocated and evicted as a whole. It may hold several values, such as a
    concat and its inputs.
    """

    def __init__(
        self, steps: Sequence[Op], values: Sequence[Value], storage_bytes: Sequence[int]
    ) -> None:
        self.steps, self.values, self.storage_bytes = steps, values, storage_bytes
        self.uses, self.neighbours = self._find_uses(), self._find_neighbours()
        self.last_dependent_reads = self._find_last_dependent_reads()

    def _find_uses(self) -> list[list[int]]:
        """For each storage, the steps that read or write it."""
        uses: list[list[int]] = [[] for _ in self.storage_bytes]
        for index, step in enumerate(self.steps):
            for storage in {self.values[value].storage for value in step.reads + step.writes}:
                uses[storage].append(index)
        return uses

    def _find_neighbours(self) -> list[list[int]]:
        """For each value, those that it is recomputed from and those recomputed from it."""
        neighbours: list[list[int]] = [[] for _ in self.values]
        for value, (_, recomputation) in enumerate(self.values):
            for operand in recomputation.reads if recomputation else ():
                neighbours[value].append(operand)
                neighbours[operand].append(value)
        return neighbours

    def _find_last_dependent_reads(self) -> list[int]:
        """For each value, the last step that reads it or anything recomputable from it."""
        last = [0] * len(self.values)
        for index, step in enumerate(self.steps):
            for value in step.reads:
                last[value] = index
        for value, (_, recomputation) in reversed(list(enumerate(self.values))):
            for operand in recomputation.reads if recomputation else ():
                last[operand] = max(last[operand], last[value])
        return last


class RecomputationPlan(NamedTuple):
    before_steps: tuple[tuple[int, ...], ...]  # for each step, the values to recompute, in order
    cost: int  # of all the recomputations
    # It may be well under the cap, since an evicted storage counts as free from its last use on.
    peak_bytes: int


def choose_recomputations(
    workload: Workload, cap_bytes: float, cost_limit: int
) -> RecomputationPlan | None:
    """None if the simulation cannot stay under the cap, or recomputes more than `cost_limit`."""
    try:
        return _Simulation(workload, cap_bytes, cost_limit).run()
    except _OverLimitError:
        return None


def recompute_from(
    workload: Workload, first_step: int, evicted: Iterable[int]
) -> RecomputationPlan:
    """The plan that evicts just these values, where it can, before that step. It has no peak."""
    missing = {x: op for x in evicted if (op := workload.values[x].recomputation)}
    before_steps: list[tuple[int, ...]] = [()] * first_step
    cost = 0
    for step in workload.steps[first_step:]:
        needed, pending = [], list(step.reads)
        for value in pending:
            if op := missing.pop(value, None):
                needed.append(value)
                pending += op.reads
                cost += op.cost
        before_steps.append(tuple(sorted(needed)))
    return RecomputationPlan(tuple(before_steps), cost, 0)


class _Use(NamedTuple):
    step: int
    op: int  # its position among all the ops that have run, recomputations included


class _OverLimitError(Exception):
    pass


class _EvictedComponent:
    """A union-find set of evicted values that are connected by dependencies, and their total cost.

    Recomputing one of them tends to need the others, so the total estimates the cost of any one.
    A value that is recomputed takes its cost away, but the set is not split, even if that value
    was its only link. So the estimate errs on the high side.
    """

    # NetworkX's UnionFind is no faster, and importing it costs time and resident memory.
    def __init__(self, cost: int) -> None:
        self.cost, self._parent = cost, self

    def find(self) -> _EvictedComponent:
        """The root of the set. Only a root's `cost` is up to date."""
        component = self
        while component._parent is not component:
            component._parent = component._parent._parent
            component = component._parent
        return component

    def union(self, other: _EvictedComponent) -> None:
        """Both must be roots, and this one stays one."""
        other._parent = self
        self.cost += other.cost


class _Simulation:
    def __init__(self, workload: Workload, cap_bytes: float, cost_limit: int) -> None:
        self._workload, self._cap_bytes, self._cost_limit = workload, cap_bytes, cost_limit
        self._values = workload.values
        self._step = self._cost = self._live_bytes = 0
        # The change in live bytes at each op. An eviction is dated back to just after the
        # storage's last use, where buffer assignment will free it, so the sums give the real peak.
        self._live_deltas = [0]
        # For each allocated storage, the values in it, with the cost of recomputing each.
        self._resident: dict[int, dict[int, int]] = {}
        self._unevictable = {storage for storage, op in workload.values if op is None}
        self._components: dict[int, _EvictedComponent] = {}  # by evicted value
        self._pins: Counter[int] = Counter()  # by storage: this step's ops that have yet to use it
        self._last_uses: dict[int, _Use] = {}  # by storage
        # The candidates for eviction, as (score, storage). Scores change with every eviction
        # nearby, so they are updated lazily: see `_lowest_scoring`.
        self._heap: list[tuple[float, int]] = []
        self._queued_scores: dict[int, float] = {}  # a heap entry that disagrees is obsolete

    def run(self) -> RecomputationPlan:
        before_steps = []
        for index, step in enumerate(self._workload.steps):
            self._step = index
            missing = self._missing_ancestors(step.reads)
            recomputations = [op for value in missing if (op := self._values[value].recomputation)]
            self._cost += sum(op.cost for op in recomputations)
            if self._cost > self._cost_limit:
                raise _OverLimitError
            for op in (*recomputations, step):
                self._pins.update(self._storages(op))
            for op in (*recomputations, step):
                self._execute(op)
            before_steps.append(tuple(missing))
        peak_bytes = max(accumulate(self._live_deltas))
        return RecomputationPlan(tuple(before_steps), self._cost, peak_bytes)

    def _storages(self, op: Op) -> set[int]:
        return {self._values[value].storage for value in op.reads + op.writes}

    def _missing_ancestors(self, values: Iterable[int]) -> list[int]:
        """What must be recomputed for all these values to be resident, inputs first."""
        # This runs at every step and mostly finds nothing, so a NetworkX graph would not pay.
        missing: set[int] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            storage, op = self._values[value]
            if op and value not in missing and value not in self._resident.get(storage, ()):
                missing.add(value)
                pending += op.reads
        return sorted(missing)

    def _execute(self, op: Op) -> None:
        for value in op.writes:
            self._define(value)
        # An input that is overwritten in place needs no bytes beside those of the result.
        overwritten = {self._values[value].storage for value in op.overwrites}
        extra_bytes = op.scratch_bytes - sum(
            self._workload.storage_bytes[storage]
            for storage in overwritten
            if self._pins[storage] == 1 and self._has_no_later_use(storage)
        )
        while self._live_bytes + extra_bytes > self._cap_bytes:
            self._evict(self._lowest_scoring())
        use = _Use(self._step, len(self._live_deltas) - 1)
        self._live_deltas[-1] += extra_bytes
        self._live_deltas.append(-extra_bytes)

        for storage in sorted(self._storages(op)):
            self._pins[storage] -= 1
            self._last_uses[storage] = use
            if self._pins[storage] or storage not in self._resident:
                continue
            if self._has_no_later_use(storage):
                self._evict(storage)
            elif storage not in self._unevictable:
                self._enqueue(storage, 0)  # so that it is scored before the next eviction

    def _define(self, value: int) -> None:
        storage, recomputation = self._values[value]
        if storage not in self._resident:
            self._resident[storage] = {}
            self._live_bytes += self._workload.storage_bytes[storage]
            self._live_deltas[-1] += self._workload.storage_bytes[storage]
        cost = self._resident[storage][value] = recomputation.cost if recomputation else 0
        if component := self._components.pop(value, None):
            component.find().cost -= cost

    def _has_no_later_use(self, storage: int) -> bool:
        return self._workload.uses[storage][-1] <= self._step

    def _enqueue(self, storage: int, score: float) -> None:
        if self._queued_scores.get(storage) != score:
            self._queued_scores[storage] = score
            heappush(self._heap, (score, storage))

    def _lowest_scoring(self) -> int:
        """The top of the heap is scored afresh, and goes back into the heap if its score rose.

        A score that fell since it was queued goes unnoticed, so this is approximately the lowest.
        """
        while self._heap:
            queued_score, storage = heappop(self._heap)
            if self._queued_scores.get(storage) != queued_score:
                continue
            del self._queued_scores[storage]
            if storage in self._resident and not self._pins[storage]:
                score = self._score(storage)
                if score <= queued_score:
                    return storage
                self._enqueue(storage, score)
        raise _OverLimitError

    def _score(self, storage: int) -> float:
        """What evicting it would cost, for each byte freed and each step that the byte is free."""
        costs, uses = self._resident[storage], self._workload.uses[storage]
        cost = sum(costs.values()) + sum(x.cost for x in self._adjacent_components(costs))
        idle_steps = uses[bisect_right(uses, self._step)] - self._last_uses[storage].step
        return cost / (self._workload.storage_bytes[storage] * idle_steps)

    def _adjacent_components(self, values: Iterable[int]) -> set[_EvictedComponent]:
        neighbours = (other for value in values for other in self._workload.neighbours[value])
        return {self._components[x].find() for x in neighbours if x in self._components}

    def _evict(self, storage: int) -> None:
        """Also frees a dead storage, whose values may still be needed to recompute others."""
        workload = self._workload
        self._live_bytes -= workload.storage_bytes[storage]
        self._live_deltas[self._last_uses[storage].op + 1] -= workload.storage_bytes[storage]
        for value, cost in self._resident.pop(storage).items():
            may_be_needed = workload.last_dependent_reads[value] >= self._step
            if may_be_needed and storage not in self._unevictable:
                component = _EvictedComponent(cost)
                for other in self._adjacent_components([value]):
                    component.union(other)
                self._components[value] = component
