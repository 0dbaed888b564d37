"""Tells weights from inputs and labels. To the compiler they are all just arguments."""

from collections.abc import Sequence

from graphc._network.layers import Layer, variables

_ENDINGS = ("weight", "bias", "gamma", "beta")


def weight_names(layers: Sequence[Layer]) -> frozenset[str]:
    """The arguments that a layer takes as a weight, or that are named as MXNet names weights."""
    taken = {
        entry.layer
        for layer in layers
        for key, entry in layer.named_inputs
        if key.endswith(_ENDINGS)
    }
    arguments, _ = variables(layers)
    return frozenset(x.name for x in arguments if x in taken or x.name.endswith(_ENDINGS))
