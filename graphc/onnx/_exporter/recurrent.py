"""Writes `RNN` as ONNX's recurrent layers, one node for each depth."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from graphc._frontend.operators.definition import Expansion
from graphc._frontend.operators.recurrent import RNN, Block
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, concat, narrow, reshape, slice_of
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import greater_equal, is_zero, maximum, select
from graphc._ir.types import TensorType, capacity
from graphc.onnx._exporter.nodes import onnx_node, onnx_nodes, rule
from graphc.onnx._exporter.writer import Writer

# With MXNet's number for each gate, in ONNX's order.
_OPERATORS = {
    **{"lstm": ("LSTM", (0, 3, 1, 2)), "gru": ("GRU", (1, 0, 2))},
    **dict.fromkeys(("rnn_relu", "rnn_tanh"), ("RNN", (0,))),
}


def is_onnx_layer(layer: RNN) -> bool:
    """ONNX has no projection, and no clipping of the cell."""
    return not layer.projection_size and layer.lstm_state_clip_min is None


@rule("RNN")
def _recurrent(
    layer: RNN, context: Expansion, sequence: Node, packed: Node, *others: Node
) -> Sequence[Node] | None:
    """No node has the number of steps or samples in it, so both may be open."""
    if not is_onnx_layer(layer) or packed.dtype != "float32":  # ONNX Runtime has no other type
        return None
    states, lengths = [*others], []
    if layer.use_sequence_length:
        lengths = [maximum(convert(states.pop(), packed.dtype), 0)]
    parts: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for block in layer.blocks(capacity(sequence.shape[2])):
        parts[block.depth, block.name].append(_reordered(layer, packed, block))

    count, ends = 1 + layer.bidirectional, []
    for depth in range(layer.num_layers):
        entry, own, *biases = (
            concat(parts[depth, name], 0)
            for name in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )
        first = [narrow(x, 0, depth * count, count) for x in states]
        given = [] if all(map(is_zero, states)) else first  # ONNX starts from zeros by default
        sequence, *last = onnx_nodes(
            partial(_write, layer),
            [sequence, entry, own, concat(biases, 1), *lengths, *given],
            *(
                TensorType(x, packed.dtype)
                for x in (context.output_shape, *(x.shape for x in first))
            ),
        )
        if lengths:  # ONNX does not say what an empty sequence ends in
            shape = (1, *lengths[0].shape, 1)
            column = onnx_node("Unsqueeze", context, *lengths, shape=shape, integers=(0, 2))
            pairs = zip_longest(last, given, fillvalue=0)
            last = [select(greater_equal(column, 1), *pair) for pair in pairs]
        ends.append(last)
    stacked = [concat(column, 0) for column in zip(*ends, strict=True)]
    return [sequence, *stacked * layer.state_outputs]


def _reordered(layer: RNN, packed: Node, block: Block) -> Node:
    _, order = _OPERATORS[layer.mode]
    width = (block.stop - block.start) // len(order)
    gates = [slice_of(packed, (Range(block.start + gate * width, width),)) for gate in order]
    return reshape(concat(gates, 0), (1, *block.shape))


def _write(layer: RNN, writer: Writer, *inputs: str) -> list[str]:
    settings: dict[str, Any] = {
        "hidden_size": layer.state_size,
        "direction": "bidirectional" if layer.bidirectional else "forward",
    }
    if layer.mode == "gru":
        settings["linear_before_reset"] = 1
    if layer.mode == "rnn_relu":
        settings["activations"] = ["Relu"] * (1 + layer.bidirectional)
    given = [*inputs]
    if layer.use_sequence_length:
        steps = writer.cast(writer.add("Shape", given[0], end=1), "float32")
        given[4] = writer.cast(writer.add("Min", given[4], steps), "int32")
    elif given[4:]:
        given.insert(4, "")
    operator, _ = _OPERATORS[layer.mode]
    count = 3 if operator == "LSTM" else 2
    sequences, *last = writer.add_several(operator, count, *given, **settings)
    side_by_side = writer.add("Transpose", sequences, perm=(0, 2, 1, 3))
    return [writer.add("Reshape", side_by_side, writer.constant([0, 0, -1])), *last]
