"""Traces an optimiser's rule, which is written for one element, into nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING

from graphc._ir.attributes import Function
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import apply, maximum, multiply, select


def _method(function: Function) -> Callable[[Tracer, Tracer | float], Tracer]:
    return lambda own, other: Tracer(
        apply(function, own.node, other.node if isinstance(other, Tracer) else other)
    )


@dataclass(frozen=True)
class Tracer:
    """Stands for any one element of an array, or for a setting, while a rule is traced."""

    node: Node

    __add__, __sub__ = _method(Function.ADD), _method(Function.SUBTRACT)
    __mul__, __truediv__ = _method(Function.MULTIPLY), _method(Function.DIVIDE)

    def sqrt(self) -> Tracer:
        return Tracer(apply(Function.SQRT, self.node))

    def clip(self, limit: Tracer) -> Tracer:
        below = apply(Function.MINIMUM, self.node, limit.node)
        return Tracer(apply(Function.MAXIMUM, below, apply(Function.NEGATE, limit.node)))


class TracedSettings(SimpleNamespace):
    """The settings, by name."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tracer: ...


# (settings, gradient, weight, *states) -> (weight, *states)
Rule = Callable[..., Sequence[Tracer]]


def on_master_copy(
    rule: Rule, settings: TracedSettings, gradient: Tracer, weight: Tracer, *states: Tracer
) -> Sequence[Tracer]:
    """`rule` on the first state, a float32 copy of a float16 weight, which is then set from it.

    A weight that is further from its copy than rounding explains has been set since the last
    update, as by `set_params`, and replaces the copy.
    """
    master, *others = states
    half_unit = maximum(multiply(apply(Function.ABSOLUTE, weight.node), 2.0**-11), 2.0**-25)
    error = apply(Function.ABSOLUTE, (master - weight).node)
    is_current = apply(Function.GREATER_EQUAL, half_unit, error)
    current = Tracer(select(is_current, master.node, weight.node))
    results = rule(settings, gradient, current, *others)
    return results[0], *results


def trace(
    rule: Rule, names: Sequence[str], settings: Sequence[Node], arrays: Sequence[Node]
) -> list[Node]:
    named = TracedSettings(**dict(zip(names, map(Tracer, settings), strict=True)))
    return [result.node for result in rule(named, *map(Tracer, arrays))]
