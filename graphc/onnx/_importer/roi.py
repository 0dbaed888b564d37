"""Converters that pool regions of interest."""

from collections.abc import Sequence
from typing import Literal

from graphc.onnx._importer.arrangement import unsqueeze
from graphc.onnx._importer.builder import Builder
from graphc.onnx._importer.converters import converter
from graphc.onnx._importer.values import Value


@converter("MaxRoiPool", folds=False)
def _roi_pool(
    builder: Builder, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Value:
    return builder.apply(
        "ROIPooling", x, rois, pooled_size=tuple(pooled_shape), spatial_scale=spatial_scale
    )


@converter("RoiAlign", folds=False, takes_integers=True)
def _roi_align(
    builder: Builder,
    x: Value,
    corners: Value,
    images: Value,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Value:
    column = builder.cast(unsqueeze(builder, images, [1]), builder.dtype_of(x))
    return builder.apply(
        "_contrib_ROIAlign",
        x,
        builder.apply("Concat", column, corners),
        pooled_size=(output_height, output_width),
        spatial_scale=spatial_scale,
        sample_ratio=sampling_ratio or -1,
        aligned=coordinate_transformation_mode == "half_pixel",
    )
