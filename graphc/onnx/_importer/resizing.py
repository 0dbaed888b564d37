"""Converters of Resize. Along each axis, a new element is a weighted sum of a few old ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphc._frontend.operators.rules import UNKNOWN, axes_of, require
from graphc._frontend.operators.upsampling import LARGEST_SCALE
from graphc._ir.types import Size
from graphc.onnx._importer.arrangement import transpose
from graphc.onnx._importer.builder import Builder
from graphc.onnx._importer.converters import converter
from graphc.onnx._importer.slicing import gather
from graphc.onnx._importer.values import OpenSizeError, Value, known, numbers, sizes

Array = NDArray[Any]
Alignment = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_MAX_ELEMENTS = 2**20  # along an axis, so that float32 tells their positions apart
_MAX_WEIGHTS = 2**26
_TIE = 1e-6  # a position this close to halfway has missed it only by rounding


@dataclass(frozen=True)
class _ResizedAxis:
    """What becomes of one axis."""

    size: int
    count: int  # the new size
    scale: float
    is_placeholder: bool = False  # the size is open, and `size` is only an example

    def __post_init__(self) -> None:
        require(
            0 < self.count <= _MAX_ELEMENTS, "it must give from 1 to 2**20 elements along an axis"
        )

    def positions(self, alignment: Alignment, dtype: type[np.floating[Any]]) -> Array:
        """Where each new element lies among the old."""
        indices: Array = np.arange(self.count, dtype=dtype)
        scale = float(dtype(self.scale))
        centred: Array = (indices + 0.5) / scale - 0.5
        match alignment:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + (self.size - self.count / scale) / 2
            case "pytorch_half_pixel":
                return centred * (self.count > 1)
            case "align_corners":
                return np.asarray(indices * (self.size - 1) / max(self.count - 1, 1))
            case "asymmetric":
                return indices / scale
            case "tf_half_pixel_for_nn":
                return (indices + 0.5) / scale


def _by_scale(size: Size, scale: float, alignment: Alignment) -> _ResizedAxis:
    require(0 < scale <= _MAX_ELEMENTS, "a scale must be above 0, and at most 2**20")
    # A whole scale repeats elements at all sizes or at none, so a size that is open needs no value.
    is_placeholder = size == UNKNOWN and scale.is_integer() and alignment != "align_corners"
    old = 3 if is_placeholder else known(size)
    return _ResizedAxis(old, int(np.float32(scale) * np.float32(old)), scale, is_placeholder)


def _by_sizes(x: Value, counts: dict[int, Any], policy: Policy) -> dict[int, _ResizedAxis]:
    if policy == "stretch":
        counts = {axis: count for axis, count in counts.items() if count != x.shape[axis]}
    pairs = {axis: (known(x.shape[axis]), known(count)) for axis, count in counts.items()}
    if policy == "stretch":
        return {axis: _ResizedAxis(old, new, new / old) for axis, (old, new) in pairs.items()}
    scale = (min if policy == "not_larger" else max)(new / old for old, new in pairs.values())
    return {
        axis: _ResizedAxis(old, int(old * scale + 0.5), scale) for axis, (old, _) in pairs.items()
    }


def _nearest_indices(
    resized: _ResizedAxis, alignment: Alignment, rounding: Rounding | None
) -> Array:
    """In float32, as runtimes have it: that decides a position on the edge between two elements."""
    positions = resized.positions(alignment, np.float32).astype(np.float64)
    nearest = {
        "round_prefer_floor": np.ceil(positions - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(positions + 0.5 + _TIE),
        "floor": np.floor(positions),
        "ceil": np.ceil(positions),
    }[rounding or ("ceil" if resized.scale < 1 else "floor")]
    return np.asarray(nearest.clip(0, resized.size - 1), np.int64)


def _repeats(indices: Array, size: int) -> int | None:
    """How often each element is repeated, if that is all that happens."""
    count = len(indices) // size
    return count if np.array_equal(indices, np.arange(size).repeat(count)) else None


def _in_order(
    builder: Builder, x: Value, order: list[int], step: Callable[[Value], Value]
) -> Value:
    """Takes a step with the axes in another order."""
    return transpose(builder, step(transpose(builder, x, order)), np.argsort(order).tolist())


def _channels_last(x: Value, without: int) -> list[int]:
    return [axis for axis in (0, *range(2, len(x.shape)), 1)[: len(x.shape)] if axis != without]


def _nearest(
    builder: Builder,
    x: Value,
    resized_axes: dict[int, _ResizedAxis],
    alignment: Alignment,
    rounding: Rounding | None,
) -> Value:
    indices = {
        axis: _nearest_indices(each, alignment, rounding) for axis, each in resized_axes.items()
    }
    repeats = {axis: _repeats(each, resized_axes[axis].size) for axis, each in indices.items()}
    scale = repeats.get(2)
    if len(x.shape) == 4 and scale and repeats == {2: scale, 3: scale} and scale <= LARGEST_SCALE:
        return builder.apply("UpSampling", x, scale=scale, sample_type="nearest")
    for axis, sources in indices.items():
        # Gathering is fastest with few long rows, so the axis comes right after the batch.
        order, place = _channels_last(x, without=axis), min(axis, 1)
        order.insert(place, axis)
        if repeats[axis]:
            step = partial(builder.apply, "repeat", repeats=repeats[axis], axis=place)
            x = _in_order(builder, x, order, step)
        elif resized_axes[axis].is_placeholder:
            raise OpenSizeError
        else:
            x = _in_order(builder, x, order, partial(gather, builder, indices=sources, axis=place))
    return x


def _linear(distances: Array) -> Array:
    return np.asarray(np.maximum(1 - distances, 0))


def _cubic(distances: Array, a: float) -> Array:
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (distances - 1) * (distances - 2) ** 2
    return np.asarray(np.select([distances <= 1, distances < 2], [near, far]))


@dataclass(frozen=True)
class _Filter:
    weight: Callable[[Array], Array]  # by distance
    radius: int
    antialias: bool
    exclude_outside: bool

    def matrix(self, resized: _ResizedAxis, alignment: Alignment) -> Array:
        """The weight of each old element in each new one. Elements off the edge repeat the edge."""
        if resized.is_placeholder:
            raise OpenSizeError
        require(resized.size * resized.count <= _MAX_WEIGHTS, "an axis is too long to interpolate")
        positions = resized.positions(alignment, np.float64)
        squeeze = min(resized.scale, 1) if self.antialias else 1
        reach = math.ceil(self.radius / squeeze)
        taps = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self.weight(abs(taps - positions) * squeeze)
        if self.exclude_outside:
            weights = weights * (taps >= 0) * (taps < resized.size)
        matrix = np.zeros((resized.count, resized.size))
        indices = np.arange(resized.count), taps.clip(0, resized.size - 1)
        np.add.at(matrix, indices, weights / weights.sum(axis=0))
        return matrix


def _interpolate(builder: Builder, x: Value, axis: int, matrix: Array) -> Value:
    """The matrix is mostly zeros, but a product's gradient is far faster than a gather's."""
    table = builder.table("shares", matrix, like=x)

    def product(y: Value) -> Value:
        return builder.apply(
            "FullyConnected", y, table, num_hidden=len(matrix), no_bias=True, flatten=False
        )

    return _in_order(builder, x, [*_channels_last(x, without=axis), axis], product)


@converter("Resize", "Upsample", folds=False)
def _resize(
    builder: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | Sequence[float] | None = None,
    new_sizes: Value | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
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
    alignment = coordinate_transformation_mode
    if counts:
        resized_axes = _by_sizes(x, dict(zip(named, counts, strict=True)), keep_aspect_ratio_policy)
    else:
        resized_axes = {
            axis: _by_scale(x.shape[axis], scale, alignment)
            for axis, scale in zip(named, factors, strict=True)
            if scale != 1
        }
    if not resized_axes:
        return x
    if mode == "nearest":
        return _nearest(builder, x, resized_axes, alignment, nearest_mode)
    weight, radius = (_linear, 1) if mode == "linear" else (partial(_cubic, a=cubic_coeff_a), 2)
    how = _Filter(weight, radius, bool(antialias), bool(exclude_outside))
    for axis, resized in resized_axes.items():
        x = _interpolate(builder, x, axis, how.matrix(resized, alignment))
    return x
