"""Converts attributes, given as values or as text, to the types that fields declare."""

import ast
import difflib
import operator
from collections.abc import Mapping
from dataclasses import MISSING, fields
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from graphc._operators.definition import Operator
from graphc._operators.slots import RuleError, require

_LIMIT = 2**31  # MXNet's own, and it keeps the products that kernels form within 64 bits


def configure(definition: type[Operator], values: Mapping[str, object]) -> Operator:
    declared = {field.name: field for field in fields(definition)}
    converted = {}
    for name, value in values.items():
        if name not in declared:
            known = [*(definition.inputs or ()), *declared]
            guesses = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {guesses[0]!r}?" if guesses else f"it takes {', '.join(known)}"
            raise RuleError(f"there is no attribute {name!r}; {hint}")
        try:
            converted[name] = _convert(declared[name].type, value)
        except (TypeError, ValueError, SyntaxError, OverflowError):
            wanted = _describe(declared[name].type)
            raise RuleError(f"{name} must be {wanted}, not {value!r}") from None
    for name, field in declared.items():
        require(name in values or field.default is not MISSING, f"the attribute {name} is required")
    return definition(**converted)


def _convert(kind: Any, value: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        return None if value is None or str(value) == "None" else _convert(get_args(kind)[0], value)
    if get_origin(kind) is Literal:
        return get_args(kind)[get_args(kind).index(value)]
    if kind is object:
        return value
    if kind is np.dtype:
        return np.dtype(value)
    if kind is bool:
        return bool(["false", "true", "0", "1"].index(str(value).lower()) % 2)
    if kind is float:
        return float(value)
    if isinstance(value, str):
        value = ast.literal_eval(value)
    if kind is int:
        return _integer(value)
    return tuple(
        _convert(get_args(kind)[0], item) for item in (value if np.ndim(value) else [value])
    )


def _integer(value: Any) -> int:
    if not -_LIMIT <= operator.index(value) < _LIMIT:
        raise OverflowError
    return operator.index(value)


def _describe(kind: Any) -> str:
    if get_origin(kind) in (Union, UnionType):
        return f"{_describe(get_args(kind)[0])} or None"
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(repr, get_args(kind)))
    plain = {
        bool: "True or False",
        float: "a number",
        int: "a 32-bit integer",
        np.dtype: "a NumPy dtype",
    }
    return plain.get(kind, "a tuple of 32-bit integers")
