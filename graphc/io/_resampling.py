"""Resizes and warps images, with the kernels and pixel grid of OpenCV, which MXNet used.

Pillow's own resize smooths an image as it shrinks it, so a network that was trained in MXNet would
see other inputs.
"""

import math

import numpy as np

from graphc._files.access import expect
from graphc._files.images import as_bytes

NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)

_RADII = {LINEAR: 1, CUBIC: 2, LANCZOS: 4}
_CUBIC_SLOPE = -0.75
_MOST_PIXELS = 2**26

_Taps = list[tuple[np.ndarray, np.ndarray]]  # for each neighbour: its position, and its weight


def _kernel(distance: np.ndarray, method: int) -> np.ndarray:
    if method == LINEAR:
        return np.asarray(1 - distance)
    if method == LANCZOS:
        return np.asarray(np.sinc(distance) * np.sinc(distance / _RADII[LANCZOS]))
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance**2 + 1
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


def _taps_around(points: np.ndarray, method: int) -> _Taps:
    if method == NEAREST:
        return [(np.rint(points).astype(np.intp), np.ones(points.shape, np.float32))]
    floors = np.floor(points)
    steps = range(1 - _RADII[method], 1 + _RADII[method])
    fractions, positions = (points - floors).astype(np.float32), floors.astype(np.intp)
    weights = [_kernel(np.abs(fractions - step), method) for step in steps]
    total = sum(weights)
    return [(positions + step, weight / total) for step, weight in zip(steps, weights, strict=True)]


def _resizing_taps(old: int, new: int, method: int) -> _Taps:
    step = 1 / (new / old)  # rounded as in OpenCV, which decides ties for the nearest pixel
    starts = np.arange(new) * step
    if method == NEAREST:
        return _taps_around(np.floor(starts), NEAREST)
    if method != AREA:
        return _taps_around(starts + step / 2 - 0.5, method)
    taps = []
    for offset in range(math.ceil(step) + 1):
        elements = starts.astype(np.intp) + offset
        overlap = np.minimum(elements + 1, starts + step) - np.maximum(elements, starts)
        taps.append((elements, (overlap.clip(0) / step).astype(np.float32)))
    return taps


def _check_size(height: int, width: int) -> None:
    expect(0 < height * width <= _MOST_PIXELS, f"its image would be {width} x {height} pixels")


def _resize_rows(image: np.ndarray, height: int, method: int) -> np.ndarray:
    result = np.zeros((height, *image.shape[1:]), np.float32)
    for rows, weights in _resizing_taps(len(image), height, method):
        result += image.take(rows, axis=0, mode="clip") * weights[:, None, None]
    return result


def resize(image: np.ndarray, height: int, width: int, method: int) -> np.ndarray:
    """Beyond the edge, the last pixel repeats."""
    if image.shape[:2] == (height, width):
        return image
    _check_size(height, width)
    _check_size(height, image.shape[1])
    columns = _resize_rows(image, height, method).swapaxes(0, 1)
    return as_bytes(_resize_rows(columns, width, method)).swapaxes(0, 1)


def warp(
    image: np.ndarray, matrix: np.ndarray, height: int, width: int, method: int, fill: int
) -> np.ndarray:
    """Moves the pixel in column x and row y to `matrix @ (x, y, 1)`. Beyond the edge is `fill`."""
    _check_size(height, width)
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]
    x, y = np.arange(width), np.arange(height)[:, None]
    method = LINEAR if method == AREA else method
    across, down = (_taps_around(row[0] * x + row[1] * y + row[2], method) for row in inverse)
    framed = pad(image, 1, fill)
    frame_height, frame_width, channels = framed.shape
    planes = np.ascontiguousarray(framed.reshape(-1, channels).T)
    across = [((columns + 1).clip(0, frame_width - 1), weights) for columns, weights in across]
    result = np.zeros((channels, height, width), np.float32)
    for rows, row_weights in down:
        starts = (rows + 1).clip(0, frame_height - 1) * frame_width
        for columns, weights in across:
            result += planes.take(starts + columns, axis=1) * (row_weights * weights)
    return as_bytes(result).transpose(1, 2, 0)


def pad(image: np.ndarray, margin: int, fill: int) -> np.ndarray:
    _check_size(image.shape[0] + 2 * margin, image.shape[1] + 2 * margin)
    return np.pad(image, [(margin, margin), (margin, margin), (0, 0)], constant_values=fill)
