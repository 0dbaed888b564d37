"""Activations that have settings, or that compare the elements along an axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphc._composites.math import expm1, log1p
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.slots import ShapeSlot, axis_of, require, same_shape
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    add,
    divide,
    equal,
    erf,
    exp,
    greater,
    minimum,
    multiply,
    reduce,
    select,
    subtract,
)
from graphc._ir.types import Shape, capacities

_SELU_SCALE, _SELU_SLOPE = 1.0507009873554805, 1.6732632423543772


@operator("LeakyReLU")
class LeakyReLU(Operator):
    """x where it is positive, and elsewhere a function that `act_type` chooses.

    `leaky` is slope * x, `prelu` is gamma * x with a learnt gamma for each channel, and `elu` is
    slope * (exp(x) - 1). `selu` is a scaled `elu`, and `gelu` is x times its normal probability.
    The bounds belong to `rrelu`, which graphc lacks.
    """

    inputs = ("data", "gamma")
    initializers = (("gamma", '["Constant", {"value": 0.25}]'),)

    act_type: Literal["leaky", "prelu", "elu", "selu", "gelu"] = "leaky"
    slope: float = 0.25
    lower_bound: float = 0.125
    upper_bound: float = 0.334

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs if self.act_type == "prelu" else self.inputs[:1]

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        (data, *slopes), (output,) = inputs, outputs
        same_shape([data, output], "the output")
        if not data.value:
            return
        for gamma in slopes:
            if not gamma.complete:
                gamma.unify(data.value[1:2] or (1,), "gamma")
            elif data.complete:
                rule = f"gamma of shape {gamma.value} does not broadcast to the data"
                sizes = self._beside(gamma.complete, len(data.value))
                require(len(sizes) == len(data.value), rule)
                for own, size in zip(sizes, data.value, strict=True):
                    if own != 1:
                        gamma.agree(own, size, rule)

    @staticmethod
    def _beside(gamma: Shape, rank: int) -> Shape:
        """A vector runs along the channels."""
        return (1, *gamma, *[1] * (rank - 2)) if len(gamma) == 1 < rank else gamma

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        x, *slopes = inputs
        match self.act_type:
            case "leaky":
                return select(greater(x, 0), x, multiply(x, self.slope))
            case "prelu":
                gamma = reshape(slopes[0], self._beside(slopes[0].shape, len(x.shape)))
                return select(greater(x, 0), x, multiply(x, gamma))
            case "elu":
                return _elu(x, self.slope)
            case "selu":
                return multiply(_elu(x, _SELU_SLOPE), _SELU_SCALE)
            case "gelu":
                return multiply(multiply(x, 0.5), add(erf(multiply(x, math.sqrt(0.5))), 1))


def _elu(x: Node, slope: float) -> Node:
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return select(greater(x, 0), x, multiply(expm1(minimum(x, 0)), slope))


def _below_maximum(x: Node, axis: int) -> Node:
    """0 at a finite maximum, even where a kernel fuses the subtraction with a product in `x`."""
    highest = without_gradient(reduce(Reduction.MAXIMUM, x, [axis]))
    value = select(equal(x, highest), multiply(highest, 0), subtract(x, highest))
    return with_gradient(value, lambda head, *_: head, x)


def softmax(x: Node, axis: int) -> Node:
    def gradient(head: Node, y: Node, _: Node) -> Node:
        return multiply(y, subtract(head, reduce(Reduction.SUM, multiply(head, y), [axis])))

    weights = exp(_below_maximum(x, axis))
    return with_gradient(divide(weights, reduce(Reduction.SUM, weights, [axis])), gradient, x)


@dataclass(frozen=True, kw_only=True)
class _AlongAxis(Operator):
    axis: int = -1
    temperature: float | None = None
    dtype: None = None
    use_length: bool | None = False

    def __post_init__(self) -> None:
        require(not self.use_length, "use_length is not supported; mask the data instead")
        require(self.temperature != 0, "temperature cannot be 0")

    @property
    def input_names(self) -> tuple[str, ...]:
        return ("data",)

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        super().infer_shapes(inputs, outputs)
        if shape := inputs[0].value:
            axis_of(self.axis, shape, "axis")

    def _scores(self, x: Node) -> tuple[Node, int]:
        scores = x if self.temperature in (None, 1) else divide(x, self.temperature)
        return scores, self.axis % len(x.shape)


@operator("softmax")
class Softmax(_AlongAxis):
    """exp(x / temperature), scaled to add up to 1 along `axis`."""

    inputs = ("data", "length")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return softmax(*self._scores(inputs[0]))


@operator("softmin")
class Softmin(_AlongAxis):
    """`softmax` of -x."""

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return softmax(*self._scores(multiply(inputs[0], -1)))


@operator("log_softmax")
class LogSoftmax(_AlongAxis):
    """The logarithm of `softmax`, with no underflow."""

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        scores, axis = self._scores(inputs[0])
        shifted = _below_maximum(scores, axis)
        # The maximum's term is 1, and is kept out of the sum so that it cannot swamp the others.
        is_highest = equal(shifted, 0)
        others = reduce(Reduction.SUM, subtract(exp(shifted), is_highest), [axis])
        ties = subtract(reduce(Reduction.SUM, is_highest, [axis]), 1)
        return subtract(shifted, log1p(add(others, ties)))


@operator("SoftmaxActivation")
class SoftmaxActivation(Operator):
    """Softmax along the last axis or, in the mode `channel`, along axis 1."""

    mode: Literal["instance", "channel"] = "instance"

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        super().infer_shapes(inputs, outputs)
        if (shape := inputs[0].value) and self.mode == "channel":
            require(len(shape) > 1, f"data of shape {capacities(shape)} has no channels")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return softmax(inputs[0], 1 if self.mode == "channel" else len(inputs[0].shape) - 1)
