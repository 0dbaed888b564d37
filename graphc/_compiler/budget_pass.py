"""The last pass: trades speed for memory, the cheapest trade first, until the budget is met.

    if it does not fit: stop keeping packed copies of constant weights
    if it still does not fit: recompute forward values instead of keeping them
    if it still does not fit, or recomputes much: run in tiles, as the package `tiling` describes

Three modules choose what to recompute. `recomputation` describes the program as values, sizes and
costs. `planner.eviction` simulates it under a cap on live bytes, and evicts what is cheapest to
recompute. `recomputation_search` lowers that cap until the real arena fits.
"""

from dataclasses import replace

from graphc._compiler.budget import Budget
from graphc._compiler.executable import Executable, assign_buffers
from graphc._compiler.lowering import lower
from graphc._compiler.packs import packs_in_each_phase
from graphc._compiler.recomputation_search import recompute_within
from graphc._compiler.tiling.search import TilingSearch
from graphc._support.collector import collector_paused

# Tiles change the last bits of sums, and are slower to plan, so they have to save real work.
_WORK_WORTH_TILING, _WORK_WORTH_SAVING = 0.5, 0.2


@collector_paused()
def meet_budget(baseline: Executable, budget: Budget) -> Executable:
    """An executable that the budget admits, or else the smallest that can be found."""
    repacks = packs_in_each_phase(baseline.target) and baseline.optimizations.keep_packs
    if (baseline.pack_bytes or repacks) and not budget.admits(baseline):
        lowered = lower(baseline.fused, baseline.target, keeps_packs=False)
        assignment = assign_buffers(lowered, baseline.optimizations)
        baseline = replace(baseline, lowered=lowered, assignment=assignment)
    may_recompute = baseline.optimizations.recompute and baseline.optimizations.reuse_memory
    if budget.admits(baseline) or not may_recompute:
        return baseline
    limit_bytes = budget.allowance_bytes(baseline)
    whole = recompute_within(baseline, limit_bytes)
    return _tiled(baseline, whole, limit_bytes) if baseline.optimizations.tile else whole


def _tiled(baseline: Executable, whole: Executable, limit_bytes: int) -> Executable:
    """`whole` is the best without tiles."""
    fits = whole.arena_bytes <= limit_bytes
    if fits and whole.extra_work <= _WORK_WORTH_TILING:
        return whole
    search = TilingSearch(baseline, whole.arena_bytes)
    if fits:
        return search.cheapest(limit_bytes, whole.extra_work - _WORK_WORTH_SAVING) or whole
    # Errors and max_batch take the smallest plan for the least that works, so none may be smaller.
    if search.is_near_floor(limit_bytes):
        chosen = search.smallest() or whole
        most_work = chosen.extra_work - _WORK_WORTH_SAVING
        if chosen.arena_bytes <= limit_bytes and search.has_candidate(limit_bytes, most_work):
            del chosen  # two large programs at once would set the process's peak memory
            chosen = search.cheapest(limit_bytes, most_work) or search.smallest() or whole
    else:
        chosen = search.cheapest(limit_bytes) or search.smallest() or whole
    is_too_large = chosen.arena_bytes > limit_bytes
    return replace(chosen, obstacle=search.obstacle) if is_too_large else chosen
