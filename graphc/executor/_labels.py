"""What becomes of labels when the data changes size and they do not."""

from collections.abc import Collection, Iterator

from graphc._frontend.network.layers import Entry, walk
from graphc._frontend.network.typed import TypedNetwork
from graphc._ir.types import capacities
from graphc.base import MXNetError


def check_meanings_kept(old: TypedNetwork, new: TypedNetwork, renewed: Collection[str]) -> None:
    """Class numbers that are left over must not pass for a distribution, nor the reverse.

    `renewed` names the variables that the user has just given.
    """
    before = {name: is_distribution for name, _, is_distribution in _labels(old)}
    for name, label, is_distribution in _labels(new):
        sources = {layer.name for layer in walk([label]) if layer.operator is None}
        if before.get(name, is_distribution) != is_distribution and sources.isdisjoint(renewed):
            raise MXNetError(
                f"The label of {name!r}, from {sorted(sources)}, was given for another number of "
                "rows. Pass it along with the data."
            )


def check_labels_present(network: TypedNetwork) -> None:
    """Typing drops a label whose shape stays unknown, and gradients cannot do without it."""
    if not network.has_all_labels:
        present = {name for name, _, _ in _labels(network)}
        losses = (x for x in network.layers if x.operator and x.operator.label_names)
        names = [x.name for x in losses if x.name not in present]
        raise MXNetError(f"Gradients need the labels of {names}, whose shapes are not known.")


def _labels(network: TypedNetwork) -> Iterator[tuple[str, Entry, bool]]:
    """Each loss's name and label, and whether that has the shape of its data."""
    for layer in network.layers:
        for name, entry in layer.named_inputs:
            is_label = layer.operator and name in layer.operator.label_names
            if is_label and (entry.layer.inputs or not entry.layer.operator):  # not a stand-in
                data, label = (capacities(network.shapes[x]) for x in (layer.inputs[0], entry))
                yield layer.name, entry, label == data
