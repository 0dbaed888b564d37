"""Expands a network's operators into primitives."""

from graphc._compiler.graph import Graph, Node, Program, ancestors
from graphc._compiler.primitives.boundary import Array, Input, Role, deliver
from graphc._network.layers import Entry
from graphc._network.typed import TypedNetwork
from graphc._operators.definition import Expansion
from graphc.base import MXNetError


def expand(network: TypedNetwork, *, is_train: bool) -> Program:
    graph = Graph()
    values: dict[Entry, Node] = {}
    updates: dict[Node, Node] = {}
    for number, layer in enumerate(network.layers):
        graph.layer = layer.name
        entry = Entry(layer, 0)
        if layer.operator is None:
            role = Role.AUXILIARY if layer.name in network.auxiliaries else Role.ARGUMENT
            primitive = Input(Array(role, layer.name))
            values[entry] = graph.add(primitive, [], network.shapes[entry], network.dtypes[entry])
            continue
        context = Expansion(
            graph, is_train, network.shapes[entry], network.dtypes[entry], number, updates
        )
        results = layer.operator.expand(context, *(values[entry] for entry in layer.inputs))
        for entry, result in zip(
            layer.outputs, [results] if isinstance(results, Node) else results, strict=True
        ):
            assert result.shape == network.shapes[entry], f"{layer.name} broke its own shape rule"
            values[entry] = result

    outputs = []
    for number, entry in enumerate(network.outputs):
        graph.layer = entry.layer.name
        outputs.append(deliver(values[entry], Array(Role.OUTPUT, str(number))))
    read = set(ancestors(outputs, lambda node: True)) if updates else set()
    deliveries = []
    for state, value in updates.items():
        assert isinstance(state.primitive, Input)
        if state in read:
            raise MXNetError(
                f"One layer updates {state.layer!r} in training while another reads it, so the "
                "backward pass would see a different value. Give each layer its own state."
            )
        graph.layer = state.layer
        deliveries.append(deliver(value, state.primitive.array))
    return Program(tuple(outputs), tuple(deliveries))
