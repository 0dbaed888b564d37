"""Mathematical functions that are built from elementwise primitives, to full precision."""

import math

from graphc._ir.graph import Node
from graphc._ir.primitives.custom import with_gradient
from graphc._ir.primitives.elementwise import (
    absolute,
    add,
    arctan,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    log,
    multiply,
    negate,
    power,
    select,
    sqrt,
    subtract,
    tanh,
)


def square(x: Node) -> Node:
    return multiply(x, x)


def hypot(x: Node, y: Node | float) -> Node:
    return sqrt(add(square(x), square(y) if isinstance(y, Node) else y * y))


def sign(x: Node) -> Node:
    return subtract(greater(x, 0), greater(0, x))


def is_nonzero(x: Node) -> Node:
    return subtract(1, equal(x, 0))


def ceiling(x: Node) -> Node:
    return negate(floor(negate(x)))


def truncated(x: Node) -> Node:
    return select(greater(0, x), ceiling(x), floor(x))


def rounded(x: Node) -> Node:
    """Halves go away from zero. Adding a half first would round 0.49999997 up."""
    whole = truncated(x)
    return add(whole, multiply(sign(x), greater_equal(absolute(subtract(x, whole)), 0.5)))


def rounded_down_at_halves(x: Node) -> Node:
    return add(floor(x), greater(subtract(x, floor(x)), 0.5))


def expm1(x: Node) -> Node:
    value = multiply(tanh(multiply(x, 0.5)), add(exp(x), 1))
    return with_gradient(value, lambda head, _, x: multiply(head, exp(x)), x)


def log1p(x: Node) -> Node:
    """Near 0, it makes up for what adding 1 rounded away."""
    near = add(x, 1)
    corrected = select(equal(near, 1), x, multiply(log(near), divide(x, subtract(near, 1))))
    value = select(greater(x, 1), log(near), corrected)
    return with_gradient(value, lambda head, _, x: divide(head, add(x, 1)), x)


def cbrt(x: Node) -> Node:
    value = multiply(sign(x), power(absolute(x), 1 / 3))
    return with_gradient(value, lambda head, y, _: divide(head, multiply(square(y), 3)), x)


def _cosine_from_sine(x: Node) -> Node:
    """sqrt(1 - x * x), with no cancellation near 1."""
    return sqrt(multiply(subtract(1, x), add(x, 1)))


def arcsin(x: Node) -> Node:
    value = arctan(divide(x, _cosine_from_sine(x)))
    return with_gradient(value, lambda head, _, x: divide(head, _cosine_from_sine(x)), x)


def arccos(x: Node) -> Node:
    value = multiply(arctan(sqrt(divide(subtract(1, x), add(x, 1)))), 2)
    return with_gradient(value, lambda head, _, x: negate(divide(head, _cosine_from_sine(x))), x)


def sinh(x: Node) -> Node:
    return multiply(subtract(expm1(x), expm1(negate(x))), 0.5)


def cosh(x: Node) -> Node:
    """Near 0, the gradients of the two terms would cancel."""
    value = multiply(add(exp(x), exp(negate(x))), 0.5)
    return with_gradient(value, lambda head, _, x: multiply(head, sinh(x)), x)


_LARGE = 2.0**28  # from here on, 1 is lost beside the square, which may itself overflow


def arcsinh(x: Node) -> Node:
    size = absolute(x)
    near = log1p(add(size, divide(square(x), add(sqrt(add(square(x), 1)), 1))))
    value = multiply(sign(x), select(greater(size, _LARGE), add(log(size), math.log(2)), near))
    return with_gradient(value, lambda head, y, _: divide(head, cosh(y)), x)


def arccosh(x: Node) -> Node:
    root = multiply(sqrt(subtract(x, 1)), sqrt(add(x, 1)))
    value = select(greater(x, _LARGE), add(log(x), math.log(2)), log1p(add(subtract(x, 1), root)))
    return with_gradient(value, lambda head, y, _: divide(head, sinh(y)), x)


def arctanh(x: Node) -> Node:
    return multiply(subtract(log1p(x), log1p(negate(x))), 0.5)


def remainder(dividend: Node | float, divisor: Node | float) -> Node:
    """It has the divisor's sign. A divisor of 0 gives 0."""
    quotient = divide(dividend, divisor)
    whole = select(equal(absolute(quotient), math.inf), 0, floor(quotient))
    is_defined = is_nonzero(divisor) if isinstance(divisor, Node) else float(divisor != 0)
    return select(is_defined, subtract(dividend, multiply(whole, divisor)), 0)
