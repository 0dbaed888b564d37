"""Decides whether a plan can run inputs of other leading sizes, and plans again if it cannot."""

from collections.abc import Mapping

from graphc._frontend.specialization import Mode, Specialization
from graphc._ir.primitives.boundary import ArrayKey
from graphc._ir.types import Shape, Sizes, SizeVariable, SymbolicSize, capacities, evaluate
from graphc.base import MemoryBudgetError, MXNetError
from graphc.executor._labels import check_labels_present

Shapes = Mapping[str, tuple[int, ...]]


def fitted_sizes(specialization: Specialization, mode: Mode, shapes: Shapes) -> Sizes | None:
    """The sizes at which the specialization has these shapes, if they are within its capacity.

    Arguments that are left out keep the shape that they were planned with.
    """
    if mode.has_backward and not specialization.network.has_all_labels:
        return None
    sizes = _solve(specialization, _needed(specialization, mode, shapes))
    if sizes is None or any(count > leading.capacity for leading, count in sizes.items()):
        return None
    try:
        executable = specialization.executable(mode)
    except MemoryBudgetError:
        return None  # this mode does not fit at full capacity, but it may at these sizes
    for expression in executable.signature.symbolic_sizes:
        value = expression.value(sizes)
        least = expression.capacity if executable.signature.is_fixed else 1
        if value.denominator != 1 or not least <= value <= expression.capacity:
            return None
    return sizes


def replan(
    specialization: Specialization, mode: Mode, shapes: Shapes, held_bytes: Mapping[ArrayKey, int]
) -> Specialization:
    """A specialization that fits `shapes`, which has every argument. Raises if the network cannot.

    Where it can, it keeps capacity for all the sizes that fitted before.
    """
    network, needed = specialization.network, _needed(specialization, mode, shapes)
    if sizes := _solve(specialization, needed):
        largest = {leading: max(count, leading.capacity) for leading, count in sizes.items()}
        grown = {
            name: _at(network.shapes[entry], largest) for name, entry in network.arguments.items()
        }
        try:
            larger = specialization.with_network(specialization.retyped(grown), mode, held_bytes)
            if fitted_sizes(larger, mode, shapes) is not None:
                return larger
        except MXNetError:
            pass  # the exact shapes may still do, and else give the error that the user needs
    exact = specialization.retyped(needed, drop_labels=not mode.has_backward)
    if mode.has_backward:
        check_labels_present(exact)
    return specialization.with_network(exact, mode, held_bytes)


def _needed(specialization: Specialization, mode: Mode, shapes: Shapes) -> Shapes:
    names = specialization.network.predictor_names
    return {name: shape for name, shape in shapes.items() if mode.has_backward or name in names}


def _at(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(size, sizes) for size in shape)


def _solve(specialization: Specialization, shapes: Shapes) -> dict[SizeVariable, int] | None:
    """The leading sizes that give these shapes, however large."""
    network = specialization.network
    if not shapes.keys() <= network.arguments.keys():
        return None
    planned = {name: network.shapes[network.arguments[name]] for name in shapes}
    sizes: dict[SizeVariable, int] = {}
    for name, (first, *_) in planned.items():
        if isinstance(first, SymbolicSize) and len(first.terms) == 1:
            ((leading, factor),) = first.terms
            sizes.setdefault(leading, int((shapes[name][0] - first.constant) / factor))
    for name, (first, *rest) in planned.items():
        rows = first.value(sizes) if isinstance(first, SymbolicSize) else first
        if (rows, *capacities(tuple(rest))) != shapes[name]:
            return None
    return sizes
