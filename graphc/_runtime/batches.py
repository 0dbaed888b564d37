"""Decides whether a plan can run inputs of other leading sizes, and plans again if it cannot."""

from collections.abc import Mapping

from backends.sizes import Leading, Shape, Sizes, Varying, capacities, evaluate
from graphc._compiler.primitives.boundary import Array
from graphc._runtime.blueprint import Blueprint, Mode
from graphc.base import MemoryBudgetError, MXNetError

Shapes = Mapping[str, tuple[int, ...]]


def fitted_sizes(blueprint: Blueprint, mode: Mode, shapes: Shapes) -> Sizes | None:
    """The sizes at which the blueprint has these shapes, if they are within its capacity.

    Arguments that are left out keep the shape that they were planned with.
    """
    sizes = _solve(blueprint, _needed(blueprint, mode, shapes))
    if sizes is None or any(count > leading.capacity for leading, count in sizes.items()):
        return None
    try:
        program = blueprint.compiled(mode)
    except MemoryBudgetError:
        return None  # this mode does not fit at full capacity, but it may at these sizes
    for expression in program.varying_sizes:
        value = expression.value(sizes)
        if value.denominator != 1 or not 1 <= value <= expression.capacity:
            return None
    return sizes


def replan(
    blueprint: Blueprint, mode: Mode, shapes: Shapes, held_bytes: Mapping[Array, int]
) -> Blueprint:
    """A blueprint that fits `shapes`, which has every argument. Raises if the network cannot.

    Where it can, it keeps room for all the sizes that fitted before.
    """
    network, needed = blueprint.network, _needed(blueprint, mode, shapes)
    if sizes := _solve(blueprint, needed):
        largest = {leading: max(count, leading.capacity) for leading, count in sizes.items()}
        grown = {
            name: _at(network.shapes[entry], largest) for name, entry in network.arguments.items()
        }
        try:
            roomy = blueprint.with_network(network.retyped(grown), mode, held_bytes)
            if fitted_sizes(roomy, mode, shapes) is not None:
                return roomy
        except MXNetError:
            pass  # the exact shapes may still do, and else give the error that the user needs
    exact = network.retyped(needed, drop_labels=not mode.has_backward)
    return blueprint.with_network(exact, mode, held_bytes)


def _needed(blueprint: Blueprint, mode: Mode, shapes: Shapes) -> Shapes:
    names = blueprint.network.predictor_names
    return {name: shape for name, shape in shapes.items() if mode.has_backward or name in names}


def _at(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(size, sizes) for size in shape)


def _solve(blueprint: Blueprint, shapes: Shapes) -> dict[Leading, int] | None:
    """The leading sizes that give these shapes, however large."""
    network = blueprint.network
    if not shapes.keys() <= network.arguments.keys():
        return None
    planned = {name: network.shapes[network.arguments[name]] for name in shapes}
    sizes: dict[Leading, int] = {}
    for name, (first, *_) in planned.items():
        if isinstance(first, Varying) and len(first.terms) == 1:
            ((leading, factor),) = first.terms
            sizes.setdefault(leading, int((shapes[name][0] - first.constant) / factor))
    for name, (first, *rest) in planned.items():
        rows = first.value(sizes) if isinstance(first, Varying) else first
        if (rows, *capacities(tuple(rest))) != shapes[name]:
            return None
    return sizes
