"""Convolution, and the fully connected layer."""

from collections.abc import Sequence
from typing import Literal

from graphc._composites.convolution import convolve
from graphc._composites.linear import dense
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._frontend.operators.windows import Geometry
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.types import Shape, Size, capacity, product
from graphc._support.concurrency import cached_property


def check_groups(filters: int, groups: int) -> None:
    require(filters > 0, f"num_filter must be at least 1, not {filters}")
    require(groups > 0, f"num_group must be at least 1, not {groups}")
    require(filters % groups == 0, f"num_group={groups} must divide num_filter={filters}")


def check_channels(channels: Size, groups: int) -> None:
    require(
        capacity(channels) % groups == 0,
        f"num_group={groups} must divide the data's {channels} channels",
    )


@operator("Convolution", "Convolution_v1")
class Convolution(Operator):
    """Convolves (batch, channels, *sides) with learnt filters, over one, two or three sides.

    The weight is (num_filter, channels / num_group, *kernel). `workspace` and the cuDNN
    attributes are accepted and have no effect.
    """

    inputs = ("data", "weight", "bias")

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    workspace: int = 1024
    no_bias: bool = False
    cudnn_tune: Literal["off", "limited_workspace", "fastest"] | None = None
    cudnn_off: bool = False
    layout: Literal["NCHW", "NCW", "NCDHW"] | None = None

    def __post_init__(self) -> None:
        _ = self.geometry  # which checks the window's attributes
        check_groups(self.num_filter, self.num_group)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.checked(self.kernel, self.stride, self.pad, self.dilate, layout=self.layout)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs[: 3 - self.no_bias]

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, weight, *bias), (output,) = inputs, outputs
        geometry, groups = self.geometry, self.num_group
        if not (data.value or output.value):
            return
        batch, channels, *sides = geometry.images(data, "the data")
        check_channels(channels, groups)
        weight.unify((self.num_filter, channels // groups, *self.kernel), "the weight")
        for operand in bias:
            operand.unify((self.num_filter,), "the bias")
        output.unify((batch, self.num_filter, *geometry.positions(sides)), "the output")

        batch, _, *counts = geometry.images(output, "the output")
        sides = [
            count + (kernel - 1) * dilate - 2 * pad if count and stride == 1 else UNKNOWN
            for count, kernel, stride, pad, dilate in zip(
                counts, *vars(geometry).values(), strict=True
            )
        ]
        require(min(map(capacity, sides)) >= 0, f"no data gives an output of {output.value}")
        data.unify((batch, geometry.images(weight, "the weight")[1] * groups, *sides), "the data")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return convolve(*inputs, window=self.geometry.window, groups=self.num_group)


@operator("_graphc_separable_convolution", "SeparableConvolution")
class SeparableConvolution(Operator):
    """A depthwise convolution of `depth_multiplier` filters a channel, then a 1x1. No bias."""

    inputs = ("data", "depthwise_weight", "pointwise_weight")
    by_position = (
        "data",
        "num_filter",
        "kernel",
        "stride",
        "pad",
        "dilate",
        "depth_multiplier",
        "name",
    )

    num_filter: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    depth_multiplier: int = 1

    def __post_init__(self) -> None:
        require(
            self.depth_multiplier > 0,
            f"depth_multiplier must be at least 1, not {self.depth_multiplier}",
        )
        self._halves(channels=1)

    def _halves(self, channels: int) -> tuple[Convolution, Convolution]:
        depthwise = Convolution(
            kernel=self.kernel,
            stride=self.stride,
            dilate=self.dilate,
            pad=self.pad,
            num_filter=channels * self.depth_multiplier,
            num_group=channels,
        )
        return depthwise, Convolution(kernel=(1,) * len(self.kernel), num_filter=self.num_filter)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        data, depthwise_weight, pointwise_weight = inputs
        if data.value and (channels := self._halves(1)[0].geometry.images(data, "the data")[1]):
            depthwise, pointwise = self._halves(capacity(channels))
            between = PartialShape(None, data.equate)
            depthwise.infer_shapes([data, depthwise_weight], [between])
            pointwise.infer_shapes([between, pointwise_weight], outputs)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data, depthwise_weight, pointwise_weight = inputs
        depthwise, pointwise = self._halves(capacity(data.shape[1]))
        x = convolve(
            data, depthwise_weight, window=depthwise.geometry.window, groups=depthwise.num_group
        )
        return convolve(x, pointwise_weight, window=pointwise.geometry.window)


@operator("FullyConnected")
class FullyConnected(Operator):
    """data @ weight.T + bias, over all axes after the first or, without `flatten`, the last."""

    inputs = ("data", "weight", "bias")

    num_hidden: int
    no_bias: bool = False
    flatten: bool = True

    def __post_init__(self) -> None:
        require(self.num_hidden > 0, f"num_hidden must be at least 1, not {self.num_hidden}")

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs[: 3 - self.no_bias]

    def _split(self, shape: Shape) -> tuple[Shape, Shape]:
        """The axes that are kept, and those that are summed over."""
        split = 1 if self.flatten else len(shape) - 1
        return shape[:split], shape[split:]

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, weight, *bias), (output,) = inputs, outputs
        if not data.value:
            return
        kept, summed = self._split(data.value)
        weight.unify((self.num_hidden, product(summed)), "the weight")
        for operand in bias:
            operand.unify((self.num_hidden,), "the bias")
        known = output.unify((*kept, self.num_hidden), "the output") or ()
        data.unify((*known[:-1], *summed), "the data")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data, *parameters = inputs
        rows, features = map(product, self._split(data.shape))
        result = dense(reshape(data, (rows, features)), *parameters)
        return reshape(result, context.output_shape)
