"""Flattens the elementwise work between dense layers to matrices, so that it fuses with them.

A dense layer over (batch, position, feature) is a product of a matrix of rows, between two
reshapes. Nothing fuses across a reshape, so each norm and activation would be a kernel and a stored
tensor. Here they move to the rows, and the reshapes between them cancel:

    f(x, one per feature, one per position) = reshape(f(rows(x), one per column, one per row))
    reduce(x, the last axis, or all others) = reshape(reduce(rows(x), the columns, or the rows))

It runs after differentiation, since a custom gradient may name an axis.
"""

from collections.abc import Iterator, Mapping

from backends.instructions import channels_last
from backends.sizes import Shape, product
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Reshape, Slice, Transpose, reshape
from graphc._ir.primitives.elementwise import (
    Elementwise,
    Generator,
    Reduce,
    Uniform,
    broadcast,
    reduce,
)
from graphc._ir.primitives.matmul import MatMul
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Program


def flatten_rows(program: Program) -> Program:
    flattened = _reached_from_dense_layers(program.readers())

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        match node.primitive:
            case Reshape() if flattened:
                return reshape(inputs[0], node.shape)
            case Reduce(reduction) if node in flattened:
                rows = reshape(inputs[0], _as_rows(inputs[0].shape))
                return reshape(reduce(reduction, rows, _axis_among_rows(node)), node.shape)
            case Elementwise() if node in flattened:
                operands = [_operand_as_rows(x, node.shape) for x in inputs]
                result = inputs[0].graph.add(
                    node.primitive, operands, _as_rows(node.shape), node.dtype
                )
                return reshape(result, node.shape)
        return None

    return program.rewrite(rule) if flattened else program


def _as_rows(shape: Shape) -> Shape:
    return product(shape[:-1]), shape[-1]


def _operand_as_rows(x: Node, result: Shape) -> Node:
    if not x.shape:
        return x
    if isinstance(x.primitive, Generator):  # whose numbers follow from the row-major index
        return x.graph.add(x.primitive, [], _as_rows(x.shape), x.dtype)
    if product(x.shape[:-1]) != 1:  # one number for each sample becomes one for each row
        x = broadcast(x, (*result[:-1], x.shape[-1]))
    return reshape(x, _as_rows(x.shape))


def _axis_among_rows(node: Node) -> list[int]:
    """The axis of the matrix that a reduction is over, or none if it is over a part of one."""
    assert isinstance(node.primitive, Reduce)
    shape = node.inputs[0].shape
    choices = range(len(shape) - 1), [len(shape) - 1]
    return [n for n, axes in enumerate(choices) if node.primitive.reduces(axes, shape)][:1]


def _reached_from_dense_layers(readers: Mapping[Node, set[Node]]) -> set[Node]:
    """Spreads from each product of matrices, through all nodes that can work on its rows."""
    pending = [x for x in readers if isinstance(x.primitive, MatMul) and len(x.shape) == 2]
    reached = set(pending)
    while pending:
        node = pending.pop()
        for other in _on_same_rows(node, readers):
            if other not in reached and _can_flatten(other):
                reached.add(other)
                pending.append(other)
    return {x for x in reached if len(x.shape) > 2}


def _on_same_rows(node: Node, readers: Mapping[Node, set[Node]]) -> Iterator[Node]:
    def are_alike(operand: Node, reader: Node) -> bool:
        if isinstance(reader.primitive, Reduce | MatMul):
            return True
        return len(operand.shape) > 1 and product(operand.shape[:-1]) == product(reader.shape[:-1])

    yield from (x for x in node.inputs if are_alike(x, node))
    yield from (x for x in readers[node] if are_alike(node, x))


def _can_flatten(node: Node) -> bool:
    match node.primitive:
        case Reshape():
            return len(node.shape) > 1 and node.shape[-1:] == node.inputs[0].shape[-1:]
        case Reduce():
            return bool(_axis_among_rows(node)) and _has_rows(node.inputs[0])
        case Elementwise():
            return len(node.shape) > 1 and all(_fits_rows(x, node.shape) for x in node.inputs)
    return False


def _fits_rows(operand: Node, result: Shape) -> bool:
    if not operand.shape:
        return True
    if isinstance(operand.primitive, Generator):
        return isinstance(operand.primitive, Uniform)
    if operand.shape[:-1] == result[:-1]:
        return _has_rows(operand)
    return product(operand.shape[:-1]) == 1 or operand.shape[-1] == 1


def _has_rows(x: Node) -> bool:
    """Whether strides can probably merge its leading axes. If not, that costs a copy."""
    match x.primitive:
        case Transpose(axes):
            return axes == channels_last(len(axes))
        case Slice():
            return x.shape[1:-1] == x.inputs[0].shape[1:-1]
        case FusionRoot() as root:
            return not root.is_channels_last and not root.keeps_layout
    return True
