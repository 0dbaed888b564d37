"""Checks the arrays and shapes that users bind a symbol to."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from backends.sizes import capacities
from graphc._compiler.options import Optimizations
from graphc._compiler.primitives.boundary import Array, Role
from graphc._network.layers import Entry, variables, walk
from graphc._network.typed import type_network
from graphc._runtime.blueprint import Blueprint, GradientRequests, requests_by_name
from graphc.base import MXNetError
from graphc.context import Context
from graphc.executor import Executor
from graphc.ndarray import NDArray, array

Arrays = Sequence[Any] | Mapping[str, Any]


def checked_shape(name: str, shape: Any) -> tuple[int, ...] | None:
    """None for a shape that says nothing."""
    try:
        sizes = () if shape is None else tuple(map(operator.index, shape))
    except TypeError:
        raise MXNetError(
            f"The shape of {name!r} must be a tuple of integers, not {shape!r}."
        ) from None
    if min(sizes, default=0) < 0:
        raise MXNetError(f"The shape of {name!r} is {sizes}, but a size cannot be negative.")
    return sizes or None


def checked_dtype(name: str, dtype: DTypeLike) -> str:
    try:
        return np.dtype(dtype).name
    except TypeError:
        raise MXNetError(f"The type of {name!r} must be a NumPy dtype, not {dtype!r}.") from None


def blueprint_for_shapes(
    outputs: Sequence[Entry],
    context: Context,
    grad_req: GradientRequests,
    type_dict: Mapping[str, DTypeLike] | None,
    options: Optimizations | None,
    shapes: Mapping[str, Any],
) -> Blueprint:
    checked = {
        name: sizes for name, shape in shapes.items() if (sizes := checked_shape(name, shape))
    }
    dtypes = {name: checked_dtype(name, dtype) for name, dtype in (type_dict or {}).items()}
    return Blueprint(type_network(outputs, checked, dtypes), context, grad_req, options)


def bind_arrays(
    outputs: Sequence[Entry],
    context: Context,
    given: Mapping[Role, Arrays | None],
    grad_req: GradientRequests,
    options: Optimizations | None,
) -> Executor:
    arguments, auxiliaries = ([layer.name for layer in group] for group in variables(walk(outputs)))
    inputs = _by_name(Role.ARGUMENT, arguments, given) | _by_name(
        Role.AUXILIARY, auxiliaries, given
    )
    gradients = _by_name(Role.GRADIENT, arguments, given)
    requests = {
        name: request
        for name, request in requests_by_name(arguments, grad_req).items()
        if request != "null" and Array(Role.GRADIENT, name) in gradients
    }
    shapes = {key.name: np.shape(value) for key, value in inputs.items()}
    dtypes = {key.name: value.dtype for key, value in inputs.items() if isinstance(value, NDArray)}
    blueprint = blueprint_for_shapes(outputs, context, requests, dtypes, options, shapes)

    network, held = blueprint.network, {}
    for key, value in (inputs | gradients).items():
        entry = (network.auxiliaries if key.role is Role.AUXILIARY else network.arguments)[key.name]
        held[key] = _adopt(
            key, value, capacities(network.shapes[entry]), network.dtypes[entry], context
        )
    return Executor(blueprint, held)


def _by_name(
    role: Role, names: Sequence[str], given: Mapping[Role, Arrays | None]
) -> dict[Array, Any]:
    arrays = given[role]
    if not isinstance(arrays, Mapping | list | tuple | None):
        raise TypeError(
            f"bind takes each {role.value} in a list or a dict, not as {type(arrays).__name__}"
        )
    if isinstance(arrays, list | tuple) and len(arrays) != len(names):
        raise MXNetError(f"bind needs one {role.value} for each of {names}, and got {len(arrays)}.")
    named = arrays if isinstance(arrays, Mapping) else dict(zip(names, arrays or (), strict=False))
    for name in names:
        if named.get(name) is None and role is not Role.GRADIENT:
            raise MXNetError(f"bind got no array for the {role.value} {name!r}.")
    return {Array(role, name): named[name] for name in names if named.get(name) is not None}


def _adopt(key: Array, value: Any, shape: tuple[int, ...], dtype: str, context: Context) -> NDArray:
    """The caller's own memory where kernels can use it. Failing that, an argument is copied."""
    what = f"The {key.role.value} {key.name!r}"
    if np.shape(value) != shape:
        raise MXNetError(f"{what} must have the shape {shape}, not {np.shape(value)}.")
    if isinstance(value, NDArray) and value.dtype == np.dtype(dtype):
        return value
    if isinstance(value, np.ndarray) and value.dtype == dtype and value.flags.carray:
        return NDArray(np.asarray(value).view(), context)
    if key.role is not Role.ARGUMENT:
        raise MXNetError(
            f"{what} is written to, so it must be a contiguous, writable {dtype} array."
        )
    return array(value, context, dtype)
