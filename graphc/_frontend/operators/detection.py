"""Operators for object detection."""

from collections.abc import Sequence

from graphc._composites.math import ceiling, rounded
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, along, reshape, slice_of
from graphc._ir.primitives.elementwise import (
    Iota,
    add,
    divide,
    floor,
    generate,
    maximum,
    multiply,
    subtract,
)
from graphc._ir.primitives.roi import RoiPool


def check_pooling(sizes: Sequence[int], scale: float) -> None:
    is_pair = len(sizes) == 2 and min(sizes) > 0
    require(is_pair, f"pooled_size must be two positive sizes, not {sizes}")
    require(scale >= 0, f"spatial_scale must be at least 0, not {scale}")


@operator("ROIPooling")
class ROIPooling(Operator):
    """Max-pools each box of `rois` to `pooled_size`, as in Fast R-CNN.

    A box is a row of (image, x1, y1, x2, y2). Corners are multiplied by `spatial_scale` and
    rounded, and both are included. A bin off the map gives 0, as does a box whose image is not in
    the batch or whose corners are not finite.
    """

    inputs = ("data", "rois")

    pooled_size: tuple[int, ...]
    spatial_scale: float

    def __post_init__(self) -> None:
        check_pooling(self.pooled_size, self.spatial_scale)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, rois), (output,) = inputs, outputs
        if data.value and rois.value:
            data.unify((UNKNOWN,) * 4, "the data")
            rois.unify((UNKNOWN, 5), "rois")
            output.unify((rois.value[0], data.value[1], *self.pooled_size), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data, rois = inputs
        rois = reshape(rois, (*rois.shape, 1, 1))
        image, *corners = (
            slice_of(rois, along(rois.shape, 1, Range(column, 1))) for column in range(5)
        )
        left, top, right, bottom = (rounded(multiply(each, self.spatial_scale)) for each in corners)
        bounds = [image, *self._bins(top, bottom, axis=2), *self._bins(left, right, axis=3)]
        return data.graph.add(RoiPool(), [data, *bounds], context.output_shape)

    def _bins(self, first: Node, last: Node, axis: int) -> tuple[Node, Node]:
        """Where each bin starts and stops, in MXNet's order of operations, to round as it does."""
        count = self.pooled_size[axis - 2]
        number = generate(Iota(axis), tuple(count if own == axis else 1 for own in range(4)), first)
        extent = maximum(add(subtract(last, first), 1), 1)
        # Adding 0 * last is there to turn an infinite corner into NaN.
        size = divide(add(extent, multiply(last, 0)), count)
        start = floor(multiply(number, size))
        stop = ceiling(multiply(add(number, 1), size))
        return add(first, start), add(first, stop)
