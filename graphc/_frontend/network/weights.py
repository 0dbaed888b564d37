"""Tells weights from inputs and labels. To the compiler they are all just arguments."""

from collections.abc import Container, Sequence

from graphc._frontend.network.layers import Layer, variables
from graphc._frontend.operators.arrangement import Reshape
from graphc._frontend.operators.axes import ExpandDims, Squeeze, Transpose
from graphc._frontend.operators.casting import Cast
from graphc._frontend.operators.slicing import Slice

_ENDINGS = ("weight", "bias", "gamma", "beta")


def weights(layers: Sequence[Layer], inputs: Container[Layer] = ()) -> set[Layer]:
    """The arguments that a layer takes as a weight, or that are named as MXNet names weights.

    The name does not count for those that are known to be `inputs`.
    """
    taken = {
        _behind_views(entry.layer)
        for layer in layers
        for key, entry in layer.named_inputs
        if key.endswith(_ENDINGS)
    }
    arguments, _ = variables(layers)
    return {x for x in arguments if x in taken or (x.name.endswith(_ENDINGS) and x not in inputs)}


def _behind_views(layer: Layer) -> Layer:
    """A weight may be stored in another layout or type than its layer takes."""
    while isinstance(layer.operator, Cast | ExpandDims | Reshape | Slice | Squeeze | Transpose):
        layer = layer.inputs[0].layer
    return layer


def weight_names(layers: Sequence[Layer]) -> frozenset[str]:
    return frozenset(layer.name for layer in weights(layers))
