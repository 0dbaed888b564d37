"""Searches for the cheapest tiling whose arena is under a limit, or else for the smallest.

    for each choice of axes, and each set of places where loops end:
        for a few caps on the bytes that pass between loops, from the limit down:
            choose what to recompute under the cap
            give each loop the fewest tiles with which it is estimated to fit
    unroll the cheapest, lower it and assign buffers; if that is over the limit, aim lower

Estimates are quick, and unrolling is not. So the smallest tiling is chosen by estimates alone.
"""

import gc
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from graphc._compiler.executable import Executable, Obstacle, assign_buffers
from graphc._compiler.lowering import lower
from graphc._compiler.recomputation_search import MAX_EXTRA_WORK
from graphc._compiler.tiling.estimates import Estimator, Tiling
from graphc._compiler.tiling.obstacles import find_obstacle
from graphc._compiler.tiling.schedules import Cuts, Scheduler, schedulers
from graphc._compiler.tiling.unrolling import unroll
from graphc._support.concurrency import cached_property

_CAP_RATIO = 0.87  # of each level's cap to the one before
_LEVELS_BELOW = 4, 2, 1, 0, 7  # those that are tried, in order, counted from the limit's
_MAX_ATTEMPTS = 2
_MARGIN, _MAX_ERROR = 0.05, 0.2  # by which an estimate often, and seldom, falls short
# Each operation takes a millisecond to plan and compile, and 10 KiB that no budget counts.
_MAX_OPERATIONS = 30_000
# A schedule takes about a microsecond for each pair of a loop and a step. Effort is counted in such
# pairs, and not by the clock, so that a program always gets the same plan.
_MAX_EFFORT = 8_000_000
# The smallest tiling may be so much above the floor if that saves work, and tiles are not used at
# all unless they save as much.
_TOLERANCE = 0.05
# A loop frees its inputs only as finely as their loops made them, and only if those are tiled. So
# loops are tiled from a share of the limit on, in some least number of tiles. The first is safest.
_SETTINGS = (1 / 8, 32), (1 / 8, 8), (1 / 2, 32), (1 / 2, 8), (1, 8), (1, 2)


class _Candidates:
    """The schedules that one search looks at, until it has spent its effort."""

    def __init__(self, baseline: Executable, schedulers: Sequence[Scheduler]) -> None:
        # Caps are shares of the plain arena, so that like choices are made at every batch size.
        self._top_bytes = max(baseline.arena_bytes, 1)
        self._schedulers, self._step_count = schedulers, len(baseline.fused.groups)
        self._efforts: dict[tuple[Scheduler, Cuts, int], int] = {}

    def for_limit(self, limit_bytes: float) -> Iterator[Estimator]:
        first = math.ceil(math.log(max(limit_bytes, 1) / self._top_bytes, _CAP_RATIO))
        for scheduler in self._schedulers:
            for cuts in scheduler.cut_choices(limit_bytes * 0.8, limit_bytes / 16):
                yield from self._under_caps(scheduler, cuts, first)

    def _under_caps(self, scheduler: Scheduler, cuts: Cuts, first: int) -> Iterator[Estimator]:
        failed_level = math.inf
        for level in (first + below for below in _LEVELS_BELOW):
            if level < failed_level:
                self._efforts[scheduler, cuts, level] = len(cuts) * self._step_count
                if sum(self._efforts.values()) > _MAX_EFFORT:
                    return
                if estimator := scheduler.schedule(cuts, self._top_bytes * _CAP_RATIO**level):
                    yield estimator
                else:
                    failed_level = level


