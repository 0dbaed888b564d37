"""Pooling."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.slots import UNKNOWN, ShapeSlot, require
from graphc._frontend.operators.windows import Geometry, as_image, image_shape
from graphc._ir import attributes
from graphc._ir.attributes import Reduction, Window
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.elementwise import (
    add,
    coordinates,
    divide,
    maximum,
    minimum,
    multiply,
    reduce,
    select,
    subtract,
)
from graphc._ir.primitives.windowed import Pool
from graphc._ir.types import capacities
from graphc._support.concurrency import cached_property


@operator("Pooling", "Pooling_v1")
class Pooling(Operator):
    """The maximum, average or sum of each window, or with `global_pool` of each whole map.

    The stride defaults to 1. Under the `full` convention sizes round up. A window that holds no
    element of the input gives 0.
    """

    kernel: tuple[int, ...] = ()
    pool_type: Literal["max", "avg", "sum"] = "max"
    global_pool: bool = False
    cudnn_off: bool = False
    pooling_convention: Literal["valid", "full"] = "valid"
    stride: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    p_value: int | None = None
    count_include_pad: bool | None = None
    layout: Literal["NCHW", "NCW"] | None = None

    def __post_init__(self) -> None:
        require(
            self.global_pool or (self.kernel and self.geometry),
            "it needs a kernel, or global_pool=True",
        )

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.checked(self.kernel, self.stride, self.pad, layout=self.layout)

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        (data,), (output,) = inputs, outputs
        if not data.value:
            return
        sides = data.value[2:]
        if self.global_pool:
            require(len(sides) in (1, 2), "the data must have 3 or 4 axes")
            counts = [1] * len(sides)
        else:
            self.geometry.images(data, "the data")
            counts = self.geometry.positions(sides, round_up=self.pooling_convention == "full")
        known = output.unify((*data.value[:2], *counts), "the output") or ()
        data.unify((*known[:2], *[UNKNOWN] * len(sides)), "the data")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data = as_image(inputs[0])
        sides = capacities(data.shape[2:])
        window = Window(sides, sides, (0, 0)) if self.global_pool else self.geometry.window
        if self.pool_type != "max" and (window.kernel, window.padding) == (sides, (0, 0)):
            pooled = reduce(Reduction.SUM, data, (2, 3))
        else:
            pooling = (
                attributes.Pooling.MAXIMUM if self.pool_type == "max" else attributes.Pooling.SUM
            )
            pooled = data.graph.add(
                Pool(window, pooling), [data], image_shape(context.output_shape)
            )

        if self.pool_type == "avg":
            pooled = self._average(pooled, window, sides)
        elif self.pool_type == "max" and _has_empty_window(pooled, window, sides):
            pooled = select(_elements_in_window(pooled, window, sides, (0, 0)), pooled, 0)
        return reshape(pooled, context.output_shape)

    def _average(self, sums: Node, window: Window, sides: Sequence[int]) -> Node:
        margins = (0, 0) if self.count_include_pad is False else window.padding
        axes = zip(_last_starts(sums, window), window.kernel, sides, margins, strict=True)
        if margins == window.padding and all(
            last + k <= side + margin for last, k, side, margin in axes
        ):
            return multiply(sums, 1 / prod(window.kernel))
        return divide(sums, maximum(_elements_in_window(sums, window, sides, margins), 1))


def _last_starts(pooled: Node, window: Window) -> list[int]:
    axes = zip(capacities(pooled.shape[2:]), window.stride, window.padding, strict=True)
    return [(count - 1) * stride - pad for count, stride, pad in axes]


def _has_empty_window(pooled: Node, window: Window, sides: Sequence[int]) -> bool:
    axes = zip(_last_starts(pooled, window), sides, window.kernel, window.padding, strict=True)
    return any(last >= side or pad >= kernel for last, side, kernel, pad in axes)


def _elements_in_window(
    pooled: Node, window: Window, sides: Sequence[int], margins: Sequence[int]
) -> Node:
    """For each position, how much of its window lies on the image or within `margins` of it."""
    lengths = []
    for axis, (side, margin) in enumerate(zip(sides, margins, strict=True)):
        start = subtract(
            multiply(coordinates(2 + axis, pooled), window.stride[axis]), window.padding[axis]
        )
        stop = minimum(add(start, window.kernel[axis]), side + margin)
        lengths.append(maximum(subtract(stop, maximum(start, -margin)), 0))
    return multiply(*lengths)
