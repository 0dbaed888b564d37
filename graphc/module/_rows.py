"""Finds how the rows of each output relate to the examples of a batch."""

from collections.abc import Collection
from enum import Enum, auto

from graphc._frontend.network.layers import Entry
from graphc._frontend.network.typed import TypedNetwork
from graphc._frontend.operators.arrangement import Reshape
from graphc._frontend.operators.axes import SwapAxis, Transpose
from graphc._ir.types import capacity


class Rows(Enum):
    IN_ORDER = auto()  # as many for each example, one example after another
    MIXED = auto()  # not known to be so, as after a transposition
    POOLED = auto()  # one number for the whole batch, such as a mean loss
    CONSTANT = auto()  # the same for any batch


def rows_of_outputs(
    network: TypedNetwork, inputs: Collection[str], first: str | None
) -> list[Rows]:
    """`first` is one of the `inputs` that has a row for each example, if any has."""
    leading = network.arguments.get(first or "")
    size = capacity(network.shapes[leading][0]) if leading else 0
    found = {
        entry: Rows.IN_ORDER if size else Rows.MIXED
        for name, entry in network.arguments.items()
        if name in inputs
    }

    def keeps_order(source: Entry, result: Entry) -> bool:
        operator, rows = result.layer.operator, network.shapes[result][0]
        if isinstance(operator, Reshape):
            return capacity(rows) % size == 0
        if isinstance(operator, Transpose | SwapAxis):  # two axes may be equally long by chance
            return operator.order(network.shapes[source])[0] == 0
        return rows == network.shapes[source][0]

    for layer in network.layers:
        # A loss's label may be in any order, and says nothing about that of the prediction.
        names = layer.operator.label_names if layer.operator else ()
        labels = [place for place, (name, _) in enumerate(layer.named_inputs) if name in names]
        sources = [x for place, x in enumerate(layer.inputs) if x in found and place not in labels]
        for result in layer.outputs if sources else ():
            is_kept = any(found[x] is Rows.IN_ORDER and keeps_order(x, result) for x in sources)
            found[result] = Rows.IN_ORDER if is_kept else Rows.MIXED
    for entry in network.outputs:
        if found.get(entry) is Rows.MIXED and set(network.shapes[entry]) == {1}:
            found[entry] = Rows.POOLED
    return [found.get(entry, Rows.CONSTANT) for entry in network.outputs]
