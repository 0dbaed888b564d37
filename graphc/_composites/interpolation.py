"""The weight of each old element in each new one, when an axis is resized. The terms are ONNX's."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphc._ir.attributes import SparseMatrix

Array = NDArray[Any]
Mode = Literal["nearest", "linear", "cubic"]
Alignment = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_TIE = 1e-6  # a position this close to halfway has missed it only by rounding
_WHOLE = 1e-9  # and a distance this close to a whole number, where filters are 0 or 1


@dataclass(frozen=True)
class ResizedAxis:
    size: int
    count: int  # the new size
    scale: float  # which differs from their ratio if `count` was rounded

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

    def weighing(self, taps: Array, weights: Array | float = 1) -> SparseMatrix:
        """The last axis of both is that of the new elements. Taps off the edge repeat the edge."""
        columns = taps.clip(0, self.size - 1).astype(np.int64)
        return SparseMatrix.of((self.count, self.size), np.arange(self.count), columns, weights)


@dataclass(frozen=True)
class Interpolation:
    mode: Mode
    alignment: Alignment
    rounding: Rounding | None = None  # by default, down if it enlarges and up if it shrinks
    antialias: bool = False
    exclude_outside: bool = False
    cubic_coefficient: float = -0.75

    def matrix(self, axis: ResizedAxis) -> SparseMatrix:
        if self.mode == "nearest":
            return axis.weighing(self._nearest(axis))
        positions = axis.positions(self.alignment, np.float64)
        squeeze = min(axis.scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        taps = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self._weights(abs(taps - positions) * squeeze)
        if self.exclude_outside:
            weights = weights * (taps >= 0) * (taps < axis.size)
        return axis.weighing(taps, weights / weights.sum(axis=0))

    def _nearest(self, axis: ResizedAxis) -> Array:
        """In float32, as runtimes have it: that decides a position between two elements."""
        positions: Array = axis.positions(self.alignment, np.float32).astype(np.float64)
        return {
            "round_prefer_floor": np.ceil(positions - 0.5 - _TIE),
            "round_prefer_ceil": np.floor(positions + 0.5 + _TIE),
            "floor": np.floor(positions),
            "ceil": np.ceil(positions),
        }[self.rounding or ("ceil" if axis.scale < 1 else "floor")]

    def _weights(self, distances: Array) -> Array:
        """A weight that should be 0 is exactly that, or it would spread an infinity."""
        whole = np.rint(distances)
        distances = np.where(abs(distances - whole) < _WHOLE, whole, distances)
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - distances, 0))
        a = self.cubic_coefficient
        near = (distances - 1) * ((a + 2) * distances**2 - distances - 1)
        far = (distances - 1) * a * (distances - 2) ** 2
        return np.asarray(np.select([distances <= 1, distances < 2], [near, far]))
