"""Finds variables that are only storage: slices are assigned, and no other element is read.

Such a variable is no argument. It is replaced by zeros, which nothing then computes, and whose
batch size follows from what is assigned.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from graphc._frontend.network.building import substitute
from graphc._frontend.network.layers import Entry, Layer, walk
from graphc._frontend.operators.creation import Full
from graphc._frontend.operators.rules import UNKNOWN, RuleError
from graphc._frontend.operators.selections import Selection
from graphc._frontend.operators.slicing import Assign, Reading
from graphc._ir.types import capacity

Readers = Mapping[Entry, Sequence[tuple[Layer | None, int]]]  # with the input's position


def without_storage(outputs: Sequence[Entry]) -> Sequence[Entry]:
    replacements = find_storage(outputs)
    return substitute(outputs, replacements) if replacements else outputs


def find_storage(outputs: Sequence[Entry]) -> dict[Layer, Entry]:
    """Each such variable, with the zeros that replace it."""
    layers = walk(outputs)
    readers: dict[Entry, list[tuple[Layer | None, int]]] = defaultdict(list)
    for layer in layers:
        for position, entry in enumerate(layer.inputs):
            readers[entry].append((layer, position))
    for entry in outputs:
        readers[entry].append((None, 0))

    replacements = {}
    assigned = (layer.inputs[0].layer for layer in layers if isinstance(layer.operator, Assign))
    for variable in dict.fromkeys(assigned):
        if variable.operator is None and (zeros := _zeros_for(variable, readers)):
            replacements[variable] = Entry(Layer(variable.name, zeros), 0)
    return replacements


def _zeros_for(variable: Layer, readers: Readers) -> Full | None:
    """None if any of the variable's initial selected is read."""
    shape = variable.shape
    if shape is None:
        return None
    # Each use of the variable or of a later version: the version, what is selected, and if that
    # is assigned, the version which results. Versions come before their uses.
    uses: list[tuple[Entry, Selection | None, Entry | None]] = []
    versions = [Entry(variable, 0)]
    try:
        for version in versions:
            for reader, position in readers[version]:
                operator = reader.operator if reader and position == 0 else None
                if reader and isinstance(operator, Assign):
                    versions.append(Entry(reader, 0))
                    uses.append((version, operator.selections(shape)[0], versions[-1]))
                elif reader and isinstance(operator, Reading):
                    pairs = zip(operator.selections(shape), reader.outputs, strict=True)
                    uses += [(version, each, None) for each, output in pairs if readers[output]]
                else:
                    uses.append((version, None, None))
    except RuleError:
        return None  # shape inference will report it, with the layer's name

    partial = {axis for _, selection, _ in uses if selection for axis in selection.partial}
    if any(shape[axis] == UNKNOWN for axis in partial):
        return None
    unassigned = {
        versions[0]: np.ones([n if axis in partial else 1 for axis, n in enumerate(shape)], bool)
    }
    for version, selection, result in uses:
        selected = _index(selection) if selection else ...
        if result:
            unassigned[result] = unassigned[version].copy()
            unassigned[result][selected] = False
        elif unassigned[version][selected].any():
            return None
    dtype = None if variable.dtype is None else np.dtype(variable.dtype)
    return Full(
        shape=shape if 0 in partial else (UNKNOWN, *shape[1:]), dtype=dtype, usual_shape=shape
    )


def _index(selection: Selection) -> tuple[slice, ...]:
    index = [slice(None)] * len(selection.bounds)
    for axis in selection.partial:
        first, length, step = map(capacity, selection.bounds[axis])
        low, high = sorted((first, first + (length - 1) * step))
        index[axis] = slice(low, high + 1, abs(step))
    return tuple(index)
