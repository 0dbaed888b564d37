"""Reverse-mode differentiation. The backward pass is more nodes of the same graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.sizes import Shape
from graphc._compiler.graph import Node, Program, ancestors
from graphc._compiler.primitives.arrangement import Reshape, Slice, Transpose, reshape
from graphc._compiler.primitives.boundary import Array, Input, Role, deliver
from graphc._compiler.primitives.cellwise import add, full
from graphc._compiler.primitives.windowed import Convolve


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

    def hand_in(argument: Node, part: Node) -> None:
        """Adds to what the argument's gradient array holds by now."""
        name = _argument(argument)
        assert name
        array, earlier = Array(Role.GRADIENT, name), deliveries.get(name)
        if earlier is None and requests[name].accumulates:
            earlier = graph.add(Input(array), [], argument.shape, argument.dtype)
        deliveries[name] = deliver(_accumulate(earlier, part) if earlier else part, array)

    sharing_weight = _sharing_weight(forward)
    for node in filter(leads_to_request.__contains__, reversed(forward)):
        graph.layer = f"{node.layer}_backward"
        gradient = gradients.pop(node, None)
        if gradient is None and node.primitive.is_loss:
            gradient = full(0, like=node)
        if gradient is None:
            continue
        if _argument(node):
            hand_in(node, gradient)
        # Last input first: a weight's gradient then frees a saved input before the data's is made.
        for index, operand in reversed(list(enumerate(node.inputs))):
            if operand in gradients and isinstance(node.primitive, Slice):
                gradients[operand] = node.primitive.add_gradient(gradient, gradients[operand])
            elif operand in leads_to_request and (
                part := node.primitive.gradient(node, index, gradient)
            ):
                if index == 1 and node in sharing_weight:  # so that no part waits in the arena
                    hand_in(*_carried_back(operand, part))
                else:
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


def _sharing_weight(forward: Sequence[Node]) -> set[Node]:
    """The convolutions whose weight is an argument that has another use too."""
    origins: dict[Node, Node] = {}
    uses: Counter[Node] = Counter()
    for node in forward:
        if isinstance(node.primitive, Reshape | Transpose):
            origins[node] = origins[node.inputs[0]]
        else:
            origins[node] = node
            uses.update(origins[x] for x in node.inputs)
    weights = {x: origins[x.inputs[1]] for x in forward if isinstance(x.primitive, Convolve)}
    return {node for node, weight in weights.items() if _argument(weight) and uses[weight] > 1}


def _carried_back(node: Node, gradient: Node) -> tuple[Node, Node]:
    """What lies behind any reshapes and transposes, and the gradient with respect to that."""
    while isinstance(node.primitive, Reshape | Transpose):
        carried = node.primitive.gradient(node, 0, gradient)
        assert carried
        node, gradient = node.inputs[0], carried
    return node, gradient


def _argument(node: Node) -> str | None:
    if isinstance(node.primitive, Input) and node.primitive.array.role is Role.ARGUMENT:
        return node.primitive.array.name
    return None
