"""Hoists a slice above the elementwise work on its input, as in slice(f(x)) = f(slice(x)).

A slice is a view, so its input must be stored. Once hoisted, a cropped skip connection is read
through its norm and activation, like one that is not cropped. This runs after differentiation, or
the gradient would go through that work twice.
"""

from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.arrangement import Bounds, Range, Slice, lengths, slice_of
from graphc._ir.primitives.elementwise import Elementwise, Generator
from graphc._ir.primitives.windowed import Convolve
from graphc._ir.program import Program

_MAX_NODES = 16  # a norm and an activation, with a few to spare


def hoist_slices(program: Program) -> Program:
    convolved = (x.inputs[0] for x in program.phases() if isinstance(x.primitive, Convolve))
    slices = {x for x in convolved if isinstance(x.primitive, Slice) and _expression(x.inputs[0])}

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        if node not in slices or not (expression := _expression(inputs[0])):
            return None
        assert isinstance(node.primitive, Slice)
        bounds, sliced = node.primitive.bounds, dict[Node, Node]()
        for each in expression:
            operands = [sliced.get(x) or _broadcast_slice(x, bounds) for x in each.inputs]
            sliced[each] = each.graph.add(each.primitive, operands, lengths(bounds), each.dtype)
        return sliced[inputs[0]]

    return program.rewrite(rule) if slices else program


def _expression(x: Node) -> list[Node]:
    """The elementwise nodes that compute `x`, if they are few and read just one full tensor."""
    nodes = ancestors([x], lambda n: isinstance(n.primitive, Elementwise) and n.shape == x.shape)
    operands = {operand for node in nodes for operand in node.inputs}.difference(nodes)
    tensors = [operand for operand in operands if operand.shape == x.shape]
    reads_one = len(tensors) == 1 and not isinstance(tensors[0].primitive, Generator)
    return nodes if reads_one and len(nodes) <= _MAX_NODES else []


def _broadcast_slice(x: Node, bounds: Bounds) -> Node:
    """An axis along which `x` is broadcast stays as it is."""
    pairs = zip(x.shape, bounds, strict=False)  # a constant has no axes
    return slice_of(x, tuple(Range(0, 1) if size == 1 else own for size, own in pairs))
