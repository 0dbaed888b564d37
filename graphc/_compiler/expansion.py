"""Expands a network's operators into primitives."""

from graphc._compiler.graph import Graph, Node, Program
from graphc._compiler.primitives.boundary import Array, Input, Role, deliver
from graphc._network.layers import Entry
from graphc._network.typed import TypedNetwork
from graphc._operators.definition import Expansion


def expand(network: TypedNetwork, *, is_train: bool) -> Program:
    graph = Graph()
    values: dict[Entry, Node] = {}
    updates: dict[Node, Node] = {}
    for number, layer in enumerate(network.layers):
        graph.layer = layer.name
        if layer.operator is None:
            entry = Entry(layer, 0)
            role = Role.AUXILIARY if layer.name in network.auxiliaries else Role.ARGUMENT
            primitive = Input(Array(role, layer.name))
            values[entry] = graph.add(primitive, [], network.shapes[entry], network.dtypes[entry])
            continue
        context = Expansion(is_train, network.shapes[Entry(layer, 0)], number, updates)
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
    deliveries = []
    for state, value in updates.items():
        assert isinstance(state.primitive, Input)
        graph.layer = state.layer
        deliveries.append(deliver(value, state.primitive.array))
    return Program(tuple(outputs), tuple(deliveries))
