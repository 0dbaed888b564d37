"""Keeps a Python float that changes from call to call, such as a temperature, out of the plans.

Dynamo passes it as a tensor, and calls `item` where it is first used. That would end a subgraph,
and each new number would be traced and planned anew.
"""

import operator

import torch
from torch import fx

_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv


def hoist_floats(graph: fx.Graph) -> set[fx.Node]:
    """Moves the work on such floats to the start, and gives those nodes.

    Where a float only scales or shifts a tensor, it becomes a tensor again.
    """
    inputs = set(graph.find_nodes(op="placeholder"))
    start = next(node for node in graph.nodes if node not in inputs)
    hoisted: dict[fx.Node, None] = {}
    for node in list(graph.nodes):
        operands = node.all_input_nodes
        if node.op == "call_method" and node.target == "item":
            is_known = getattr(operands[0].meta.get("grapharg"), "pass_arg_as_tensor", False)
        else:
            is_number = isinstance(_example(node), torch.SymFloat) and bool(operands)
            is_known = is_number and all(x in hoisted for x in operands)
        if is_known:
            hoisted[node] = None
            if node is start:
                start = node.next
            else:
                start.prepend(node)
    for node in list(hoisted):
        for user in filter(_takes_tensor_too, list(node.users)):
            with graph.inserting_before(start):
                keywords = {"dtype": torch.float64, "device": _example(user).device}
                tensor = graph.call_function(torch.full, ((), node), keywords)
            user.replace_input_with(node, tensor)
            hoisted[tensor] = None
    return set(hoisted)


def _example(node: fx.Node) -> torch.Tensor:
    return node.meta.get("example_value")


def _takes_tensor_too(node: fx.Node) -> bool:
    """Beside floats that have axes, a tensor with none is promoted as a number is."""
    tensors = [x for x in map(_example, node.all_input_nodes) if isinstance(x, torch.Tensor)]
    return node.target in _ARITHMETIC and any(x.ndim and x.is_floating_point() for x in tensors)
