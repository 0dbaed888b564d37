"""Sinks a reshape that groups an image's channels below the statistics and arithmetic on it.

Group norm is written as (batch, channel, *sides) -> (batch, group, ...), a norm over the trailing
axes, and a reshape back. No strides give that view of a channels-last image, so both reshapes would
be copies, and nothing would fuse across them. Here the work moves onto the image itself:

    reduce(reshape(x))             = merge, within each group, of each channel's reduce(x)
    f(reshape(x), one per group)   = reshape(f(x, the same for each of the group's channels))

The sunk reshape then cancels with the one that leads back.
"""

from backends.instructions import Reduction, spatial_axes
from backends.sizes import Shape, capacity
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Reshape, reshape
from graphc._ir.primitives.elementwise import Elementwise, Reduce, add, broadcast, reduce
from graphc._ir.program import Program


def ungroup_channels(program: Program) -> Program:
    def rule(node: Node, inputs: list[Node]) -> Node | None:
        match node.primitive:
            case Reshape():
                return reshape(inputs[0], node.shape)
            case Reduce(reduction, axes) if axes == spatial_axes(len(node.shape)):
                image = _grouped_image(inputs[0])
                return image and reshape(_by_group(reduction, image, node.shape), node.shape)
            case Elementwise():
                return _on_image(node, inputs)
        return None

    return program.rewrite(rule)


def _grouped_image(x: Node) -> Node | None:
    """The image of which `x` is a view as (batch, group, ...), if it is one."""
    if not isinstance(x.primitive, Reshape) or len(x.shape) < 3:
        return None
    (image,) = x.inputs
    keeps_batch = len(image.shape) > 3 and image.shape[0] == x.shape[0]
    return image if keeps_batch and capacity(image.shape[1]) % capacity(x.shape[1]) == 0 else None


def _by_group(reduction: Reduction, image: Node, shape: Shape) -> Node:
    batch, groups = shape[:2]

    def by_channel(own: Reduction) -> Node:
        reduced = reduce(own, image, spatial_axes(len(image.shape)))
        return reshape(reduced, (batch, groups, capacity(image.shape[1]) // capacity(groups)))

    if reduction is not Reduction.VARIANCE:
        return reduce(reduction, by_channel(reduction), [2])
    # The law of total variance.
    within = reduce(Reduction.MEAN, by_channel(Reduction.VARIANCE), [2])
    return add(within, reduce(Reduction.VARIANCE, by_channel(Reduction.MEAN), [2]))


def _on_image(node: Node, inputs: list[Node]) -> Node | None:
    images = [_grouped_image(x) if x.shape == node.shape else None for x in inputs]
    shapes = {image.shape for image in images if image}
    others = [x for x, image in zip(inputs, images, strict=True) if not image]
    if len(shapes) != 1 or any(size != 1 for x in others for size in x.shape[2:]):
        return None
    (shape,) = shapes
    operands = [
        image or _for_each_channel(x, shape) for x, image in zip(inputs, images, strict=True)
    ]
    return reshape(inputs[0].graph.add(node.primitive, operands, shape, node.dtype), node.shape)


def _for_each_channel(x: Node, image: Shape) -> Node:
    """Repeats one value for each group, so that it broadcasts to the image."""
    if not x.shape:
        return x
    batch, groups = x.shape[:2]
    channels = 1 if groups == 1 else image[1]
    group_size = capacity(channels) // capacity(groups)
    repeated = broadcast(reshape(x, (batch, groups, 1)), (batch, groups, group_size))
    return reshape(repeated, (batch, channels, *(1 for _ in image[2:])))
