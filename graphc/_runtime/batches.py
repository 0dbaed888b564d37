"""Works out the leading sizes of a run from the shapes of its inputs, and checks that they fit."""

from collections.abc import Mapping

from backends.sizes import Leading, Shape, Varying, capacities
from graphc.base import MXNetError


def check_shape(name: str, shape: tuple[int, ...], bound: Shape) -> None:
    """Whether an array may stand in for an argument."""
    largest = capacities(bound)
    if shape == largest:
        return
    if len(shape) != len(largest) or shape[1:] != largest[1:]:
        reason = "only its first size may differ"
    elif not isinstance(bound[0], Varying):
        reason = "the network fixes its first size"
    elif not 1 <= shape[0] <= largest[0]:
        reason = f"it takes from 1 to {largest[0]} rows"
    else:
        return
    raise MXNetError(f"{name!r} got the shape {shape}, but was bound as {largest} and {reason}.")


def solve_sizes(
    rows: Mapping[str, tuple[Varying, int]], in_use: Mapping[Varying, str]
) -> dict[Leading, int]:
    """`rows` has the expression and the value of the first size of each argument that is read.

    `in_use` has every varying size of the program, with a layer to blame for it.
    """
    sizes: dict[Leading, int] = {}
    for expression, count in rows.values():
        if len(expression.terms) == 1:
            ((leading, factor),) = expression.terms
            sizes.setdefault(leading, int((count - expression.constant) / factor))

    given = ", ".join(f"{name!r} has {count}" for name, (_, count) in rows.items())
    for name, (expression, count) in rows.items():
        if expression.value(sizes) != count:
            raise MXNetError(
                f"The inputs' rows do not fit each other: {given}, but {name!r} must have "
                f"{expression.value(sizes)}. Pass them all to forward."
            )
    for expression, layer in in_use.items():
        value = expression.value(sizes)
        if value.denominator != 1 or not 1 <= value <= expression.capacity:
            raise MXNetError(f"{layer!r} would get {value} rows when {given}.")
    return sizes
