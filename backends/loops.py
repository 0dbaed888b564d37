"""The loop nest of an elementwise instruction: the order of its axes, and which ones coalesce."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.instructions import Epilogue, Operand, Output, Scalar
from backends.sizes import Shape, Size
from backends.views import View

Strides = tuple[int, ...]


class _Loop(NamedTuple):
    extent: Size
    axis: int  # the innermost of the axes that it merges, whose stride it has


def strides_of(operand: Operand, rank: int) -> Strides:
    return (0,) * rank if isinstance(operand, Scalar) else operand.strides


def coalesce(epilogue: Epilogue) -> Epilogue:
    """The same work with the fewest axes (but at least one), from outermost to innermost."""
    rank = len(epilogue.shape)
    # A reduction's stride is 0 just along the reduced axes, so none merges with a kept one.
    all_strides = [x.view.broadcast(x.view.shape).strides for x in epilogue.outputs]
    all_strides += [strides_of(operand, rank) for operand in epilogue.operands]
    loops = _merged_loops(epilogue.shape, _memory_order(epilogue), all_strides)
    if not loops:
        return epilogue.with_axes(None)
    inner = epilogue.with_axes(*(loop.axis for loop in loops))
    merged = replace(inner, shape=tuple(loop.extent for loop in loops))
    operands = (
        replace(x, shape=merged.shape) if isinstance(x, View) else x for x in inner.operands
    )
    outputs = (
        Output(
            replace(x.view, shape=merged.kept_shape if x.reduction else merged.shape), x.reduction
        )
        for x in inner.outputs
    )
    return replace(merged, operands=tuple(operands), outputs=tuple(outputs))


def _memory_order(epilogue: Epilogue) -> list[int]:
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


def _merged_loops(
    shape: Shape, order: Sequence[int], all_strides: Sequence[Strides]
) -> list[_Loop]:
    """Two axes merge if, in every tensor, one step of the outer is a whole run of the inner."""
    loops: list[_Loop] = []
    for axis in order:
        extent = shape[axis]
        if extent == 1:
            continue
        if loops and all(each[loops[-1].axis] == each[axis] * extent for each in all_strides):
            extent = loops.pop().extent * extent
        loops.append(_Loop(extent, axis))
    return loops
