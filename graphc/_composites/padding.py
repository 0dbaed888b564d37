"""Borders around a tensor. The modes are NumPy's."""

from collections.abc import Sequence
from typing import Literal

from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, along, concat, lengths, slice_of
from graphc._ir.primitives.elementwise import broadcast, constant
from graphc._ir.types import capacity

PadMode = Literal["constant", "edge", "reflect"]


def pad(x: Node, widths: Sequence[tuple[int, int]], mode: PadMode, value: float = 0) -> Node:
    """`widths` has the number of elements to add before and after each axis."""
    for axis, (before, after) in reversed(list(enumerate(widths))):
        x = pad_axis(x, axis, before, after, mode, value)
    return x


def pad_axis(x: Node, axis: int, before: int, after: int, mode: PadMode, value: float = 0) -> Node:
    """A reflected border must be narrower than the axis."""
    size = capacity(x.shape[axis])

    def part(selected: Range) -> Node:
        return slice_of(x, along(x.shape, axis, selected))

    def border(width: int, edge: int, reflection_start: int) -> list[Node]:
        if width == 0:
            return []
        if mode == "reflect":
            return [part(Range(reflection_start, width, -1 if width > 1 else 1))]
        fill = part(Range(edge, 1)) if mode == "edge" else constant(value, x.graph, x.dtype)
        return [broadcast(fill, lengths(along(x.shape, axis, Range(0, width))))]

    return concat([*border(before, 0, before), x, *border(after, size - 1, size - 2)], axis)
