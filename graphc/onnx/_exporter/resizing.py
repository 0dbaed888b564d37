"""Writes resizing as ONNX's Resize where that means the same, and otherwise tap by tap."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc._composites.interpolation import ResizedAxis
from graphc._frontend.operators.definition import Expansion
from graphc._frontend.operators.resizing import Resize, Resizing
from graphc._ir.graph import Node, Primitive
from graphc._ir.primitives.resampling import Resample
from graphc._ir.types import capacities
from graphc.onnx._exporter.writer import Writer

# Those of opset 18, which is the one that is written.
_ALIGNMENTS = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"


@dataclass(frozen=True)
class OnnxResize(Primitive):
    settings: Resize
    layer_number: int  # so that layers that look alike stay apart


def as_onnx_resize(layer: Resizing, context: Expansion, data: Node, *others: Node) -> Node | None:
    how = layer.interpolation
    axes = layer.resized_axes(*(capacities(x.shape) for x in (data, *others)))
    if how.alignment not in _ALIGNMENTS:
        return None
    if context.output_shape == data.shape:
        return None  # ONNX Runtime would copy the data, whatever the scales
    is_enlarged = min(axis.scale for axis in axes.values()) >= 1
    resize = Resize(
        axes=tuple(axes),
        **_target(layer, [*axes.values()]),
        mode=how.mode,
        coordinate_transformation_mode=how.alignment,
        nearest_mode=how.rounding or ("floor" if is_enlarged else "ceil"),
        antialias=how.antialias,
        exclude_outside=how.exclude_outside,
        cubic_coeff_a=how.cubic_coefficient,
    )
    # ONNX may round a size or a position to the other side of an edge.
    written = resize.resized_axes(capacities(data.shape))
    for own, other in zip(axes.values(), written.values(), strict=True):
        if own.count != other.count:
            return None
        if how.mode == "nearest" and layer.matrix(own) != resize.matrix(other):
            return None
    primitive = OnnxResize(resize, context.layer_number)
    return context.graph.add(primitive, [data], context.output_shape)


def _target(layer: Resizing, axes: list[ResizedAxis]) -> dict[str, Any]:
    if isinstance(layer, Resize) and layer.sizes:
        return {"sizes": layer.sizes, "keep_aspect_ratio_policy": layer.keep_aspect_ratio_policy}
    scales = tuple(float(np.float32(axis.scale)) for axis in axes)
    # Sizes need the attribute `axes`, which fewer tools read, so exact scales are preferred.
    if scales != tuple(x.scale for x in axes) and all(x.scale == x.count / x.size for x in axes):
        return {"sizes": tuple(axis.count for axis in axes)}
    return {"scales": scales}


def write_resize(writer: Writer, node: Node, resize: Resize, data: str) -> str:
    attributes: dict[str, Any] = {
        "mode": resize.mode,
        "coordinate_transformation_mode": resize.coordinate_transformation_mode,
    }
    if resize.mode == "nearest":
        attributes["nearest_mode"] = resize.nearest_mode
    else:
        attributes["antialias"] = int(resize.antialias)
        attributes["cubic_coeff_a"] = resize.cubic_coeff_a
        # Without antialiasing it changes no linear weight, and ONNX Runtime refuses it.
        is_wide = resize.antialias or resize.mode == "cubic"
        attributes["exclude_outside"] = int(resize.exclude_outside and is_wide)
    if resize.sizes:
        attributes["axes"] = resize.axes
        attributes["keep_aspect_ratio_policy"] = resize.keep_aspect_ratio_policy
        target = ["", writer.constant(resize.sizes)]
    else:
        scales = np.ones(len(node.shape))
        scales[[*resize.axes]] = resize.scales
        target = [writer.constant(scales, np.float32)]
    name = writer.names.claim(node.layer)
    return writer.add("Resize", data, "", *target, output=name, **attributes)


def write_resample(writer: Writer, node: Node, primitive: Resample, data: str) -> str:
    """Gathers the taps of each new element along a new axis, and sums over that."""
    axis, matrix = primitive.axis, primitive.matrix
    if np.array_equal(matrix.weights, np.ones(matrix.shape[0])) and matrix.longest_row == 1:
        return writer.add("Gather", data, writer.constant(matrix.columns), axis=axis)
    shape = matrix.shape[0], matrix.longest_row
    columns, weights = np.zeros(shape, np.int64), np.zeros(shape)
    places = matrix.rows, np.arange(len(matrix.columns)) - matrix.starts[matrix.rows]
    columns[places], weights[places] = matrix.columns, matrix.weights
    weights = weights.reshape(*shape, *[1] * (len(node.shape) - axis - 1))
    taps = writer.add("Gather", data, writer.constant(columns), axis=axis)
    terms = writer.add("Mul", taps, writer.constant(weights, node.dtype))
    # Short rows are padded with weights of 0, which would make NaN of an infinity.
    terms = writer.add(
        "Where", writer.constant(weights, bool), terms, writer.constant(0, node.dtype)
    )
    return writer.add("ReduceSum", terms, writer.constant([axis + 1]), keepdims=0)
