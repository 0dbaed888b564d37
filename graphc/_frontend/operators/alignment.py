"""ROIAlign, which runs on the host since each box decides how many samples it takes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.detection import check_pooling
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.custom import with_gradient
from graphc._ir.primitives.host import call_on_host
from graphc._ir.types import capacity


class _AxisWeights(NamedTuple):
    """Along one axis, the weight of some elements in each bin. Bilinear sampling is separable."""

    span: slice
    weights: np.ndarray  # (bin, element)


def _axis_weights(
    start: float, extent: float, bins: int, ratio: int, size: int
) -> _AxisWeights | None:
    """None if no sample lies within one element of the map."""
    each = ratio if ratio > 0 else math.ceil(extent / bins)
    if each == 0:
        return None
    step, first, last = extent / bins / each, 0, bins * each
    if step > 0:  # a box can be far larger than the map
        first = math.floor(min(max(first, (-1 - start) / step - 1), last))
        last = math.ceil(max(min(last, (size - start) / step + 1), first))
    numbers = first + np.arange(min(last - first, 2 * size + 8 + bins * ratio), dtype=float)
    positions = start + (numbers + 0.5) * step
    is_near = (positions >= -1) & (positions <= size)
    if not is_near.any():
        return None
    positions = positions[is_near].clip(0, size - 1)
    indices = np.arange(math.floor(positions[0]), math.ceil(positions[-1]) + 1)
    linear = np.maximum(1 - np.abs(positions[:, None] - indices), 0)
    in_bin = numbers[is_near] // each == np.arange(bins)[:, None]
    return _AxisWeights(slice(indices[0], indices[-1] + 1), in_bin @ linear / each)


@operator("_contrib_ROIAlign")
class ROIAlign(Operator):
    """Averages bilinear samples in each bin of each box of `rois`, as in Mask R-CNN.

    A box is a row of (image, x1, y1, x2, y2), whose corners are multiplied by `spatial_scale`. A
    bin has `sample_ratio` samples along each axis, or by default about one for each element. With
    `position_sensitive` each bin reads channels of its own, and `aligned` shifts boxes back by half
    an element. A box whose image is not in the batch or whose corners are not finite gives 0.
    """

    inputs = ("data", "rois")

    pooled_size: tuple[int, ...]
    spatial_scale: float
    sample_ratio: int = -1
    position_sensitive: bool = False
    aligned: bool = False

    def __post_init__(self) -> None:
        check_pooling(self.pooled_size, self.spatial_scale)
        require(self.sample_ratio <= 1024, f"sample_ratio={self.sample_ratio} is above 1024")

    @property
    def _channels_per_output(self) -> int:
        return math.prod(self.pooled_size) if self.position_sensitive else 1

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, rois), (output,) = inputs, outputs
        if data.value and rois.value:
            data.unify((UNKNOWN,) * 4, "the data")
            rois.unify((UNKNOWN, 5), "rois")
            channels, bins = capacity(data.value[1]), self._channels_per_output
            require(channels % bins == 0, f"its {channels} channels are no multiple of {bins} bins")
            output.unify((rois.value[0], channels // bins, *self.pooled_size), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        def gradient(head: Node, _: Node, data: Node, rois: Node) -> Node:
            return call_on_host(self._data_gradient, [head, data, rois], data.shape)

        value = call_on_host(self._align, inputs, context.output_shape)
        return with_gradient(value, gradient, *inputs)

    def _boxes(
        self, data: np.ndarray, rois: np.ndarray
    ) -> Iterator[tuple[int, Any, np.ndarray, np.ndarray]]:
        """Of each box with samples: its number, its window, and the row and column weights."""
        corners = rois[:, 1:] * rois.dtype.type(self.spatial_scale) - 0.5 * self.aligned
        starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
        extents = np.maximum(extents, 0 if self.aligned else 1)
        is_valid = np.isfinite(extents).all(axis=1) & np.isfinite(corners).all(axis=1)
        for number in np.flatnonzero(is_valid & (rois[:, 0] > -1) & (rois[:, 0] < len(data))):
            rows, columns = (
                _axis_weights(float(start), float(extent), bins, max(self.sample_ratio, 0), size)
                for start, extent, bins, size in zip(
                    starts[number, ::-1],
                    extents[number, ::-1],
                    self.pooled_size,
                    data.shape[2:],
                    strict=True,
                )
            )
            if rows and columns:
                window = int(rois[number, 0]), slice(None), rows.span, columns.span
                down, across = (x.weights.astype(data.dtype) for x in (rows, columns))
                yield int(number), window, down, across

    def _align(self, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
        channels = data.shape[1] // self._channels_per_output
        pooled = np.zeros((len(rois), channels, *self.pooled_size), data.dtype)
        for number, window, rows, columns in self._boxes(data, rois):
            patch = data[window]
            if self.position_sensitive:
                patch = patch.reshape(-1, *self.pooled_size, *patch.shape[1:])
                pooled[number] = np.einsum("ih,cijhw,jw->cij", rows, patch, columns)
            else:
                pooled[number] = rows @ patch @ columns.T
        return pooled

    def _data_gradient(self, head: np.ndarray, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
        gradient = np.zeros_like(data)
        for number, window, rows, columns in self._boxes(data, rois):
            if self.position_sensitive:
                parts = np.einsum("ih,cij,jw->cijhw", rows, head[number], columns)
                gradient[window] += parts.reshape(-1, *parts.shape[3:])
            else:
                gradient[window] += rows.T @ head[number] @ columns
        return gradient
