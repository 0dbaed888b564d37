"""Finds the layout in which a tensor's readers need no copy of it.

Attention merges its heads by a transpose and a reshape, which no strides over a row-major result
can express. So the order that such a reshape needs is propagated back, through views and concats,
to the kernels that store the parts. The innermost axis never moves, so their stores stay vectors.
"""

from collections.abc import Sequence

from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Concat, Reshape, Transpose
from graphc._ir.program import Program


def preferred_layouts(program: Program) -> dict[Node, Sequence[int]]:
    """Orders of axes, from the outermost in memory, for nodes that should not be row-major."""
    orders: dict[Node, Sequence[int]] = {}
    for node in reversed(program.phases()):
        order = orders.get(node)
        match node.primitive:
            case Reshape() as reshape if reshape.regroups(node):
                orders.setdefault(node.inputs[0], range(len(node.inputs[0].shape)))
            case Reshape() if order:
                orders.setdefault(node.inputs[0], _across_unit_axes(order, node, node.inputs[0]))
            case Transpose(axes) if order:
                orders.setdefault(node.inputs[0], [axes[axis] for axis in order])
            case Concat() if order:
                for part in node.inputs:
                    orders.setdefault(part, order)
    return {node: order for node, order in orders.items() if _is_usable(order, node)}


def _across_unit_axes(order: Sequence[int], node: Node, source: Node) -> list[int]:
    """For a reshape that only adds or drops axes of size 1."""
    own, theirs = ([n for n, size in enumerate(x.shape) if size != 1] for x in (node, source))
    moved = (theirs[own.index(axis)] for axis in order if axis in own)
    return [*(n for n, size in enumerate(source.shape) if size == 1), *moved]


def _is_usable(order: Sequence[int], node: Node) -> bool:
    """A symbolic axis has to be outermost."""
    moved = [axis for axis in order if node.shape[axis] != 1]
    keeps_batch = all(isinstance(size, int) for size in node.shape[:1]) or order[0] == 0
    return moved != sorted(moved) and moved[-1] == max(moved) and keeps_batch
