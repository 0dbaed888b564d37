"""Convolutions of (batch, channel, *sides), with a window over all the sides."""

from graphc._composites.windows import as_image, image_shape, image_window, positions
from graphc._ir.attributes import Window
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.elementwise import add
from graphc._ir.primitives.windowed import Convolve
from graphc._ir.types import Shape


def convolve(
    x: Node, weight: Node, bias: Node | None = None, *, window: Window, groups: int = 1
) -> Node:
    """The weight is (filters, channels / groups, *kernel)."""
    shape = (x.shape[0], weight.shape[0], *positions(window, x.shape[2:]))
    return _apply(Convolve(image_window(window), groups), shape, x, weight, bias)


def convolve_transposed(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    window: Window,
    sides: Shape,
    groups: int = 1,
) -> Node:
    """The weight is (channels, filters / groups, *kernel).

    With a stride, several sizes convolve to the size of `x`. `sides` says which the result has.
    """
    shape = (x.shape[0], weight.shape[1] * groups, *sides)
    return _apply(Convolve(image_window(window), groups, transposed=True), shape, x, weight, bias)


def _apply(primitive: Convolve, shape: Shape, x: Node, weight: Node, bias: Node | None) -> Node:
    result = x.graph.add(primitive, [as_image(x), as_image(weight)], image_shape(shape))
    per_channel = (1, shape[1], *(1 for _ in result.shape[2:]))
    return reshape(add(result, reshape(bias, per_channel)) if bias else result, shape)