class TilingSearch:
    def __init__(self, baseline: Executable, whole_bytes: int) -> None:
        """The `baseline` recomputes nothing. Without tiles, the arena takes `whole_bytes`."""
        self._baseline, self._ceiling_bytes = baseline, whole_bytes * (1 - _TOLERANCE)
        self._array_bytes = sum(baseline.signature.array_bytes.values())
        self._schedulers = list(schedulers(baseline))
        self._scratch_sizes: dict[Hashable, int] = {}

    @property
    def obstacle(self) -> Obstacle:
        return find_obstacle(scheduler.plain_steps for scheduler in self._schedulers)

    def has_candidate(self, limit_bytes: int, most_work: float) -> bool:
        """Whether `cheapest` has one to try."""
        tiling = _cheapest_within(self._promising(limit_bytes), limit_bytes * (1 - _MARGIN))
        return tiling is not None and tiling.extra_work <= most_work

    def cheapest(self, limit_bytes: int, most_work: float = MAX_EXTRA_WORK) -> Executable | None:
        aim_bytes = limit_bytes * (1 - _MARGIN)
        for _ in range(_MAX_ATTEMPTS):
            tiling = _cheapest_within(self._promising(limit_bytes), aim_bytes)
            if tiling is None or tiling.extra_work > most_work:
                break
            executable = self._build(tiling)
            if executable.arena_bytes <= limit_bytes:
                return executable
            # The next will probably be underestimated by as much as this one.
            aim_bytes = tiling.peak_bytes * limit_bytes / executable.arena_bytes * (1 - _MARGIN)
            del executable
        return None

    def is_near_floor(self, limit_bytes: int) -> bool:
        """Whether the smallest tiling might not fit. A tile's scratch is only guessed at."""
        scratch_bytes = max(x.op.scratch_bytes for x in self._schedulers[0].plain_steps)
        near_bytes = max(limit_bytes - scratch_bytes, 0) / (1 + _MAX_ERROR)
        return self._smallest_tiling is None or self._smallest_tiling.peak_bytes > near_bytes

    def smallest(self) -> Executable | None:
        """None unless it is clearly smaller than the program can be without tiles."""
        executable = self._smallest_tiling and self._build(self._smallest_tiling)
        return executable if executable and executable.arena_bytes < self._ceiling_bytes else None

    def _slack(self, arena_bytes: float) -> float:
        """A small arena beside large arrays is not worth shrinking at any price."""
        return _TOLERANCE * min(arena_bytes + self._array_bytes, 4 * arena_bytes)

    @cached_property
    def _smallest_tiling(self) -> Tiling | None:
        """Lowers the limit for as long as one of its candidates is clearly smaller."""
        candidates, estimators = _Candidates(self._baseline, self._schedulers), []
        floor_bytes, limit_bytes, lowest = self._ceiling_bytes, math.inf, None
        while floor_bytes < limit_bytes:
            limit_bytes = floor_bytes
            for estimator in candidates.for_limit(limit_bytes * (1 - _TOLERANCE / 2)):
                estimators.append(estimator)
                if tiling := _lowest_below(estimator, limit_bytes):
                    lowest, floor_bytes = tiling, tiling.peak_bytes
                    break
        halfway_bytes = (floor_bytes + self._ceiling_bytes) / 2
        aim_bytes = min(floor_bytes + self._slack(floor_bytes), halfway_bytes)
        # Which loops are tiled follows from the limit, so this one may not find the lowest again.
        return lowest and (_cheapest_within(estimators, aim_bytes) or lowest)

    def _promising(self, limit_bytes: float) -> Iterator[Estimator]:
        return _Candidates(self._baseline, self._schedulers).for_limit(limit_bytes)

    def _build(self, tiling: Tiling) -> Executable:
        # What follows can set the process's peak memory, and the compiler pauses the collector.
        for scheduler in self._schedulers:
            scheduler.forget_estimators()
        gc.collect(generation=1)
        baseline = self._baseline
        fused = unroll(tiling, baseline)
        lowered = lower(fused, baseline.target, self._scratch_sizes)
        return replace(
            baseline,
            signature=replace(baseline.signature, is_fixed=tiling.splits_symbolic_size),
            fused=fused,
            lowered=lowered,
            assignment=assign_buffers(lowered, baseline.optimizations),
            extra_work=tiling.extra_work,
        )


def _fitting(estimator: Estimator, limit_bytes: float) -> Iterator[Tiling]:
    for share, least_count in _SETTINGS if estimator.passing_bytes <= limit_bytes else ():
        tiling = estimator.estimate(limit_bytes, limit_bytes * share, least_count)
        if tiling.peak_bytes <= limit_bytes:
            if tiling.extra_work <= MAX_EXTRA_WORK and tiling.operations <= _MAX_OPERATIONS:
                yield tiling
        elif (share, least_count) == _SETTINGS[0]:
            return


def _cheapest_within(estimators: Iterable[Estimator], limit_bytes: float) -> Tiling | None:
    best: Tiling | None = None
    for estimator in sorted(dict.fromkeys(estimators), key=lambda x: x.recomputed_work):
        if best and estimator.recomputed_work >= best.price:
            break
        tilings = (*filter(None, [best]), *_fitting(estimator, limit_bytes))
        best = min(tilings, key=lambda tiling: tiling.price, default=None)
    return best


def _lowest_below(estimator: Estimator, known_bytes: float) -> Tiling | None:
    """About the smallest of these loops, if that is clearly less than what is known."""
    low_bytes: float = estimator.passing_bytes
    aim_bytes, lowest = known_bytes * (1 - _TOLERANCE / 2), None
    while low_bytes < known_bytes * (1 - _TOLERANCE / 2):
        if tiling := next(_fitting(estimator, aim_bytes), None):
            lowest, known_bytes = tiling, tiling.peak_bytes
        else:
            low_bytes = aim_bytes
        aim_bytes = (low_bytes + known_bytes) / 2
    return lowest
