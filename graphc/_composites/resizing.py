"""Enlarging images of (batch, channel, row, column) by a whole factor."""

from graphc._composites.convolution import convolve_transposed
from graphc._ir.attributes import Window
from graphc._ir.graph import Node
from graphc._ir.primitives.windowed import PoolGradient
from graphc._ir.types import Shape, capacity


def upsample_nearest(x: Node, factor: int) -> Node:
    """Repeats each element, as the transpose of sum pooling.

    Unlike a broadcast and a reshape, that keeps channels last and can write into a concat.
    """
    if factor == 1:
        return x
    window = Window.tiling((factor,) * (len(x.shape) - 2))
    return x.graph.add(PoolGradient(window), [x], (*x.shape[:2], *_enlarged(x, factor)))


def linear_window(factor: int) -> Window:
    """It spans the new elements that one old element has a share in."""
    size, padding = 2 * factor - factor % 2, factor // 2
    return Window((size, size), (factor, factor), (padding, padding), (1, 1))


def upsample_linear(x: Node, filters: Node, factor: int) -> Node:
    """A depthwise transposed convolution, by `filters` of (channels, 1, *kernel).

    The kernel is that of `linear_window`. Triangular filters interpolate linearly, between zeros
    beyond the edges.
    """
    window, channels = linear_window(factor), capacity(x.shape[1])
    return convolve_transposed(
        x, filters, window=window, sides=_enlarged(x, factor), groups=channels
    )


def _enlarged(x: Node, factor: int) -> Shape:
    return tuple(side * factor for side in x.shape[2:])
