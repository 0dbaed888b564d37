"""The last pass: trades speed for memory, the cheapest trade first, until the budget is met.

    if it does not fit: stop keeping packed copies of constant weights
    if it still does not fit: recompute forward values instead of keeping them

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
from graphc._support.collector import collector_paused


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
    return recompute_within(baseline, budget.allowance_bytes(baseline))
