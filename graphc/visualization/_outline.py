"""What the table and the drawing both need to know of a network."""

from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from graphc._frontend.checks import checked_dtype, checked_shapes
from graphc._frontend.network.inference import infer_dtypes, infer_shapes
from graphc._frontend.network.layers import Entry, Layer, variables, walk
from graphc._frontend.network.weights import weights
from graphc.symbol import Symbol


class Outline:
    """Layers are told apart by identity, so any number of them may share a name."""

    def __init__(self, symbol: Symbol, shape: Mapping[str, Sequence[int]] | None) -> None:
        if not isinstance(symbol, Symbol):
            raise TypeError(f"symbol must be a Symbol, not {type(symbol).__name__}")
        self._symbol = symbol
        self.layers = walk(symbol._network)
        given = symbol._by_variable("shape", (), checked_shapes(shape or {}))
        inferred = infer_shapes(self.layers, given)
        self.shapes = {entry: sizes for entry, sizes in inferred.items() if sizes and all(sizes)}
        if shape is not None:
            _require_all("shape", self.layers, self.shapes)

        self.states = set(variables(self.layers)[1])
        self.parameters = weights(self.layers, inputs=given)
        self.labels = {
            source
            for layer in self.layers
            for role, (source, _) in layer.named_inputs
            if layer.operator and role in layer.operator.label_names and source.operator is None
        }

    def dtypes(self, dtype: Mapping[str, DTypeLike]) -> dict[Entry, str]:
        checked = {name: checked_dtype(name, value) for name, value in dtype.items()}
        inferred = infer_dtypes(self.layers, self._symbol._by_variable("dtype", (), checked))
        known = {entry: name for entry, name in inferred.items() if name}
        _require_all("type", self.layers, known)
        return known


def _require_all(what: str, layers: Sequence[Layer], known: Mapping[Entry, object]) -> None:
    for layer in layers:
        if not all(entry in known for entry in layer.outputs):
            raise ValueError(f"Input {what} is incomplete: nothing gives that of {layer!r}.")


def kind(layer: Layer) -> str:
    """The operator's name, or MXNet's word for a variable."""
    return layer.operator.saved_name if layer.operator else "null"


def crossed(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))
