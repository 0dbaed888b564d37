"""Makes layers from what users pass, and copies of networks with other inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc._network.layers import Entry, Layer, walk
from graphc._operators.attributes import configure
from graphc._operators.catalogue import OPERATORS
from graphc._operators.creation import Full
from graphc._operators.definition import Operator
from graphc._operators.slots import RuleError, require
from graphc.base import MXNetError
from graphc.name import _choose

# Keywords that any layer takes. MXNet stores them between double underscores.
_ANNOTATIONS = ("lr_mult", "wd_mult", "ctx_group", "mirror_stage", "force_mirroring")


def split_annotations(keywords: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Those that only describe a layer, `attr` included, and the rest."""
    rest = dict(keywords)
    given = rest.pop("attr", None) or {}
    if not isinstance(given, Mapping):
        raise TypeError(f"attr must be a dict, not {given!r}")
    annotations = {key: str(value) for key, value in given.items()}
    for key in list(rest):
        if key in _ANNOTATIONS or (key.startswith("__") and key.endswith("__")):
            annotations[f"__{key.strip('_')}__"] = str(rest.pop(key))
    return annotations, rest


def build_layer(function: str, inputs: Mapping[str, Entry], keywords: Mapping[str, Any]) -> Layer:
    """Inputs that are left out become new variables."""
    annotations, attributes = split_annotations(keywords)
    name = attributes.pop("name", None)
    if not isinstance(name, str | None):
        raise TypeError(f"the name of a {function} must be a string, not {name!r}")
    name = _choose(name, function.lower())
    definition = OPERATORS[function]
    try:
        if definition.inputs is None:
            count = attributes.pop("num_args", len(inputs))
            operator = configure(definition, attributes)
            inputs = _variadic_inputs(operator, inputs, count)
        else:
            operator = configure(definition, attributes)
        names = operator.input_names or tuple(inputs)
        for key in inputs:
            require(
                key in names, f"with these attributes it takes {', '.join(names)}, and no {key}"
            )
        entries = [
            inputs.get(key) or Entry(Layer(f"{name}_{key}", attributes=annotations), 0)
            for key in names
        ]
        _check_states(operator, entries)
    except RuleError as error:
        raise MXNetError(f"{definition.__name__} {name!r}: {error}.") from None
    written = {key: str(value) for key, value in attributes.items()}
    return Layer(name, operator, tuple(entries), written | annotations)


def _variadic_inputs(
    operator: Operator, inputs: Mapping[str, Entry], declared_count: object
) -> Mapping[str, Entry]:
    """Those given by position get names, if the operator's attributes fix how many it takes."""
    require(inputs, "it needs at least one input")
    named = {key: entry for key, entry in inputs.items() if key in operator.keyword_inputs}
    ordered = [entry for key, entry in inputs.items() if key not in named]
    names = operator.input_names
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
