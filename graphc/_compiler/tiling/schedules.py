"""For one choice of axes: where loops may end, what they recompute, and the loops that result."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise

from graphc._compiler.executable import Executable
from graphc._compiler.fusion import Group
from graphc._compiler.recomputation import RecomputationProblem, Rules
from graphc._compiler.recomputation_search import MAX_EXTRA_WORK
from graphc._compiler.tiling.axes import PREFERENCES, Axes, AxisPropagation
from graphc._compiler.tiling.estimates import Estimator
from graphc._compiler.tiling.expressions import Expressions
from graphc._compiler.tiling.loops import Step, Value, form_loops
from graphc._compiler.tiling.ties import find_ties
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Concat
from graphc._ir.program import Phase
from planner.checkpointing import choose_checkpoints
from planner.eviction import Op, RecomputationPlan

Cuts = frozenset[int]  # the numbers of the groups that start a loop

_MIN_STEPS_TO_CUT = 12  # a loop with fewer has too little lag to matter
_NEAR_STEPS = 4
_SPACINGS = 24, 6
_CROSSING_LEVELS = 7
_MAX_RECOMPUTED = 0.8 * MAX_EXTRA_WORK  # the rest is for what tiles cost


class Scheduler:
    def __init__(
        self,
        baseline: Executable,
        problem: RecomputationProblem,
        axes: Axes,
        expressions: Expressions,
    ) -> None:
        self._groups, self._tensors = baseline.fused.groups, baseline.lowered.tensors
        self._problem, self._axes, self._expressions = problem, axes, expressions
        self._kept_until = problem.kept_until()
        self._originals = {node: group for group in self._groups for node in group.stored}
        self._plain_cost = sum(step.cost for step in problem.workload.steps)
        self.plain_steps = [step for (step,) in self._steps([()] * len(self._groups))]
        numbers = {step: number for number, step in enumerate(self.plain_steps)}
        self._barriers = frozenset(numbers[step] for step in form_loops([self.plain_steps])[1])
        self._long_loops = [
            (start, end)
            for start, end in pairwise(sorted({0, *self._barriers, len(self._groups)}))
            if sum(x in axes for x in self._groups[start:end]) >= _MIN_STEPS_TO_CUT
        ]
        self._crossing_bytes = self._find_crossing_bytes(numbers)
        largest_bytes = max(
            (x.size_bytes for step in self.plain_steps for x in step.writes), default=0
        )
        # A little above each power of two, to allow for small tensors beside a large one.
        self._crossing_levels = [int(1.2 * largest_bytes) >> n for n in range(_CROSSING_LEVELS)]
        self._plans: dict[tuple[Cuts, float], RecomputationPlan | None] = {}
        self._estimators: dict[object, Estimator] = {}

    def _steps(self, before_steps: Sequence[Sequence[int]]) -> Iterator[list[Step]]:
        """For each group, the steps that recompute what it needs, and then its own."""
        workload = self._problem.workload
        values: dict[Node, Value] = {}

        def step_of(group: Group, original: Group, phase: Phase, op: Op | None) -> Step:
            assert op
            axis = self._axes.get(original)
            if axis is not None and axis >= len(group.shape) and not group.root:
                axis = None
            step = Step(expression := self._expressions.of(group, axis), phase, op)
            for read in expression.reads:
                step.reads.append((values[read.node], read))
                values[read.node].reads.append((step, read))
            for node, number in zip(group.stored, op.writes, strict=True):
                storage = workload.values[number].storage
                size_bytes = min(self._tensors[node].size_bytes, workload.storage_bytes[storage])
                values[node] = Value(
                    node, number, storage, size_bytes, step, expression.axis_of(node)
                )
                step.writes.append(values[node])
            return step

        for group, op, recomputed in zip(self._groups, workload.steps, before_steps, strict=True):
            steps = []
            for number in recomputed:
                clone = self._problem.clones[number]
                original = self._originals[clone.stored[0]]
                repeat = workload.values[number].recomputation
                steps.append(step_of(clone, original, group.phase, repeat))
            yield [*steps, step_of(group, group, group.phase, op)]

    def _find_crossing_bytes(self, numbers: Mapping[Step, int]) -> list[int]:
        """What a cut before each step would leave whole: gradients, and what was just computed."""
        changes = [0] * (len(self.plain_steps) + 1)
        for number, step in enumerate(self.plain_steps):
            for value in step.writes:
                uses = [number, *(numbers[x] for x, _ in value.reads)]
                for start, end in pairwise(uses):
                    if step.phase is Phase.BACKWARD or end - start <= _NEAR_STEPS:
                        changes[start + 1] += value.size_bytes
                        changes[end + 1] -= value.size_bytes
        return list(accumulate(changes))

    def cut_choices(self, most_bytes: float, least_bytes: float) -> list[Cuts]:
        """The barriers, alone and with places where about so many bytes cross."""
        sizes = (x for x in self._crossing_levels if least_bytes <= x <= most_bytes)
        choices = (self._cuts(size_bytes, spacing) for size_bytes in sizes for spacing in _SPACINGS)
        return list(dict.fromkeys((self._barriers, *choices)))

    def _cuts(self, most_bytes: int, spacing: int) -> Cuts:
        """Local minima, as between residual blocks, and no closer together than `spacing` steps.

        One beside a long stretch that has none is always taken, to keep that loop's lag short.
        """
        cuts, crossing = set(self._barriers), self._crossing_bytes
        for start, end in self._long_loops:
            places = [
                x
                for x in range(start + 1, end)
                if crossing[x] <= most_bytes
                and crossing[x]
                <= 1.1 * min(crossing[max(x - _NEAR_STEPS, start) : x + _NEAR_STEPS])
            ]
            latest = start
            for place, after in pairwise((*places, end)):
                if max(place - latest, after - place) >= spacing:
                    cuts.add(latest := place)
        return frozenset(cuts)

    def schedule(self, cuts: Cuts, cap_bytes: float) -> Estimator | None:
        """None if what is live between loops cannot be kept under the cap."""
        if (cuts, cap_bytes) not in self._plans:
            workload, cost_limit = self._problem.workload, _MAX_RECOMPUTED * self._plain_cost
            self._plans[cuts, cap_bytes] = choose_checkpoints(
                workload, cuts, self._kept_until, cap_bytes, cost_limit
            )
        if (plan := self._plans[cuts, cap_bytes]) is None:
            return None
        key = cuts, plan.before_steps
        if key not in self._estimators:
            steps = list(self._steps(plan.before_steps))
            edges = pairwise(sorted({0, *cuts, len(steps)}))
            loops, _ = form_loops(list(chain(*steps[start:end])) for start, end in edges)
            self._estimators[key] = Estimator(loops, plan.cost, self._plain_cost)
        return self._estimators[key]

    def forget_estimators(self) -> None:
        self._estimators.clear()


def schedulers(baseline: Executable) -> Iterator[Scheduler]:
    """A concat is split, or else it stays whole and goes on sharing its inputs' memory."""
    expressions = Expressions(baseline.fused.inlined)
    propagation = AxisPropagation(baseline.fused.groups, expressions)
    ties = find_ties(baseline.graphs["gradients"].phases(), baseline.lowered.tensors)
    choices: list[Axes] = []
    for axes in map(propagation.choose, PREFERENCES):
        variants = [axes]
        if any(_is_concat(x) and x.phase is Phase.FORWARD for x in axes):
            variants.append({x: axis for x, axis in axes.items() if not _is_concat(x)})
        choices += (x for x in variants if x not in choices)
    for axes in choices:
        concats = {x.leader for x in axes if _is_concat(x)}
        rules = Rules((Phase.FORWARD, Phase.BACKWARD), concats, ties)
        yield Scheduler(baseline, RecomputationProblem(baseline, rules), axes, expressions)


def _is_concat(group: Group) -> bool:
    return isinstance(group.leader.primitive, Concat)
