"""Emits one step, whole or a tile at a time, and carries its reductions from tile to tile."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphc._compiler.fusion import Split
from graphc._compiler.tiling.building import Fetch, ProgramBuilder
from graphc._compiler.tiling.loops import Step
from graphc._compiler.tiling.reductions import SMALL_BYTES, TILES_TO_MERGE, Statistics, merge
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.boundary import store
from graphc._ir.primitives.elementwise import Elementwise, Reduce, add


class StepEmitter:
    def __init__(
        self,
        builder: ProgramBuilder,
        step: Step,
        fetch: Fetch,
        splits: Mapping[Node, Split],
    ) -> None:
        self._builder, self._step, self._fetch = builder, step, fetch
        self._splits, self._array = splits, step.sum_array
        self._group = step.expression.group
        self._sum: Node | None = None
        self._totals: dict[Node, Statistics] = {}  # by the node that is reduced
        self._unmerged: list[tuple[Mapping[Node, Statistics], float]] = []  # with their shares
        self._merged: Sequence[Node] = ()  # what the latest merge stored

    def emit(self, span: range) -> Mapping[Node, Node]:
        """Gives the group's results. One that is reduced is complete after the last tile."""
        builder, expression, group = self._builder, self._step.expression, self._group
        builder.phase, terms = self._step.phase, expression.terms
        nodes: list[Node | None] = []
        root, additions = None, []
        if expression.root is not None:
            builder.compute(self._step, terms[: expression.root + 1], span, self._fetch, nodes)
            root = nodes[-1]
        if expression.sums_root:
            assert root
            additions = [add(root, self._sum)] if self._sum else []
            nodes[-1] = total = (additions or [root])[0]
            if span.stop < expression.size:
                self._keep_partial_sum(root, additions, total)
                return {}
        builder.compute(self._step, terms[len(nodes) :], span, self._fetch, nodes)
        numbers = zip(
            (group.root, *group.members), (expression.root, *expression.members), strict=True
        )
        copies = {x: node for x, n in numbers if x and n is not None and (node := nodes[n])}
        results = {x: copies[x] for x in group.stored}
        for origin, node in results.items():
            builder.stands_for(node, origin, self._splits.get(origin))

        partial = self._partial_reductions(results) if len(span) < expression.size else {}
        means = [x for own in partial.values() for x in own.values() if x not in results.values()]
        members = [*additions, *(copies[x] for x in group.members), *means]
        builder.emit(root, members, [*results.values(), *means], like=group)
        return results | self._reduce(partial, span) if partial else results

    def _keep_partial_sum(self, root: Node, additions: list[Node], total: Node) -> None:
        builder, origin = self._builder, self._group.root
        assert origin
        builder.stands_for(total, origin, self._splits[self._group.stored[0]], is_partial=True)
        builder.emit(root, additions, [total])
        self._sum = total
        if self._array:
            self._sum = store(total, self._array)
            builder.emit(self._sum, (), [self._sum])

    def _reductions(self) -> list[tuple[Node, Reduce]]:
        """Those that run over the axis that is split."""
        expression = self._step.expression
        reduced = (x for x in self._group.stored if expression.axis_of(x) is None)
        pairs = [(x, x.primitive) for x in reduced if isinstance(x.primitive, Reduce)]
        return [] if expression.sums_root else pairs

    def _partial_reductions(self, results: Mapping[Node, Node]) -> Mapping[Node, Statistics]:
        partial: dict[Node, dict[Reduction, Node]] = defaultdict(dict)
        for origin, primitive in self._reductions():
            partial[origin.inputs[0]][primitive.reduction] = results[origin]
        for origin, primitive in self._reductions():
            own, node = partial[origin.inputs[0]], results[origin]
            if primitive.reduction is Reduction.VARIANCE and Reduction.MEAN not in own:
                mean = Reduce(Reduction.MEAN, primitive.axes)
                own[Reduction.MEAN] = node.graph.append(mean, node.inputs, node.shape, node.dtype)
                self._builder.stands_for(own[Reduction.MEAN], origin, self._splits[origin])
        return partial

    def _reduce(self, partial: Mapping[Node, Statistics], span: range) -> dict[Node, Node]:
        """Small results wait for a few more tiles, and are then merged in one operation."""
        if self._totals:
            self._unmerged.append((partial, len(span) / span.stop))
        else:
            self._totals = dict(partial)
        is_small = all(x.size_bytes <= SMALL_BYTES for x in self._step.writes if x.axis is None)
        is_last = span.stop == self._step.expression.size
        if is_last or len(self._unmerged) >= (TILES_TO_MERGE if is_small else 1):
            self._merge()
        return {x: self._totals[x.inputs[0]][own.reduction] for x, own in self._reductions()}

    def _merge(self) -> None:
        for partial, share in self._unmerged:
            self._totals = {x: merge(self._totals[x], own, share) for x, own in partial.items()}
        stored = [x for own in self._totals.values() for x in own.values()]
        members = ancestors(
            stored, lambda x: isinstance(x.primitive, Elementwise) and x not in self._merged
        )
        for origin, _ in self._reductions():
            for node in self._totals[origin.inputs[0]].values():
                self._builder.stands_for(node, origin, self._splits[origin])
        self._builder.emit(None, members, stored)
        self._unmerged, self._merged = [], stored
