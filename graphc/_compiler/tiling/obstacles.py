"""Finds the layer that keeps the most memory from being split, for a budget's error to name."""

from collections.abc import Iterable, Sequence

from graphc._compiler.executable import Obstacle
from graphc._compiler.tiling.loops import Step


def find_obstacle(choices: Iterable[Sequence[Step]]) -> Obstacle:
    """Under the best of these choices of axes, each of which is the steps of the plain program."""
    return min((max(map(_needs_whole, steps)) for steps in choices), default=Obstacle(0, ""))


def _needs_whole(step: Step) -> Obstacle:
    unsplit = {
        value
        for value, read in step.reads
        if read.axis is None or (value.axis is not None and value.axis != read.axis)
    }
    if step.expression.axis is None:
        unsplit.update(step.writes)
    layer = step.expression.group.leader.layer.removesuffix("_backward")
    return Obstacle(sum(value.size_bytes for value in unsplit), layer)
