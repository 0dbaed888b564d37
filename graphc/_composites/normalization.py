"""Normalisation: over the batch, over each sample, and among neighbouring channels."""

import functools
from collections.abc import Container, Sequence
from typing import NamedTuple

from graphc._composites.math import square
from graphc._composites.padding import pad_axis
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node, labelled
from graphc._ir.primitives.arrangement import narrow, reshape
from graphc._ir.primitives.elementwise import (
    add,
    broadcast,
    divide,
    multiply,
    power,
    reduce,
    sqrt,
    subtract,
)
from graphc._ir.types import capacity, product


class Normalized(NamedTuple):
    """The statistics broadcast to the output, except in `group_norm`."""

    output: Node
    mean: Node
    deviation: Node  # sqrt(variance + eps)


def _aligned(parameter: Node, x: Node, axes: Container[int]) -> Node:
    """A parameter with one value for each position along these axes, shaped to broadcast to `x`."""
    return reshape(parameter, tuple(n if axis in axes else 1 for axis, n in enumerate(x.shape)))


def _deviation(variance: Node, eps: float) -> Node:
    return labelled(sqrt(add(variance, eps)), "standard deviation")


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the biased variance, with `axes` kept at size 1."""
    return reduce(Reduction.MEAN, x, axes), reduce(Reduction.VARIANCE, x, axes)


def batch_moments(x: Node, channel_axis: int) -> tuple[Node, Node]:
    return moments(x, [axis for axis in range(len(x.shape)) if axis != channel_axis])


def moving_average(running: Node, latest: Node, decay: float) -> Node:
    """decay * running + (1 - decay) * latest, in the shape of `running`."""
    share = multiply(reshape(latest, running.shape), 1 - decay)
    return labelled(add(multiply(running, decay), share), "running average")


def batch_norm(
    x: Node,
    statistics: tuple[Node, Node],
    gamma: Node | None,
    beta: Node,
    channel_axis: int,
    eps: float,
) -> Normalized:
    """`statistics` are each channel's mean and variance: `batch_moments`, or running averages."""
    return normalize(x, statistics, gamma, beta, [channel_axis], eps)


def normalize(
    x: Node,
    statistics: tuple[Node, Node],
    gamma: Node | None,
    beta: Node,
    axes: Container[int],
    eps: float,
) -> Normalized:
    """The statistics and the parameters have one value for each position along `axes`."""
    mean, variance = (_aligned(statistic, x, axes) for statistic in statistics)
    deviation = _deviation(variance, eps)
    scale = labelled(divide(_aligned(gamma, x, axes) if gamma else 1, deviation), "scale")
    # Centring comes first: folded into a shift, a large mean would cancel badly.
    output = add(multiply(subtract(x, mean), scale), _aligned(beta, x, axes))
    return Normalized(output, mean, deviation)


def instance_norm(x: Node, gamma: Node, beta: Node, eps: float) -> Normalized:
    """Over each channel of each sample of (batch, channel, ...)."""
    mean, variance = moments(x, range(2, len(x.shape)))
    deviation = _deviation(variance, eps)
    # With a scale and a shift for each sample, the backward pass needs only two sums over `x`.
    scale = labelled(divide(_aligned(gamma, x, [1]), deviation), "scale")
    shift = labelled(broadcast(_aligned(beta, x, [1]), mean.shape), "shift")
    return Normalized(add(multiply(subtract(x, mean), scale), shift), mean, deviation)


def group_norm(x: Node, groups: int, gamma: Node, beta: Node, eps: float) -> Normalized:
    """Over each group of channels of each sample. `gamma` and `beta` have a value for each group.

    The statistics are (batch, group, 1).
    """
    grouped = reshape(x, (x.shape[0], groups, product(x.shape[1:]) // groups))
    output, mean, deviation = instance_norm(grouped, gamma, beta, eps)
    return Normalized(reshape(output, x.shape), mean, deviation)


def layer_norm(x: Node, gamma: Node, beta: Node, axes: Sequence[int], eps: float) -> Normalized:
    """Over `axes`, whose sizes `gamma` and `beta` have."""
    mean, variance = moments(x, axes)
    deviation = _deviation(variance, eps)
    scale, shift = (_aligned(parameter, x, axes) for parameter in (gamma, beta))
    standard = multiply(subtract(x, mean), labelled(divide(1, deviation), "scale"))
    return Normalized(add(multiply(standard, scale), shift), mean, deviation)


def l2_normalize(x: Node, axes: Sequence[int], eps: float) -> Node:
    """x / sqrt(the sum of squares over `axes` + eps)."""
    length = sqrt(add(reduce(Reduction.SUM, square(x), axes), eps))
    return multiply(x, divide(1, length))


def local_response_norm(x: Node, size: int, alpha: float, beta: float, bias: float) -> Node:
    """x / (bias + alpha * the mean square of `size` channels around x) ** beta. `size` is odd."""
    channels = x.shape[1]
    radius = min(size // 2, capacity(channels) - 1)
    squares = pad_axis(square(x), 1, radius, radius, "constant")
    shifts = (narrow(squares, 1, start, channels) for start in range(2 * radius + 1))
    nearby = functools.reduce(add, shifts)
    return multiply(x, power(add(multiply(nearby, alpha / size), bias), -beta))
