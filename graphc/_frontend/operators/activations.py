"""Activations that have settings, or that compare the elements along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphc._composites.activations import elu, gelu, leaky_relu, log_softmax, selu, softmax
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import PartialShape, axis_of, require, same_shape
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.elementwise import (
    divide,
    multiply,
)
from graphc._ir.types import Shape, capacities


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

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, *slopes), (output,) = inputs, outputs
        same_shape([data, output], "the output")
        if not data.value:
            return
        for gamma in slopes:
            if not gamma.complete:
                gamma.unify(data.value[1:2] or (1,), "gamma")
            elif data.complete:
                rule = f"gamma of shape {gamma.value} does not broadcast to the data"
                sizes = self._broadcast_shape(gamma.complete, len(data.value))
                require(len(sizes) == len(data.value), rule)
                for own, size in zip(sizes, data.value, strict=True):
                    if own != 1:
                        gamma.agree(own, size, rule)

    @staticmethod
    def _broadcast_shape(gamma: Shape, rank: int) -> Shape:
        """A vector runs along the channels."""
        return (1, *gamma, *[1] * (rank - 2)) if len(gamma) == 1 < rank else gamma

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        x, *slopes = inputs
        match self.act_type:
            case "leaky":
                return leaky_relu(x, self.slope)
            case "prelu":
                (gamma,) = slopes
                return leaky_relu(
                    x, reshape(gamma, self._broadcast_shape(gamma.shape, len(x.shape)))
                )
            case "elu":
                return elu(x, self.slope)
            case "selu":
                return selu(x)
            case "gelu":
                return gelu(x)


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

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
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
        return log_softmax(*self._scores(inputs[0]))


@operator("SoftmaxActivation")
class SoftmaxActivation(Operator):
    """Softmax along the last axis or, in the mode `channel`, along axis 1."""

    mode: Literal["instance", "channel"] = "instance"

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        super().infer_shapes(inputs, outputs)
        if (shape := inputs[0].value) and self.mode == "channel":
            require(len(shape) > 1, f"data of shape {capacities(shape)} has no channels")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return softmax(inputs[0], 1 if self.mode == "channel" else len(inputs[0].shape) - 1)
