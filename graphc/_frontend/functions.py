"""Makes functions of the operators' definitions, each with a signature and a docstring."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING
from inspect import Parameter, Signature
from typing import Any

from graphc._frontend.operators.attributes import attribute_fields
from graphc._frontend.operators.catalogue import OPERATORS
from graphc._frontend.operators.definition import OpenEnded, Operator

# (an operator's name, its inputs, the other keywords) -> its result
Apply = Callable[[str, Mapping[str, Any], Mapping[str, Any]], Any]
Functions = dict[str, Callable[..., Any]]


def operator_functions(tensor: type, apply: Apply, module: str, prefix: str = "") -> Functions:
    """For each operator whose name is `prefix` and then a public name."""
    functions = {}
    for name, definition in OPERATORS.items():
        if name.startswith(prefix) and not name.startswith(f"{prefix}_"):
            function = functions[name.removeprefix(prefix)] = _function(name, tensor, apply)
            function.__name__ = function.__qualname__ = name.removeprefix(prefix)
            function.__doc__, function.__module__ = definition.__doc__, module
    return functions


def add_methods(tensor: type, functions: Functions) -> None:
    """Like MXNet, it offers as methods those that take a tensor first and have no capital."""
    for name, function in functions.items():
        if name.islower() and OPERATORS[name].inputs and not hasattr(tensor, name):
            setattr(tensor, name, function)


def _function(name: str, tensor: type, apply: Apply) -> Callable[..., Any]:
    definition = OPERATORS[name]
    defaults: dict[str, Any] = dict.fromkeys((*definition.by_position, *(definition.inputs or ())))
    for field in attribute_fields(definition):
        defaults[field.name] = None if field.default is MISSING else field.default

    def variadic(*ordered: Any, **keywords: Any) -> Any:
        numbered = {f"arg{n}": value for n, value in enumerate(ordered)}
        names: Iterable[str] = (
            [key for key, value in keywords.items() if isinstance(value, tensor)]
            if issubclass(definition, OpenEnded)
            else definition.keyword_inputs
        )
        return apply(name, numbered | _pop_inputs(keywords, names), keywords)

    def fixed(*ordered: Any, **keywords: Any) -> Any:
        named = dict(zip(defaults, ordered, strict=False))
        if len(named) < len(ordered):
            raise TypeError(f"{name} takes at most {len(named)} values by position")
        if twice := named.keys() & keywords.keys():
            raise TypeError(f"{name} got {min(twice)} both by position and by name")
        keywords |= named
        return apply(name, _pop_inputs(keywords, definition.inputs or ()), keywords)

    function = variadic if definition.inputs is None else fixed
    function.__dict__["__signature__"] = _signature(definition, defaults)
    return function


def _signature(definition: type[Operator], defaults: Mapping[str, Any]) -> Signature:
    is_variadic = definition.inputs is None
    kind = Parameter.KEYWORD_ONLY if is_variadic else Parameter.POSITIONAL_OR_KEYWORD
    parameters = [Parameter("data", Parameter.VAR_POSITIONAL)] * is_variadic
    parameters += [Parameter(key, kind, default=default) for key, default in defaults.items()]
    if "name" not in defaults:
        parameters.append(Parameter("name", Parameter.KEYWORD_ONLY, default=None))
    return Signature([*parameters, Parameter("keywords", Parameter.VAR_KEYWORD)])


def _pop_inputs(keywords: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {key: value for key in names if (value := keywords.pop(key, None)) is not None}
