"""Searches for the least recomputation that brings a program's arena under a limit.

The planner's rehearsal is quick, but knows no offsets and only guesses at overwriting. So it just
proposes, under caps from one fixed ladder, and a promising proposal is then planned in full. As all
searches use the same ladder, a limit below the smallest plan's size finds no other plan by luck.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from itertools import count

from graphc._compiler.executable import Executable, assign_buffers
from graphc._compiler.lowering import lower
from graphc._compiler.recomputation import Recomputation
from planner.eviction import Remakes, choose_remakes

_RUNG_RATIO = 0.98
# A proposal may stay under a size although its cap is this many rungs above.
_SPARE_RUNGS = 4
# Recomputation may cost this many plain steps. Past that, time buys almost no more memory.
_MOST_EXTRA_WORK = 3


def recompute_within(plain: Executable, limit_bytes: int) -> Executable:
    """An executable whose arena is within the limit, or else the smallest that can be found."""
    ladder = _Ladder(plain)
    return ladder.first_within(limit_bytes) or ladder.smallest()


class _Ladder:
    """Rung 0 is the plain program, and each further one has a lower cap."""

    def __init__(self, plain: Executable) -> None:
        self._plain = plain
        self._recomputation = Recomputation(plain)
        workload = self._recomputation.workload
        self._plain_cost = sum(step.cost for step in workload.steps)
        uncapped = choose_remakes(workload, math.inf, 0)
        assert uncapped
        self._top_bytes = uncapped.peak_bytes
        self._propose = cache(self._rehearse)
        self._arena_bytes = {uncapped.before_steps: plain.arena_bytes}  # of what was tried
        self._best = plain

    def first_within(self, limit_bytes: int) -> Executable | None:
        target_bytes = limit_bytes
        for rung in count(self._first_rung(limit_bytes)):
            remakes = self._propose(rung)
            if remakes is None:
                break
            if remakes.peak_bytes <= target_bytes:
                excess_bytes = self._try(remakes) - limit_bytes
                if excess_bytes <= 0:
                    return self._best
                target_bytes = remakes.peak_bytes - excess_bytes
        return None

    def smallest(self) -> Executable:
        rungs = range(1, self._first_rung(1) + 1)
        rung = bisect_left(rungs, True, key=lambda rung: self._propose(rung) is None)
        while rung >= self._first_rung(self._best.arena_bytes):
            remakes = self._propose(rung)
            if remakes and remakes.peak_bytes < self._best.arena_bytes:
                self._try(remakes)
            rung -= 1
        return self._best

    def _first_rung(self, size_bytes: int) -> int:
        """The one with the highest cap that might give a plan of this size."""
        share = max(size_bytes, 1) / max(self._top_bytes, 1)
        return max(math.ceil(math.log(share, _RUNG_RATIO)) - _SPARE_RUNGS, 1)

    def _rehearse(self, rung: int) -> Remakes | None:
        cap_bytes = self._top_bytes * _RUNG_RATIO**rung
        most_cost = _MOST_EXTRA_WORK * self._plain_cost
        workload = self._recomputation.workload
        return choose_remakes(workload, cap_bytes, most_cost) if cap_bytes >= 1 else None

    def _try(self, remakes: Remakes) -> int:
        """The arena that a proposal needs. Only the best program is kept, as each is large."""
        if remakes.before_steps not in self._arena_bytes:
            fused = self._recomputation.apply(remakes)
            lowered = lower(fused, self._plain.target, earlier=self._plain.lowered)
            assignment = assign_buffers(lowered, self._plain.optimizations)
            self._arena_bytes[remakes.before_steps] = assignment.arena_bytes
            if assignment.arena_bytes < self._best.arena_bytes:
                self._best = replace(
                    self._plain,
                    fused=fused,
                    lowered=lowered,
                    assignment=assignment,
                    extra_work=remakes.cost / self._plain_cost,
                )
        return self._arena_bytes[remakes.before_steps]
