"""Keeps attention's scores out of memory, whether or not there is a budget.

They have an element for each query and key, and come from a short sum over tensors that the
backward pass keeps anyway. So, as in FlashAttention, that pass computes them again. If even one
layer's scores then fill the arena, the program runs in tiles.
"""

from dataclasses import replace

from backends.sizes import capacities, element_count
from graphc._compiler.executable import Executable, assign_buffers
from graphc._compiler.fusion import FusedProgram
from graphc._compiler.recomputation import RecomputationProblem, Rules
from graphc._compiler.tiling.search import TilingSearch
from graphc._ir.graph import Node
from graphc._ir.primitives.matmul import MatMul
from graphc._ir.program import Phase
from planner.eviction import recompute_from
from planner.packing import Block, live_sizes

_MAX_HEAD_WIDTH = 256
_MIN_SAVING, _MIN_TILED_SAVING = 0.03, 0.15  # of the arena, for either to be worth its time
# Before they are tiled, scores may take this much, and this share of what else is live.
_SPARE_BYTES, _SPARE_SHARE = 16 * 2**20, 0.15
_MAX_TILED_WORK = 0.5


def drop_scores(baseline: Executable) -> Executable:
    """`baseline` recomputes nothing."""
    switches, scores = baseline.optimizations, _scores(baseline.fused)
    if not (scores and switches.recompute and switches.reuse_memory):
        return baseline
    best = _recomputing(baseline, scores)
    if not _may_reread(best, baseline):
        return baseline
    other_bytes = _peak_without(best, {element_count(x.shape) for x in scores})
    spare_bytes = _SPARE_BYTES + int(other_bytes * _SPARE_SHARE)
    most_bytes = best.arena_bytes * (1 - _MIN_TILED_SAVING)
    if switches.tile and other_bytes + spare_bytes <= most_bytes:
        search = TilingSearch(baseline, best.arena_bytes)
        # Each tile of queries reads all the keys, so small tiles may be too much work.
        while other_bytes + spare_bytes <= most_bytes:
            if tiled := search.cheapest(other_bytes + spare_bytes, _MAX_TILED_WORK):
                return tiled if _may_reread(tiled, baseline) else best
            spare_bytes *= 2
    return best


def _may_reread(executable: Executable, baseline: Executable) -> bool:
    """An MXNet program may write to a mask once the forward pass has added it.

    Vectors are taken for biases, which last as long as the weights that the backward pass reads.
    """
    added = executable.recomputation_inputs - baseline.backward_reads
    are_biases = all(len(baseline.signature.types[array].shape) == 1 for array in added)
    return baseline.graphs["gradients"].keeps_inputs or are_biases


def _scores(program: FusedProgram) -> set[Node]:
    """The forward pass's batched products that widen, and what it stores of work on them."""
    found: set[Node] = set()
    for group in program.groups:
        if group.phase is not Phase.FORWARD:
            break
        if group.root:
            is_scores = _widens(group.root)
        else:
            sizes = (element_count(x.shape) for x in program.operands(group) & found)
            is_scores = element_count(group.shape) in sizes
        found.update(x for x in group.stored if is_scores and x.shape == group.shape)
    return found


def _widens(root: Node) -> bool:
    if not isinstance(root.primitive, MatMul) or len(root.shape) < 3:
        return False
    *_, rows, columns, terms = capacities(root.primitive.domain(root))
    return terms < min(rows, columns) and terms <= _MAX_HEAD_WIDTH


def _recomputing(baseline: Executable, scores: set[Node]) -> Executable:
    phases = [group.phase for group in baseline.fused.groups]
    if Phase.BACKWARD not in phases:
        return baseline
    problem = RecomputationProblem(baseline, Rules())
    evicted = [problem.numbers[x] for x in scores]
    plan = recompute_from(problem.workload, phases.index(Phase.BACKWARD), evicted)
    fused = problem.apply(plan)
    lowered = baseline.lower_again(fused)
    smaller = replace(
        baseline,
        fused=fused,
        lowered=lowered,
        assignment=assign_buffers(lowered, baseline.optimizations),
        extra_work=plan.cost / sum(step.cost for step in problem.workload.steps),
    )
    return smaller if smaller.arena_bytes < baseline.arena_bytes * (1 - _MIN_SAVING) else baseline


def _peak_without(executable: Executable, element_counts: set[int]) -> int:
    """Of the live regions, but for those with as many elements as scores, like their gradients."""
    contents = executable.lowered.storage.contents
    blocks = (
        Block(region.start, region.end, region.size_bytes)
        for owner, region in executable.assignment.regions.items()
        if owner not in contents or element_count(contents[owner].shape) not in element_counts
    )
    return max(live_sizes(list(blocks)))
