"""The loops that visit the elements of a Map: their order, and which of them can be one."""

from collections.abc import Sequence
from typing import NamedTuple

from backends.instructions import Epilogue, Operand, Scalar
from backends.sizes import Shape, Size
from backends.views import View

Strides = tuple[int, ...]


class Loop(NamedTuple):
    extent: Size
    axis: int | None  # the innermost of the axes that it merges; None for a loop of padding

    def stride(self, strides: Strides) -> int:
        return 0 if self.axis is None else strides[self.axis]


PADDING = Loop(1, None)


def strides_of(operand: Operand, rank: int) -> Strides:
    return (0,) * rank if isinstance(operand, Scalar) else operand.strides


def memory_order(epilogue: Epilogue) -> list[int]:
    """Follows the view that spans the most axes, and among equals the first to be written."""
    rank = len(epilogue.shape)
    views = [output.view for output in epilogue.outputs if output.reduction is None]
    views += [operand for operand in epilogue.operands if isinstance(operand, View)]
    leader = max(
        (view.broadcast(view.shape).strides for view in views),
        key=lambda strides: sum(map(bool, strides)),
        default=strides_of(epilogue.operands[0], rank),
    )
    return [0, *sorted(range(1, rank), key=lambda axis: -abs(leader[axis]) or -float("inf"))]


def merged_loops(shape: Shape, order: Sequence[int], all_strides: Sequence[Strides]) -> list[Loop]:
    """At least one loop, outermost first. Two axes merge if all the strides agree that they can."""
    loops: list[Loop] = []
    for axis in order:
        extent = shape[axis]
        if extent == 1:
            continue
        if loops and all(loops[-1].stride(each) == each[axis] * extent for each in all_strides):
            extent = loops.pop().extent * extent
        loops.append(Loop(extent, axis))
    return loops or [PADDING]
