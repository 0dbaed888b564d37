"""Searches for the cheapest tiling whose arena is under a limit, or else for the smallest.

    for each choice of axes, and each set of places where loops end:
        for caps on the bytes that pass between loops, from the limit down:
            choose what to recompute under the cap
            estimate the loops with ever more tiles, until they fit
    unroll the cheapest, lower it and assign buffers; if that is over the limit, aim lower

Estimates are quick, and unrolling is not. The smallest tiling is found by estimates alone.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

from graphc._compiler.executable import Executable, assign_buffers
from graphc._compiler.lowering import lower
from graphc._compiler.recomputation_search import MAX_EXTRA_WORK
from graphc._compiler.tiling.estimates import Estimator, Tiling
from graphc._compiler.tiling.schedules import Cuts, Scheduler, schedulers
from graphc._compiler.tiling.unrolling import unroll
from graphc._support.concurrency import cached_property

_CAP_RATIO = 0.87  # of each level's cap to the one before
_LEVELS_TRIED = 4
_MAX_ATTEMPTS = 3
# Each operation takes a millisecond to plan and to compile, and some kilobytes.
_MAX_OPERATIONS = 40_000
# The smallest tiling may be so much larger than the floor, if it then needs less work. Tiles are
# used only if they save as much.
_TOLERANCE = 0.05
_MARGIN, _MAX_ERROR = 0.03, 0.15  # by which an estimate often and seldom falls short


class TilingSearch:
    def __init__(self, baseline: Executable, whole_bytes: int) -> None:
        """The `baseline` recomputes nothing. Without tiles, the arena takes `whole_bytes`."""
        self._baseline, self._whole_bytes = baseline, whole_bytes
        self._array_bytes = sum(baseline.signature.array_bytes.values())
        self._scratch_sizes: dict[Hashable, int] = {}
        self.schedulers = list(schedulers(baseline))
        self._recompute = cache(lambda own, cuts, level: own.recompute(cuts, _CAP_RATIO**level))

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
        return None

    def is_near_floor(self, limit_bytes: int) -> bool:
        """Whether the smallest tiling might not fit."""
        near_bytes = limit_bytes / (1 + _MAX_ERROR)
        if _cheapest_within(self._promising(limit_bytes), near_bytes - self._slack(near_bytes)):
            return False
        return self._smallest_tiling is None or self._smallest_tiling.peak_bytes > near_bytes

    @cached_property
    def smallest(self) -> Executable | None:
        """None unless it is clearly smaller than the program can be without tiles."""
        executable = self._smallest_tiling and self._build(self._smallest_tiling)
        return executable if executable and executable.arena_bytes < self._ceiling_bytes else None

    @property
    def _ceiling_bytes(self) -> float:
        return self._whole_bytes * (1 - _TOLERANCE)

    def _slack(self, arena_bytes: float) -> float:
        return _TOLERANCE * min(arena_bytes + self._array_bytes, 4 * arena_bytes)

    @cached_property
    def _smallest_tiling(self) -> Tiling | None:
        floor_bytes, estimators = self._ceiling_bytes, []
        for scheduler in self.schedulers:
            for most_bytes, cuts in scheduler.cut_choices(floor_bytes / 2):
                if most_bytes > floor_bytes / 2:
                    continue
                levels = range(_level(floor_bytes), _level(1))

                def fails(level: int, own: Scheduler = scheduler, cuts: Cuts = cuts) -> bool:
                    return self._recompute(own, cuts, level) is None

                if levels and not fails(levels[0]):
                    levels = levels[: bisect_left(levels, True, key=fails)]
                    lowest = (self._estimator(scheduler, cuts, x) for x in reversed(levels))
                    for estimator in islice(_distinct(lowest), _LEVELS_TRIED):
                        estimators.append(estimator)
                        floor_bytes = _floor_bytes(estimator, floor_bytes)
        if floor_bytes >= self._ceiling_bytes:
            return None
        aim_bytes = min(
            floor_bytes + self._slack(floor_bytes), (floor_bytes + self._ceiling_bytes) / 2
        )
        return _cheapest_within(estimators, aim_bytes)

    def _promising(self, limit_bytes: float) -> Iterator[Estimator]:
        first = _level(limit_bytes)
        for scheduler in self.schedulers:
            for _, cuts in scheduler.cut_choices(limit_bytes * 0.8, limit_bytes / 16):
                levels = (first, first + 1, first + 2, first + 4, first + 7)
                for estimator in _distinct(self._estimator(scheduler, cuts, x) for x in levels):
                    yield estimator

    def _estimator(self, scheduler: Scheduler, cuts: Cuts, level: int) -> Estimator | None:
        plan = self._recompute(scheduler, cuts, level)
        return plan and scheduler.estimator(cuts, plan)

    def _build(self, tiling: Tiling) -> Executable:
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


def _level(size_bytes: float) -> int:
    """The first whose cap is within this size. Levels are negative, and rise as caps fall."""
    return math.ceil(math.log(max(size_bytes, 1), _CAP_RATIO))


def _distinct(estimators: Iterator[Estimator | None]) -> Iterator[Estimator]:
    """Up to the first cap that cannot be met."""
    seen = set()
    for estimator in estimators:
        if estimator is None:
            return
        if estimator not in seen:
            seen.add(estimator)
            yield estimator


def _is_affordable(tiling: Tiling) -> bool:
    return tiling.extra_work <= MAX_EXTRA_WORK and tiling.operations <= _MAX_OPERATIONS


def _cheapest_within(estimators: Iterable[Estimator], limit_bytes: float) -> Tiling | None:
    best: Tiling | None = None
    for estimator in sorted(estimators, key=lambda x: x.recomputed_work):
        if best and estimator.recomputed_work >= best.extra_work:
            break
        if estimator.passing_bytes > limit_bytes:
            continue
        # Tiling a loop that would fit whole lets it hand its neighbours tiles.
        for share, count in (8, 32), (8, 8), (2, 32), (2, 8), (1, 8), (1, 2):
            tiling = estimator.estimate(limit_bytes, limit_bytes / share, count)
            if tiling.peak_bytes > limit_bytes:
                if (share, count) == (8, 32):
                    break
            elif _is_affordable(tiling) and (not best or tiling.extra_work < best.extra_work):
                best = tiling
    return best


def _floor_bytes(estimator: Estimator, known_bytes: float) -> float:
    """The lower of what is known and about the least that these loops can take."""
    while (aim_bytes := known_bytes * (1 - _TOLERANCE / 2)) > estimator.passing_bytes:
        for aim_bytes in (aim_bytes + estimator.passing_bytes) / 2, aim_bytes:
            if tiling := _cheapest_within([estimator], aim_bytes):
                known_bytes = tiling.peak_bytes
                break
        else:
            break
    return known_bytes
