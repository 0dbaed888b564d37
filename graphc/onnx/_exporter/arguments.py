"""Sorts what `export_model` is given into a network, its parameters and its inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphc import ndarray, symbol
from graphc._frontend.checks import checked_dtype, checked_shape
from graphc._frontend.network.layers import Entry, Layer, variables, walk
from graphc._frontend.network.typed import predictor_names
from graphc._frontend.network.weights import weight_names
from graphc.base import MXNetError


@dataclass(frozen=True)
class Request:
    outputs: Sequence[Entry]
    parameters: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs, in order
    dtypes: Mapping[str, str]  # of the inputs that were given one


def checked_request(sym: Any, params: Any, shapes: Any, dtypes: Any) -> Request:
    network = symbol.load(sym) if isinstance(sym, str | os.PathLike) else sym
    if not isinstance(network, symbol.Symbol):
        raise TypeError(f"sym must be a Symbol or its file, not {type(sym).__name__}")
    outputs, given = network._network, _by_name(params)
    layers, needed = walk(outputs), predictor_names(outputs)
    free = [layer for layer in layers if layer.operator is None and layer.name not in given]
    inputs = [layer for layer in free if layer.name in needed]

    named = _per_input("in_shapes", shapes or {}, inputs, free)
    learnt = weight_names(layers) | {layer.name for layer in variables(layers)[1]}
    if missing := [x.name for x in inputs if x.name in learnt and x.name not in named]:
        raise MXNetError(f"export_model got no array for {missing}.")
    if not isinstance(dtypes, Mapping | list | tuple):
        dtypes = [dtypes] * len(inputs)
    types = _per_input("in_types", dtypes, inputs, free)
    return Request(
        outputs,
        {name: value for name, value in given.items() if name in needed},
        {layer.name: _shape(layer, named.get(layer.name)) for layer in inputs},
        {name: checked_dtype(name, dtype) for name, dtype in types.items() if dtype is not None},
    )


def _by_name(params: Any) -> dict[str, Any]:
    loaded = ndarray.load(params) if isinstance(params, str | os.PathLike) else params
    groups = loaded if isinstance(loaded, list | tuple) else [loaded]
    if not all(isinstance(group, Mapping) for group in groups):
        raise TypeError("params must hold arrays by name: a dict, a list of dicts, or their file")
    return {
        key.removeprefix("arg:").removeprefix("aux:"): value
        for group in groups
        for key, value in group.items()
    }


def _per_input(
    what: str, values: Any, inputs: Sequence[Layer], with_labels: Sequence[Layer]
) -> dict[str, Any]:
    names = [layer.name for layer in inputs]
    if isinstance(values, Mapping):
        if unknown := values.keys() - {layer.name for layer in with_labels}:
            raise MXNetError(f"{what} names {sorted(unknown)}, but the inputs are {names}.")
        return dict(values)
    for layers in inputs, with_labels:
        if len(values) == len(layers):
            return {layer.name: value for layer, value in zip(layers, values, strict=True)}
    raise MXNetError(
        f"{what} has {len(values)} entries, and needs one for each variable that params lacks: "
        f"{names}."
    )


def _shape(variable: Layer, given: object) -> tuple[int, ...]:
    """An open batch size is taken to be 1."""
    rows, *rest = checked_shape(variable.name, given) or variable.shape or (0, 0)
    if not all(rest):
        raise MXNetError(f"export_model needs the shape of {variable.name!r} in in_shapes.")
    return (rows or 1, *rest)
