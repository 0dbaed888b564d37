"""Activation functions, softmax and dropout."""

import math
from collections.abc import Container

from graphc._composites.math import expm1, log1p
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node, labelled
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    Uniform,
    absolute,
    add,
    divide,
    equal,
    erf,
    exp,
    generate,
    greater,
    greater_equal,
    maximum,
    minimum,
    multiply,
    negate,
    reduce,
    select,
    subtract,
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(x: Node) -> Node:
    """The gradient is 0 at 0. It reads the result, so the input can be freed early."""
    return with_gradient(maximum(x, 0), lambda head, y, _: select(greater(y, 0), head, 0), x)


def sigmoid(x: Node) -> Node:
    """The gradient reads the result, so the input can be freed early."""
    value = divide(1, add(exp(negate(x)), 1))
    return with_gradient(value, lambda head, y, _: multiply(head, multiply(y, subtract(1, y))), x)


def hard_sigmoid(x: Node, slope: float, offset: float) -> Node:
    return minimum(1, maximum(0, add(multiply(x, slope), offset)))


def softsign(x: Node) -> Node:
    return divide(x, add(absolute(x), 1))


def softplus(x: Node) -> Node:
    """log(1 + exp(x)), in a form that neither overflows nor loses a small result."""
    value = add(maximum(x, 0), log1p(exp(negate(absolute(x)))))
    return with_gradient(value, lambda head, _, x: divide(head, add(exp(negate(x)), 1)), x)


def leaky_relu(x: Node, slope: Node | float) -> Node:
    """With a tensor of slopes that broadcasts to `x`, this is PReLU."""
    return select(greater(x, 0), x, multiply(x, slope))


def elu(x: Node, alpha: float) -> Node:
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return select(greater(x, 0), x, multiply(expm1(minimum(x, 0)), alpha))


def selu(x: Node) -> Node:
    return multiply(elu(x, _SELU_ALPHA), _SELU_SCALE)


def gelu(x: Node) -> Node:
    """The exact form, by the error function."""
    return multiply(multiply(x, 0.5), add(erf(multiply(x, math.sqrt(0.5))), 1))


def _minus_maximum(x: Node, axis: int) -> Node:
    """Softmax does not depend on the shift, so that takes no gradient."""
    return subtract(x, without_gradient(reduce(Reduction.MAXIMUM, x, [axis])))


def _unnormalised(shifted: Node) -> Node:
    return labelled(exp(shifted), "unnormalised probabilities")


def softmax(x: Node, axis: int) -> Node:
    weights = _unnormalised(_minus_maximum(x, axis))
    return _with_softmax_gradient(divide(weights, reduce(Reduction.SUM, weights, [axis])), x, axis)


def masked_softmax(x: Node, axis: int) -> Node:
    """Gives zeros, and not NaN, where all elements along the axis are -inf."""
    highest = reduce(Reduction.MAXIMUM, x, [axis])
    is_masked = equal(highest, -math.inf)
    weights = _unnormalised(subtract(x, select(is_masked, 0, highest)))
    total = add(reduce(Reduction.SUM, weights, [axis]), is_masked)
    return _with_softmax_gradient(divide(weights, total), x, axis)


def _with_softmax_gradient(value: Node, x: Node, axis: int) -> Node:
    def gradient(head: Node, y: Node, _: Node) -> Node:
        return multiply(y, subtract(head, reduce(Reduction.SUM, multiply(head, y), [axis])))

    return with_gradient(labelled(value, "probabilities"), gradient, x)


def log_softmax(x: Node, axis: int) -> Node:
    shifted = _minus_maximum(x, axis)
    # The maximum's term is 1, and is kept out of the sum so that it cannot swamp the others.
    is_highest = equal(shifted, 0)
    others = reduce(Reduction.SUM, subtract(exp(shifted), is_highest), [axis])
    ties = subtract(reduce(Reduction.SUM, is_highest, [axis]), 1)
    return subtract(shifted, log1p(add(others, ties)))


def dropout(x: Node, probability: float, stream: int, shared_axes: Container[int] = ()) -> Node:
    """Zeroes elements at random, and scales the rest so that the expected value stays.

    Calls with different numbers for `stream` draw independent masks. Elements that differ only
    along `shared_axes` are kept or dropped together.
    """
    if probability == 0:
        return x
    shape = tuple(1 if axis in shared_axes else size for axis, size in enumerate(x.shape))
    kept = greater_equal(generate(Uniform(stream), shape, like=x), probability)
    mask = multiply(labelled(kept, "mask"), 1 / (1 - probability) if probability < 1 else 0)
    return multiply(x, labelled(mask, "mask"))
