"""Resizing images of (batch, channel, *sides)."""

from collections.abc import Mapping

from graphc._composites.convolution import convolve_transposed
from graphc._ir.attributes import SparseMatrix, Window
from graphc._ir.graph import Node
from graphc._ir.primitives.resampling import resample
from graphc._ir.primitives.windowed import PoolGradient
from graphc._ir.types import Shape, capacity


def resize(x: Node, matrices: Mapping[int, SparseMatrix]) -> Node:
    """Multiplies each of these axes by its matrix, in turn.

    Axes that shrink come first, from the outermost, and the others follow from the innermost. So
    an inner axis, which is the slowest to resample, gets the smallest tensor in both passes.
    """
    shrinking = [axis for axis, matrix in matrices.items() if matrix.shape[0] < matrix.shape[1]]
    for axis in *sorted(shrinking), *sorted(matrices.keys() - shrinking, reverse=True):
        x = resample(x, axis, matrices[axis])
    return x


def upsample_nearest(x: Node, factor: int) -> Node:
    """Repeats each element, as the transpose of sum pooling.

    Unlike a broadcast and a reshape, that keeps channels last and can write into a concat.
    """
    if factor == 1:
        return x
    window = Window.tiling((factor,) * (len(x.shape) - 2))
    return x.graph.add(PoolGradient(window), [x], (*x.shape[:2], *_enlarged(x, factor)))


def linear_window(factor: int, sides: int) -> Window:
    """It spans the new elements that one old element has a share in."""
    size, padding = 2 * factor - factor % 2, factor // 2
    return Window(*((number,) * sides for number in (size, factor, padding, 1)))


def upsample_linear(x: Node, filters: Node, factor: int) -> Node:
    """A depthwise transposed convolution, by `filters` of (channels, 1, *kernel).

    The kernel is that of `linear_window`. Triangular filters interpolate linearly, between zeros
    beyond the edges.
    """
    window, channels = linear_window(factor, len(x.shape) - 2), capacity(x.shape[1])
    return convolve_transposed(
        x, filters, window=window, sides=_enlarged(x, factor), groups=channels
    )


def _enlarged(x: Node, factor: int) -> Shape:
    return tuple(side * factor for side in x.shape[2:])
