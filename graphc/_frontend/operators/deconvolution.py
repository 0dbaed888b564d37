"""Deconvolution: a convolution's gradient with respect to its data, used as a layer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from graphc._composites.convolution import convolve_transposed
from graphc._frontend.operators.convolution import check_channels, check_groups
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._frontend.operators.windows import Geometry
from graphc._ir.graph import Node
from graphc._ir.types import Size, capacity
from graphc._support.concurrency import cached_property


@operator("Deconvolution")
class Deconvolution(Operator):
    """The transpose of a Convolution: each element of the data adds a filter to the output.

    A side of n becomes (n - 1) * stride + (kernel - 1) * dilate + 1 - 2 * pad + adj, and `adj`
    must be below the stride. `target_shape` gives the output's sides in place of `pad` and `adj`.
    The weight is (channels, num_filter / num_group, *kernel), and there is no bias by default.
    `workspace` and the cuDNN attributes are accepted and have no effect.
    """

    inputs = ("data", "weight", "bias")

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    adj: tuple[int, ...] = ()
    target_shape: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    workspace: int = 512
    no_bias: bool = True
    cudnn_tune: Literal["off", "limited_workspace", "fastest"] | None = None
    cudnn_off: bool = False
    layout: Literal["NCHW", "NCW", "NCDHW"] | None = None

    def __post_init__(self) -> None:
        strides = self.geometry.stride
        check_groups(self.num_filter, self.num_group)
        for name, sizes in ("adj", self.adj), ("target_shape", self.target_shape):
            require(
                len(sizes) in (0, len(self.kernel)),
                f"{name}={sizes} must have as many sizes as kernel={self.kernel}",
            )
        if self._has_target:
            require(
                min(self.target_shape) > 0,
                f"every size of target_shape={self.target_shape} must be at least 1",
            )
        else:
            # Only then is the layer the gradient of some convolution, which kernels rely on.
            require(
                all(0 <= extra < stride for extra, stride in zip(self.adj, strides, strict=False)),
                f"every size of adj={self.adj} must be at least 0 and below stride={strides}",
            )

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.checked(self.kernel, self.stride, self.pad, self.dilate, layout=self.layout)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs[: 3 - self.no_bias]

    @property
    def _has_target(self) -> bool:
        """MXNet reads a target of zeros as none."""
        return any(self.target_shape)

    def _pad_and_side(self, axis: int, side: Size) -> tuple[int, int]:
        """The padding along one of the kernel's axes, and the output's size there."""
        geometry = self.geometry
        stride, pad = geometry.stride[axis], geometry.pad[axis]
        reach = (self.kernel[axis] - 1) * geometry.dilate[axis] + 1
        covered = (capacity(side) - 1) * stride + reach
        if not self._has_target:
            size = covered - 2 * pad + (self.adj[axis] if self.adj else 0)
            require(
                size > 0, f"pad={self.pad} leaves none of the {covered} elements that it covers"
            )
            return pad, size

        size = self.target_shape[axis]
        target = f"target_shape={self.target_shape}"
        require(size <= covered, f"{target} asks for {size} elements, and it covers only {covered}")
        pad, extra = divmod(covered - size, 2)
        require(
            extra < stride,
            f"at a stride of 1, {target} must take an even number from the {covered} elements "
            "that it covers",
        )
        return pad + extra, size

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, weight, *bias), (output,) = inputs, outputs
        geometry, groups = self.geometry, self.num_group
        if not (data.value or output.value):
            return
        batch, channels, *sides = geometry.images(data, "the data")
        check_channels(channels, groups)
        weight.unify((channels, self.num_filter // groups, *self.kernel), "the weight")
        for operand in bias:
            operand.unify((self.num_filter,), "the bias")
        sizes = [
            UNKNOWN if side == UNKNOWN else self._pad_and_side(axis, side)[1]
            for axis, side in enumerate(sides)
        ]
        output.unify((batch, self.num_filter, *sizes), "the output")

        batch, _, *larger = geometry.images(output, "the output")
        smaller = [UNKNOWN] * len(larger) if self._has_target else geometry.positions(larger)
        data.unify((batch, geometry.images(weight, "the weight")[0], *smaller), "the data")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        sides = inputs[0].shape[2:]
        pad = tuple(self._pad_and_side(axis, side)[0] for axis, side in enumerate(sides))
        window = replace(self.geometry, pad=pad).window
        return convolve_transposed(
            *inputs, window=window, sides=context.output_shape[2:], groups=self.num_group
        )
