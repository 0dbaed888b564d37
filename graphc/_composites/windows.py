"""The arithmetic of sliding windows.

Windowed primitives take (batch, channel, *sides) with two sides or more. A tensor with one spatial
axis is given to them as images of a single row.
"""

from graphc._ir.attributes import Window
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.types import Shape, capacities


def positions(window: Window, sides: Shape) -> tuple[int, ...]:
    """How many times the window fits along each padded side."""
    axes = zip(
        capacities(sides),
        window.kernel,
        window.stride,
        window.padding,
        window.dilation,
        strict=True,
    )
    return tuple(
        (side + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
        for side, kernel, stride, padding, dilation in axes
    )


def image_shape(shape: Shape) -> Shape:
    """The shape with at least four axes, by adding axes of size 1 after the first two."""
    return (*shape[:2], *(1,) * (4 - len(shape)), *shape[2:])


def as_image(x: Node) -> Node:
    return reshape(x, image_shape(x.shape))


def image_window(window: Window) -> Window:
    extra = 2 - len(window.kernel)
    ones, zeros = (1,) * extra, (0,) * extra
    return Window(
        ones + window.kernel, ones + window.stride, zeros + window.padding, ones + window.dilation
    )
