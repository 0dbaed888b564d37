"""Merges the reductions of one more tile into those of the tiles before it."""

from collections.abc import Mapping

from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import add, maximum, multiply, subtract

TILES_TO_MERGE, SMALL_BYTES = 4, 2**14  # at a time, where each one's results are so small

# The reductions of one tensor. With a variance there must be a mean.
Statistics = Mapping[Reduction, Node]


def merge(earlier: Statistics, latest: Statistics, share: float) -> Statistics:
    """`share` is the latest tile's part of all the elements so far."""
    merged: dict[Reduction, Node] = {}
    for reduction, total in earlier.items():
        if reduction is Reduction.SUM:
            merged[reduction] = add(total, latest[reduction])
        elif reduction is Reduction.MAXIMUM:
            merged[reduction] = maximum(total, latest[reduction])
        else:
            step = subtract(latest[reduction], total)
            if reduction is Reduction.VARIANCE:
                # Chan's formula, in which a large mean does not cancel.
                gap = subtract(latest[Reduction.MEAN], earlier[Reduction.MEAN])
                step = add(step, multiply(multiply(gap, gap), 1 - share))
            merged[reduction] = add(total, multiply(step, share))
    return merged
