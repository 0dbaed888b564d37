"""A network with every shape and type known and checked: what the compiler starts from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from backends.backend import DTYPES
from backends.sizes import Shape, capacities
from graphc._network.inference import infer_dtypes, infer_shapes, vary_leading_sizes
from graphc._network.layers import Entry, Layer, variables, walk
from graphc.base import MXNetError

_MOST_CELLS = 2**44  # far beyond any memory, and far enough below 2 ** 63 for every offset


@dataclass(frozen=True)
class TypedNetwork:
    layers: Sequence[Layer]
    outputs: Sequence[Entry]
    arguments: Mapping[str, Entry]
    auxiliaries: Mapping[str, Entry]
    shapes: Mapping[Entry, Shape]
    dtypes: Mapping[Entry, str]

    def size_bytes(self, entry: Entry) -> int:
        return prod(capacities(self.shapes[entry])) * np.dtype(self.dtypes[entry]).itemsize


def type_network(
    outputs: Sequence[Entry], shapes: Mapping[str, tuple[int, ...]], dtypes: Mapping[str, str]
) -> TypedNetwork:
    """Shapes and types are by variable name. Names that the network lacks are ignored."""
    layers = walk(outputs)
    arguments, auxiliaries = variables(layers)
    leaves = arguments + auxiliaries
    for name, count in Counter(layer.name for layer in leaves).items():
        if count > 1:
            raise MXNetError(
                f"{count} different variables are called {name!r}. "
                "Give each its own name, or use one Variable in every place."
            )
    known = _complete_shapes(layers, {x: shapes[x.name] for x in leaves if x.name in shapes})
    return TypedNetwork(
        layers,
        outputs,
        {layer.name: Entry(layer, 0) for layer in arguments},
        {layer.name: Entry(layer, 0) for layer in auxiliaries},
        vary_leading_sizes(layers, known),
        _complete_dtypes(layers, {x: dtypes[x.name] for x in leaves if x.name in dtypes}),
    )


def _complete_shapes(
    layers: Sequence[Layer], given: Mapping[Layer, tuple[int, ...]]
) -> dict[Entry, tuple[int, ...]]:
    inferred = infer_shapes(layers, given)
    known = {entry: shape for entry, shape in inferred.items() if shape and all(shape)}
    missing = [entry for entry in inferred if entry not in known]
    if missing:
        first = missing[0]
        reader = next((layer for layer in layers if first in layer.inputs), None)
        raise MXNetError(
            f"The shape of {first.name!r} is {inferred[first] or 'not given'}"
            f"{f', and {reader!r} cannot complete it' if reader else ''}. "
            f"Pass all of its sizes, each at least 1, as {first.name}=(...)."
        )
    for entry, shape in known.items():
        if prod(shape) > _MOST_CELLS:
            raise MXNetError(
                f"{entry.layer!r} has the shape {shape}, and a tensor holds at most 2**44 cells."
            )
    return known


def _complete_dtypes(layers: Sequence[Layer], given: Mapping[Layer, str]) -> dict[Entry, str]:
    dtypes = {entry: dtype or "float32" for entry, dtype in infer_dtypes(layers, given).items()}
    for entry, dtype in dtypes.items():
        if dtype not in DTYPES:
            raise MXNetError(
                f"{entry.layer!r} is {dtype}, and networks run in {' or '.join(DTYPES)}."
            )
    return dtypes
