"""Makes blueprints and executors from the shapes or arrays that users bind a symbol to."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from backends.devices import is_shareable
from backends.sizes import capacities
from graphc._array import NDArray, _Version, array
from graphc._compiler.options import Optimizations
from graphc._compiler.primitives.boundary import Array, Role
from graphc._devices import cells_of, context_of, device_able_to_run, device_for
from graphc._network.layers import Entry, variables, walk
from graphc._network.typed import predictor_names, type_network
from graphc._runtime.arena import Arena
from graphc._runtime.blueprint import Blueprint, GradientRequests, requests_by_name
from graphc._runtime.budget import GivenBudget, checked_budget
from graphc._runtime.checks import checked_dtype, checked_shapes
from graphc._runtime.collector import collector_paused
from graphc._runtime.machine import Machine, explaining_shortage
from graphc.base import MXNetError
from graphc.context import Context
from graphc.executor import Executor

Arrays = Sequence[Any] | Mapping[str, Any]


class Shared(NamedTuple):
    """An executor whose arena a new one uses, along with its variables of these names."""

    executor: Executor | None
    names: Collection[str] = ()

    def arrays(self) -> dict[Array, NDArray]:
        shown = self.executor._views.arrays if self.executor else {}
        roles = Role.ARGUMENT, Role.GRADIENT, Role.AUXILIARY
        return {key: x for key, x in shown.items() if key.name in self.names and key.role in roles}

    def bind(self, blueprint: Blueprint, offered: Mapping[Array, NDArray]) -> Executor:
        with explaining_shortage(blueprint):
            device = device_able_to_run(blueprint.backend, blueprint.context)
            arena = self.executor._machine.arena if self.executor else Arena(device)
        if arena.device is not device:
            raise MXNetError(f"Nothing on {blueprint.context} can share another device's memory.")
        with arena.lock:
            return Executor(Machine(blueprint, arena, offered))


def check_one_device(context: Context, groups: Mapping[str, Context] | None) -> None:
    for group, other in (groups or {}).items():
        if other != context and "gpu" in (context.device_type, other.device_type):
            raise MXNetError(
                f"group2ctx puts {group!r} on {other}, but all of a network runs on {context}."
            )


@collector_paused()
def bind_shapes(
    outputs: Sequence[Entry],
    context: Context,
    grad_req: GradientRequests,
    type_dict: Mapping[str, DTypeLike] | None,
    options: Optimizations | None,
    memory_budget: GivenBudget,
    shapes: Mapping[str, Any],
    shared: Shared,
    reserved_bytes: Mapping[Array, int] | None = None,
) -> Executor:
    offered = shared.arrays()
    if offered:  # so that inputs that would change a shared weight are refused
        shapes = {**shapes, **{key.name: x.shape for key, x in offered.items()}}
        type_dict = {**(type_dict or {}), **{key.name: x.dtype for key, x in offered.items()}}
    settings = grad_req, type_dict, options, memory_budget
    blueprint = blueprint_for_shapes(outputs, context, *settings, shapes, reserved_bytes)
    return shared.bind(blueprint, offered)


@collector_paused()
def blueprint_for_shapes(
    outputs: Sequence[Entry],
    context: Context,
    grad_req: GradientRequests,
    type_dict: Mapping[str, DTypeLike] | None,
    options: Optimizations | None,
    memory_budget: GivenBudget,
    shapes: Mapping[str, Any],
    reserved_bytes: Mapping[Array, int] | None = None,
) -> Blueprint:
    budget = checked_budget(memory_budget)
    if not isinstance(type_dict, Mapping | None):
        raise TypeError(f"type_dict must be a dict of names to types, not {type_dict!r}")
    dtypes = {name: checked_dtype(name, dtype) for name, dtype in (type_dict or {}).items()}
    given = checked_shapes(shapes)
    try:
        network = type_network(outputs, given, dtypes)
    except MXNetError:
        # Prediction needs no label, so one that only declares another size is no obstacle.
        network = type_network(outputs, given, dtypes, drop_labels=True)
        labels = set(network.argument_names) - network.predictor_names
        requests = requests_by_name(network.argument_names, grad_req)
        if set(requests.values()) != {"null"} or not labels.isdisjoint(given):
            raise
    return Blueprint(network, context, grad_req, options, budget, reserved_bytes=reserved_bytes)


@collector_paused()
def bind_arrays(
    outputs: Sequence[Entry],
    context: Context,
    given: Mapping[Role, Arrays | None],
    grad_req: GradientRequests,
    options: Optimizations | None,
    memory_budget: GivenBudget,
    shared: Shared,
) -> Executor:
    arguments, auxiliaries = ([layer.name for layer in group] for group in variables(walk(outputs)))
    inputs = _by_name(Role.ARGUMENT, arguments, given)
    inputs |= _by_name(Role.AUXILIARY, auxiliaries, given)
    gradients = _by_name(Role.GRADIENT, arguments, given)
    requests = {
        name: request
        for name, request in requests_by_name(arguments, grad_req).items()
        if request != "null" and Array(Role.GRADIENT, name) in gradients
    }
    required = {*arguments, *auxiliaries} if requests else predictor_names(outputs)
    for role, names in (Role.ARGUMENT, arguments), (Role.AUXILIARY, auxiliaries):
        for name in names:
            if name in required and Array(role, name) not in inputs:
                raise MXNetError(f"bind got no array for the {role.value} {name!r}.")
    shapes = {key.name: np.shape(value) for key, value in inputs.items()}
    dtypes = {key.name: value.dtype for key, value in inputs.items() if isinstance(value, NDArray)}
    blueprint = blueprint_for_shapes(
        outputs, context, requests, dtypes, options, memory_budget, shapes
    )

    network, held = blueprint.network, {}
    entries = {**network.arguments, **network.auxiliaries}
    with explaining_shortage(blueprint):
        blueprint.check_fits(device_for(context).capacity_bytes)  # before any argument is copied
        for key, value in (inputs | gradients).items():
            if entry := entries.get(key.name):  # a label may have been dropped
                shape = capacities(network.shapes[entry])
                held[key] = _adopt(key, value, shape, network.dtypes[entry], context)
    return shared.bind(blueprint, held)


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
    return {Array(role, name): named[name] for name in names if named.get(name) is not None}


def _adopt(key: Array, value: Any, shape: tuple[int, ...], dtype: str, context: Context) -> NDArray:
    """The caller's own memory where kernels can use it. Failing that, an argument is copied."""
    what = f"The {key.role.value} {key.name!r}"
    if np.shape(value) != shape:
        raise MXNetError(f"{what} must have the shape {shape}, not {np.shape(value)}.")
    is_here = device_for(context_of(value)) is device_for(context)
    if isinstance(value, NDArray):
        if not is_here:
            raise MXNetError(f"{what} is on {value.context}, not {context}. Use as_in_context.")
        if value.dtype == np.dtype(dtype):
            return value
    elif is_here and hasattr(value, "__dlpack__"):
        cells = cells_of(value)
        if cells.dtype == dtype and is_shareable(cells):
            return NDArray(cells.view(), context, _Version(is_lent=True))
    if key.role is not Role.ARGUMENT:
        raise MXNetError(
            f"{what} is written to, so it must be a contiguous, writable {dtype} array "
            f"on {context}."
        )
    return array(value, context, dtype)
