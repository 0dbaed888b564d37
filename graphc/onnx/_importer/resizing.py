"""The converter of Resize, and of Upsample before it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc._composites.interpolation import Alignment, Interpolation, Mode, ResizedAxis, Rounding
from graphc._frontend.operators.resizing import Policy, Resize
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, axes_of, require
from graphc._frontend.operators.upsampling import LARGEST_SCALE
from graphc._ir.types import Shape, Size, capacities
from graphc.onnx._importer.builder import Builder
from graphc.onnx._importer.converters import converter
from graphc.onnx._importer.values import OpenSizeError, Value, known, numbers, sizes


def _new_sizes(x: Value, counts: dict[int, Size], policy: Policy) -> dict[int, int]:
    """Those that differ from the old. A size of 0 is left for the operator to refuse."""
    return {
        axis: 0 if count == 0 else known(count)
        for axis, count in counts.items()
        if policy != "stretch" or count != x.shape[axis] or count == 0
    }


def _repeats(resize: Resize, shape: Shape) -> int | None:
    """UpSampling's scale, if it does the same. It fuses with its neighbours, and MXNet has it."""
    how = resize.interpolation
    if how.mode != "nearest" or len(shape) != 4 or sorted(resize.axes) != [2, 3]:
        return None
    if UNKNOWN in shape[2:] and (resize.sizes or how.alignment == "align_corners"):
        return None
    axes = resize.resized_axes(capacities(shape)).values()
    scale, other = (axis.scale for axis in axes)
    if scale != other or not scale.is_integer() or scale > LARGEST_SCALE:
        return None
    # A whole scale repeats elements at all sizes or at none, so any size stands for an open one.
    return int(scale) if all(_is_repeated(how, x.size or 3, int(scale)) for x in axes) else None


def _is_repeated(how: Interpolation, size: int, scale: int) -> bool:
    sources = how.matrix(ResizedAxis(size, size * scale, scale)).columns
    return np.array_equal(sources, np.arange(size).repeat(scale))


@converter("Resize", "Upsample", folds=False)
def _resize(
    builder: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | Sequence[float] | None = None,
    new_sizes: Value | None = None,
    *,
    mode: Mode,
    coordinate_transformation_mode: Alignment = "asymmetric",
    nearest_mode: Rounding | None = None,
    keep_aspect_ratio_policy: Policy = "stretch",
    axes: Sequence[int] = (),
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
) -> Value:
    """The defaults are those of the opsets before 11, whose second input is the scales."""
    scales = roi if builder.version < 11 and roi else scales
    factors = [] if scales is None else numbers(scales, "scales")
    counts = [] if new_sizes is None else sizes(new_sizes, "sizes")
    named = axes_of(axes or range(len(x.shape)), x.shape, "axes")
    require(len(factors + counts) == len(named), "it needs a scale or a size for each axis")
    targets: dict[int, Any]
    if counts:
        by_axis = dict(zip(named, counts, strict=True))
        targets = _new_sizes(x, by_axis, keep_aspect_ratio_policy)
    else:
        targets = {axis: scale for axis, scale in zip(named, factors, strict=True) if scale != 1}
    if not targets:
        return x
    if not all(isinstance(x.shape[axis], int) for axis in targets):
        raise OpenSizeError  # it would mix the samples of a batch

    attributes: dict[str, Any] = {
        "axes": tuple(targets),
        "sizes" if counts else "scales": tuple(targets.values()),
        "mode": mode,
        "coordinate_transformation_mode": coordinate_transformation_mode,
        "nearest_mode": nearest_mode,
        "keep_aspect_ratio_policy": keep_aspect_ratio_policy,
        "antialias": bool(antialias),
        "exclude_outside": bool(exclude_outside),
        "cubic_coeff_a": cubic_coeff_a,
    }
    resize = Resize(**attributes)
    resize.infer_shapes([PartialShape(x.shape)], [PartialShape(None)])  # before any table is made
    if scale := _repeats(resize, x.shape):
        return builder.apply("UpSampling", x, scale=scale, sample_type="nearest")
    return builder.apply(resize.saved_name, x, **attributes)
