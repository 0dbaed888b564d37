"""Gives a bound module's parameters their values."""

from collections.abc import Mapping
from typing import Any

from graphc import initializer as initializers
from graphc._files.params import StoredArray
from graphc._frontend.array import NDArray
from graphc._frontend.checks import numbers_like
from graphc.base import MXNetError
from graphc.module._binding import Binding
from graphc.ndarray._files import copy_into
from graphc.symbol import Symbol


def fill_parameters(
    symbol: Symbol,
    binding: Binding,
    initializer: Any,
    arguments: Mapping[str, Any] | None,
    states: Mapping[str, Any] | None,
    *,
    allow_missing: bool,
    allow_extra: bool = True,
) -> None:
    """Checks the given values before anything changes. If None, `initializer` fills them all."""
    executor, copies, missing = binding.executor, [], {}
    for noun, given, held, known in (
        ("parameter", arguments, binding.parameters, executor.arg_dict),
        ("auxiliary state", states, executor.aux_dict, executor.aux_dict),
    ):
        if not allow_extra and (extra := (given or {}).keys() - known.keys()):
            raise ValueError(f"the network has no {noun} called {min(extra)!r}")
        for name, array in sorted(held.items()):
            if given is not None and name in given:
                copies.append((array, _checked(array, given[name], f"The {noun} {name!r}")))
            elif allow_missing or (given is None and initializer is not None):
                missing[name] = array
            elif name in binding.predictors or executor.grad_dict.get(name) is not None:
                # A label that label_names leaves out is a parameter, but prediction needs none.
                raise MXNetError(
                    f"There is no value for the {noun} {name!r}. If it is an input, name it in "
                    "data_names or label_names; otherwise give set_params allow_missing=True."
                )
    with executor._explaining_shortage():
        if initializer is not None:
            fill = initializer if callable(initializer) else initializers.create(initializer)
            attributes = symbol.attr_dict()
            for name, array in missing.items():
                fill(initializers.InitDesc(name, attributes.get(name)), array)
        for array, value in copies:
            if value is not array._data:  # a module adopts the arrays that it has loaded
                copy_into(array, value)


def _checked(array: NDArray, value: Any, what: str) -> Any:
    if not isinstance(value, StoredArray):
        return numbers_like(array, value, what)
    if value.shape != array.shape:
        raise MXNetError(f"{what} must have the shape {array.shape}, not {value.shape}.")
    return value
