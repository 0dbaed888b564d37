"""Runs operators' shape and type rules, forwards and backwards, until nothing more follows."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from graphc._frontend.network.equations import Equations
from graphc._frontend.network.layers import Entry, Layer
from graphc._frontend.operators.definition import Operator
from graphc._frontend.operators.slots import RuleError, ShapeSlot, TypeSlot
from graphc._ir.types import COMPUTE_DTYPES, Shape, SizeVariable, SymbolicSize, capacities, capacity
from graphc._support.text import printable
from graphc.base import MXNetError

Slot = TypeVar("Slot", ShapeSlot, TypeSlot)
Rule = Callable[[Operator, list[Slot], list[Slot]], None]


def infer_shapes(
    layers: Sequence[Layer], given: Mapping[Layer, tuple[int, ...]]
) -> dict[Entry, tuple[int, ...] | None]:
    """None is an unknown rank, and 0 an unknown size."""
    slots = {
        entry: ShapeSlot(given.get(layer, layer.shape))
        for layer in layers
        for entry in layer.outputs
    }
    _propagate(layers, slots, _shape_rule)
    # Layers without inputs guess last, since what is done with them says more.
    for layer in sorted(layers, key=lambda layer: not layer.inputs):
        touched = [slots[entry] for entry in (*layer.inputs, *layer.outputs)]
        if layer.operator and not all(slot.complete for slot in touched):
            before = [slot.value for slot in touched]
            _apply(layer, slots, lambda operator, ins, outs: operator.guess_shapes(ins, outs))
            if before != [slot.value for slot in touched]:
                _propagate(layers, slots, _shape_rule)
    return {entry: capacities(slot.value) if slot.value else None for entry, slot in slots.items()}


def infer_dtypes(layers: Sequence[Layer], given: Mapping[Layer, str]) -> dict[Entry, str | None]:
    slots = {
        entry: TypeSlot(given.get(layer, layer.dtype))
        for layer in layers
        for entry in layer.outputs
    }
    _propagate(layers, slots, type_rule)
    for entry, slot in slots.items():
        if entry.layer.operator and not entry.layer.inputs and slot.value is None:
            slot.value = "float32"
    _propagate(layers, slots, type_rule)
    return {entry: slot.value for entry, slot in slots.items()}


def vary_leading_sizes(
    layers: Sequence[Layer], shapes: Mapping[Entry, tuple[int, ...]]
) -> dict[Entry, Shape]:
    """Shapes in terms of the variables' leading sizes, as far as the network lets those vary.

    The rules run once more on unknowns, and what they require of those becomes equations. That
    fixes the leading size of a weight, and ties that of a label to the data's.
    """
    # Operators without inputs can take their size from their use, so they get unknowns too.
    leaves = sorted((x for x in layers if not x.inputs), key=lambda x: x.operator is not None)
    names = {x: f"{x.name}#{n}" if x.operator else x.name for n, x in enumerate(leaves)}
    equations = Equations(list(names.values()))
    slots = {entry: ShapeSlot(None, equations.equate) for entry in shapes}

    def resolved(slot: ShapeSlot) -> Shape:
        assert slot.value
        return tuple(map(equations.resolve, slot.value))

    for layer in layers:
        if layer in names:
            rows, *rest = shapes[Entry(layer, 0)]
            leading = SymbolicSize.of(SizeVariable(names[layer], rows)) if rows > 1 else rows
            slots[Entry(layer, 0)].value = (leading, *rest)
        if layer.operator is None:
            continue
        for entry in layer.inputs:
            slots[entry].value = resolved(slots[entry])
        _apply(layer, slots, _shape_rule)
        for entry in layer.outputs:
            for size in resolved(slots[entry])[1:]:  # only a first axis may vary
                equations.equate(size, capacity(size))
    return {entry: resolved(slot) for entry, slot in slots.items()}


def _shape_rule(operator: Operator, inputs: list[ShapeSlot], outputs: list[ShapeSlot]) -> None:
    operator.infer_shapes(inputs, outputs)


def type_rule(operator: Operator, inputs: list[TypeSlot], outputs: list[TypeSlot]) -> None:
    """The operator's own, except that integer indices have no say in the other types."""
    for position, name in enumerate(operator.input_names):
        if name in operator.index_names and inputs[position].value not in (None, *COMPUTE_DTYPES):
            inputs = [*inputs[:position], TypeSlot(None), *inputs[position + 1 :]]
    operator.infer_types(inputs, outputs)


def _propagate(layers: Sequence[Layer], slots: Mapping[Entry, Slot], rule: Rule[Slot]) -> None:
    pending = [layer for layer in layers if layer.operator]
    while True:
        before = [slot.value for slot in slots.values()]
        for layer in pending:
            _apply(layer, slots, rule)
        if before == [slot.value for slot in slots.values()]:
            return
        pending.reverse()


def _apply(layer: Layer, slots: Mapping[Entry, Slot], rule: Rule[Slot]) -> None:
    assert layer.operator
    inputs = [slots[entry] for entry in layer.inputs]
    try:
        rule(layer.operator, inputs, [slots[entry] for entry in layer.outputs])
    except RuleError as error:
        received = ", ".join(
            f"{printable(entry.name)} {slot.value or 'unknown'}"
            for entry, slot in zip(layer.inputs, inputs, strict=True)
        )
        raise MXNetError(f"{layer!r}: {error}. Its inputs are {received}.") from None
