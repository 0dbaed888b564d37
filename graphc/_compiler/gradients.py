"""Reverse-mode differentiation. The backward pass is more nodes of the same graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from backends.sizes import Shape
from graphc._compiler.graph import Node, Program, ancestors
from graphc._compiler.primitives.arrangement import Reshape, Slice, reshape
from graphc._compiler.primitives.boundary import Array, Input, Role, deliver
from graphc._compiler.primitives.cellwise import add, full


class Request(NamedTuple):
    """The gradient wanted for one argument."""

    accumulates: bool
    shape: Shape
    dtype: str


def differentiate(program: Program, requests: Mapping[str, Request]) -> Program:
    program = program.rewrite(lambda node, inputs: None)  # a graph of its own to extend
    graph = program.outputs[0].graph
    forward = ancestors([output.inputs[0] for output in program.outputs], lambda node: True)
    leads_to_request: set[Node] = set()
    for node in forward:
        if _argument(node) in requests or not leads_to_request.isdisjoint(node.inputs):
            leads_to_request.add(node)

    gradients: dict[Node, Node] = {}

    def contribute(node: Node, part: Node) -> None:
        gradients[node] = add(gradients[node], part) if node in gradients else part

    for number, output in enumerate(program.outputs):
        graph.layer = f"{output.layer}_backward"
        head = graph.add(Input(Array(Role.HEAD, str(number))), [], output.shape, output.dtype)
        contribute(output.inputs[0], head)

    deliveries: dict[str, Node] = {}
    for node in filter(leads_to_request.__contains__, reversed(forward)):
        graph.layer = f"{node.layer}_backward"
        gradient = gradients.pop(node, None)
        if gradient is None and node.primitive.is_loss:
            gradient = full(0, like=node)
        if gradient is None:
            continue
        if name := _argument(node):
            array = Array(Role.GRADIENT, name)
            if requests[name].accumulates:
                earlier = graph.add(Input(array), [], node.shape, node.dtype)
                gradient = _accumulate(earlier, gradient)
            deliveries[name] = deliver(gradient, array)
        # Last input first: a weight's gradient then frees a saved input before the data's is made.
        for index, operand in reversed(list(enumerate(node.inputs))):
            if operand in gradients and isinstance(node.primitive, Slice):
                gradients[operand] = node.primitive.add_gradient(gradient, gradients[operand])
            elif operand in leads_to_request and (
                part := node.primitive.gradient(node, index, gradient)
            ):
                contribute(operand, part)

    for name, (accumulates, shape, dtype) in requests.items():
        if name not in deliveries and not accumulates:
            graph.layer = f"{name}_backward"
            argument = graph.add(Input(Array(Role.ARGUMENT, name)), [], shape, dtype)
            deliveries[name] = deliver(full(0, like=argument), Array(Role.GRADIENT, name))
    return replace(program, gradients=tuple(deliveries.values()))


def _accumulate(earlier: Node, gradient: Node) -> Node:
    """Adds in the shape that the gradient was made in, so that its kernel can do the addition."""
    made = gradient.inputs[0] if isinstance(gradient.primitive, Reshape) else gradient
    return reshape(add(reshape(earlier, made.shape), made), earlier.shape)


def _argument(node: Node) -> str | None:
    if isinstance(node.primitive, Input) and node.primitive.array.role is Role.ARGUMENT:
        return node.primitive.array.name
    return None
