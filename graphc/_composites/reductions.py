"""Reductions. Each keeps the reduced axes at size 1, and over no axes reduces nothing."""

import math
from collections.abc import Callable, Sequence

from graphc._composites.math import square
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat, narrow, reshape
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    absolute,
    coordinates,
    divide,
    equal,
    maximum,
    multiply,
    negate,
    reduce,
    select,
    sqrt,
    subtract,
)
from graphc._ir.types import capacity, product

Axes = Sequence[int]


def reduce_sum(x: Node, axes: Axes) -> Node:
    return reduce(Reduction.SUM, x, axes) if axes else x


def reduce_mean(x: Node, axes: Axes) -> Node:
    return divide(reduce_sum(x, axes), product(x.shape[axis] for axis in axes))


def reduce_max(x: Node, axes: Axes) -> Node:
    return reduce(Reduction.MAXIMUM, x, axes) if axes else x


def reduce_min(x: Node, axes: Axes) -> Node:
    return negate(reduce_max(negate(x), axes))


def reduce_product(x: Node, axes: Axes, times: Callable[[Node, Node], Node] = multiply) -> Node:
    """Multiplies halves, so that the gradient needs no division and holds at zeros too.

    The sizes along `axes` cannot be symbolic.
    """
    for axis in axes:
        while (size := capacity(x.shape[axis])) > 1:
            half = size // 2
            first, second = narrow(x, axis, 0, half), narrow(x, axis, half, half)
            odd = [narrow(x, axis, size - 1, 1)] if size % 2 else []
            x = concat([times(first, second), *odd], axis)
    return x


def nan_sum(x: Node, axes: Axes) -> Node:
    return reduce_sum(select(equal(x, x), x, 0), axes)


def nan_product(x: Node, axes: Axes) -> Node:
    return reduce_product(select(equal(x, x), x, 1), axes)


def l1_norm(x: Node, axes: Axes) -> Node:
    return reduce_sum(absolute(x), axes)


def l2_norm(x: Node, axes: Axes) -> Node:
    length = sqrt(reduce_sum(square(x), axes))
    return with_gradient(length, lambda head, y, x: multiply(x, divide(head, y)), x)


def argmax(x: Node, axis: int | None) -> Node:
    """The index of the first maximum, in the type of `x`. With no axis, `x` is flattened first.

    As in NumPy, a NaN counts as the maximum.
    """
    if axis is None:
        x, axis = reshape(x, (product(x.shape),)), 0
    is_maximum = maximum(equal(x, reduce_max(x, [axis])), subtract(1, equal(x, x)))
    return without_gradient(reduce_min(select(is_maximum, coordinates(axis, x), math.inf), [axis]))


def argmin(x: Node, axis: int | None) -> Node:
    return argmax(negate(x), axis)
