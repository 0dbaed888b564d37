"""Makes layers from what users pass, and copies of networks with other inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc._frontend.network.layers import Entry, Layer, walk
from graphc._frontend.operators.attributes import configure
from graphc._frontend.operators.catalogue import OPERATORS
from graphc._frontend.operators.creation import Full
from graphc._frontend.operators.definition import Operator
from graphc._frontend.operators.rules import RuleError, require
from graphc.base import MXNetError


def assemble_layer(
    function: str,
    name: str,
    inputs: Mapping[str, Entry] | Sequence[Entry],
    attributes: Mapping[str, Any],
    annotations: Mapping[str, str],
) -> Layer:
    """Inputs come by name or in order. Those that are left out become new variables."""
    definition, settings = OPERATORS[function], dict(attributes)
    try:
        count = settings.pop("num_args", len(inputs)) if definition.inputs is None else None
        operator = configure(definition, settings)
        if not isinstance(inputs, Mapping):
            keys = [f"arg{n}" for n in range(len(inputs))] if count else operator.input_names
            require(len(inputs) <= len(keys), f"it takes {len(keys)} inputs, not {len(inputs)}")
            inputs = dict(zip(keys, inputs, strict=False))
        if definition.inputs is None:
            inputs = _variadic_inputs(operator, inputs, count)
        names = operator.input_names or tuple(inputs)
        for key in inputs:
            require(
                key in names, f"with these attributes it takes {', '.join(names)}, and no {key}"
            )
        entries = [
            inputs.get(key) or _new_variable(name, key, operator, annotations) for key in names
        ]
        _check_states(operator, entries)
    except RuleError as error:
        raise MXNetError(f"{definition.__name__} {name!r}: {error}.") from None
    written = {key: str(value) for key, value in settings.items()}
    return Layer(name, operator, tuple(entries), {**annotations, **written})


def _new_variable(
    owner: str, key: str, operator: Operator, annotations: Mapping[str, str]
) -> Entry:
    text = dict(operator.initializers).get(key)
    start = {"__init__": text} if text else {}
    return Entry(Layer(f"{owner}_{key}", attributes={**start, **annotations}), 0)


def _variadic_inputs(
    operator: Operator, inputs: Mapping[str, Entry], declared_count: object
) -> Mapping[str, Entry]:
    """Those given by position get names, if the operator's attributes fix how many it takes."""
    require(inputs, "it needs at least one input")
    names, numbered = operator.input_names, {f"arg{n}" for n in range(len(inputs))}
    named = {key: entry for key, entry in inputs.items() if key not in numbered}
    ordered = [entry for key, entry in inputs.items() if key in numbered]
    if not names:
        require(not named, f"with these attributes it takes no {' or '.join(named)} by name")
        require(
            str(declared_count) == str(len(inputs)),
            f"num_args={declared_count}, but it got {len(inputs)} inputs",
        )
        return inputs
    # MXNet ignores num_args here, and saves counts that are wrong.
    renamed = dict(zip(names, ordered, strict=False)) | named
    require(
        len(renamed) == len(inputs),
        f"with these attributes it takes {' and '.join(names)}, once each",
    )
    return renamed


def _check_states(operator: Operator, inputs: Sequence[Entry]) -> None:
    for key, entry in zip(operator.input_names, inputs, strict=False):
        if key in operator.auxiliary_names:
            require(
                entry.layer.operator is None,
                f"it updates {key}, which must therefore be a Variable",
            )


def substitute(outputs: Sequence[Entry], replacements: Mapping[Layer, Entry]) -> list[Entry]:
    """The same outputs, with other entries in place of some variables."""
    return _rewire(outputs, {Entry(old, 0): new for old, new in replacements.items()}, {})


def without_labels(outputs: Sequence[Entry], drop: Callable[[Entry], bool]) -> list[Entry]:
    """The same outputs, with zeros of whatever shape fits in place of some labels."""
    blanks = {
        (layer, position): Entry(Layer(entry.layer.name, Full()), 0)
        for layer in walk(outputs)
        if layer.operator
        for position, (key, entry) in enumerate(layer.named_inputs)
        if key in layer.operator.label_names and drop(entry)
    }
    return _rewire(outputs, {}, blanks)


def _rewire(
    outputs: Sequence[Entry],
    changed: dict[Entry, Entry],
    new_inputs: Mapping[tuple[Layer, int], Entry],
) -> list[Entry]:
    for layer in walk(outputs):
        inputs = tuple(
            new_inputs.get((layer, position)) or changed.get(entry, entry)
            for position, entry in enumerate(layer.inputs)
        )
        if layer.operator and inputs != layer.inputs:
            try:
                _check_states(layer.operator, inputs)
            except RuleError as error:
                raise MXNetError(f"{layer!r}: {error}.") from None
            changed.update(zip(layer.outputs, replace(layer, inputs=inputs).outputs, strict=True))
    return [changed.get(entry, entry) for entry in outputs]


def copied(outputs: Sequence[Entry]) -> list[Entry]:
    """The same network in new layers, whose annotations can change apart."""
    copies: dict[Layer, Layer] = {}
    for layer in walk(outputs):
        inputs = tuple(Entry(copies[source], number) for source, number in layer.inputs)
        copies[layer] = replace(layer, inputs=inputs, attributes=dict(layer.attributes))
    return [Entry(copies[layer], number) for layer, number in outputs]
