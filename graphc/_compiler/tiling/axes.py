"""Chooses the axis along which each group is split, by propagation as in sharding.

    for each large tensor, the largest first, whose group has no axis yet:
        choose one of its axes
        spread that to producers and readers, through the largest tensors first

Where two choices meet and disagree, the tensor between them is a barrier.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from backends.sizes import element_count
from graphc._compiler.fusion import Group
from graphc._compiler.tiling.expressions import SHORT_AXIS, Expressions, splittable_axes
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Reduce
from graphc._ir.program import Phase

Axes = Mapping[Group, int]

_SEED_RATIO = 32  # a tensor that is so much smaller than the largest is split only to suit others


class Preference(NamedTuple):
    axis: int | None
    least_share: float  # that an axis must split, of as many elements as the widest does
    least_size: int = 0  # a shorter axis is taken only if all are


# Samples need no halo, but a small batch gives few tiles. Channels avoid a norm's barrier, but end
# at the next convolution. No rule suits every network, so the search tries each of these.
PREFERENCES = Preference(0, 0.5), Preference(None, 0.5, SHORT_AXIS), Preference(None, 0.95)


class _Choice(NamedTuple):
    axis: int
    size: int
    axes: Axes
    elements: int  # of all the tensors that it splits
    merit: float


class AxisPropagation:
    def __init__(self, groups: tuple[Group, ...], expressions: Expressions) -> None:
        self._expressions = expressions
        # The update phase may be skipped, and is small.
        self._options = {x: splittable_axes(x) for x in groups if x.phase is not Phase.UPDATE}
        self._numbers = {group: number for number, group in enumerate(self._options)}
        self._producers = {node: group for group in self._options for node in group.stored}
        self._sizes = {node: element_count(node.shape) for node in self._producers}
        self._readers: dict[Node, list[Group]] = defaultdict(list)
        for group in self._options:
            for read in expressions.of(group, None).reads:
                self._readers[read.node].append(group)

    def choose(self, preference: Preference) -> Axes:
        axes: dict[Group, int] = {}
        seeds = sorted(self._sizes, key=lambda node: -self._sizes[node])
        for seed in seeds:
            if self._sizes[seed] * _SEED_RATIO < self._sizes[seeds[0]]:
                break
            if self._producers[seed] not in axes and (choices := list(self._choices(seed, axes))):
                choices = [x for x in choices if x.size >= preference.least_size] or choices
                most = max(x.elements for x in choices)
                wide = (x for x in choices if x.elements >= preference.least_share * most)
                axes |= max(wide, key=lambda x: (x.axis == preference.axis, x.merit)).axes
        return axes

    def _choices(self, seed: Node, settled: Axes) -> Iterator[_Choice]:
        group = self._producers[seed]
        for axis in self._options[group]:
            expression = self._expressions.of(group, axis)
            if expression.axis_of(seed) is not None:
                axes = self._spread(group, axis, settled)
                results = [
                    (node, self._expressions.of(*pair).axis_of(node) is not None)
                    for pair in axes.items()
                    for node in pair[0].stored
                ]
                elements = sum(self._sizes[node] for node, is_split in results if is_split)
                barriers = sum(isinstance(x.primitive, Reduce) and not own for x, own in results)
                # A long axis has the least halo for its tiles, and an outer one the longest runs.
                merit = expression.size / 2**axis / (1 + barriers)
                yield _Choice(axis, expression.size, axes, elements, merit)

    def _spread(self, first: Group, axis: int, settled: Axes) -> Axes:
        """One group at a time, since each may lead on to a tensor that is larger than the last."""
        axes: dict[Group, int] = {}
        tensors: dict[Node, int] = {}  # with the axis that each was first met along
        pending: list[tuple[int, int, Group]] = []

        def assign(group: Group, axis: int) -> None:
            axes[group] = axis
            for node, own in self._split_tensors(group, axis):
                if node not in tensors:
                    tensors[node] = own
                    for other in self._producers[node], *self._readers[node]:
                        heappush(pending, (-self._sizes[node], self._numbers[other], other))

        assign(first, axis)
        while pending:
            group = heappop(pending)[-1]
            if group not in axes and group not in settled:
                own = self._matching_axis(group, tensors)
                if own is not None:
                    assign(group, own)
        return axes

    def _split_tensors(self, group: Group, axis: int) -> list[tuple[Node, int]]:
        """Those that a tile of the group writes or reads a part of, each with its own axis."""
        expression = self._expressions.of(group, axis)
        results = ((node, expression.axis_of(node)) for node in group.stored)
        pairs = (*results, *((read.node, read.axis) for read in expression.reads))
        return [(node, own) for node, own in pairs if own is not None and node in self._sizes]

    def _matching_axis(self, group: Group, tensors: Mapping[Node, int]) -> int | None:
        """The one that suits the largest of these tensors. Of several, the outermost long one.

        So attention's scores follow its queries and not its keys, over which its softmax runs.
        """
        matches = (
            (-self._sizes[node], self._expressions.of(group, axis).size < SHORT_AXIS, axis)
            for axis in self._options[group]
            for node, own in self._split_tensors(group, axis)
            if tensors.get(node) == own
        )
        return min(matches, default=[None])[-1]
