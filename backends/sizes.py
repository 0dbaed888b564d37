"""Sizes that may depend on the leading size of the inputs.

A program is planned once, at the capacity of each input. Running it on fewer rows only evaluates
these expressions again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import prod

from backends.forking import cached_property


@dataclass(frozen=True, order=True)
class SizeVariable:
    """The leading size of one input, which never exceeds `capacity`."""

    name: str
    capacity: int


@dataclass(frozen=True)
class SymbolicSize:
    """A linear expression of leading sizes. One with no terms is a plain int instead."""

    constant: Fraction
    terms: tuple[tuple[SizeVariable, Fraction], ...]

    @staticmethod
    def of(leading: SizeVariable) -> SymbolicSize:
        return SymbolicSize(Fraction(0), ((leading, Fraction(1)),))

    @cached_property
    def capacity(self) -> int:
        return int(self.value({}))

    @cached_property
    def _hash(self) -> int:
        return hash((self.constant, self.terms))

    def __hash__(self) -> int:
        """Fractions are slow to hash, and every node's shape is a key."""
        return self._hash

    def value(self, sizes: Sizes) -> Fraction:
        """The value when inputs have these sizes. One that is left out is at its capacity."""
        return self.constant + sum(
            factor * sizes.get(leading, leading.capacity) for leading, factor in self.terms
        )

    def __add__(self, other: Size) -> Size:
        return linear([(self, Fraction(1)), (other, Fraction(1))])

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return linear([(self, Fraction(1)), (other, Fraction(-1))])

    def __rsub__(self, other: int) -> Size:
        return linear([(other, Fraction(1)), (self, Fraction(-1))])

    def __mul__(self, other: Size) -> Size:
        assert isinstance(other, int), "only one axis of a tensor varies"
        return self if other == 1 else linear([(self, Fraction(other))])

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Size:
        """Exact, so the result is whole only for some leading sizes."""
        return linear([(self, Fraction(1, divisor))])

    def __repr__(self) -> str:
        parts = [
            f"{'' if factor == 1 else f'{factor}*'}len({leading.name})"
            for leading, factor in self.terms
        ]
        return "+".join(parts + [str(self.constant)] * bool(self.constant))


Size = int | SymbolicSize
Shape = tuple[Size, ...]
Sizes = Mapping[SizeVariable, int]


def linear(parts: Iterable[tuple[Size, Fraction]]) -> Size:
    """The sum of each size times its factor."""
    constant = Fraction(0)
    factors: dict[SizeVariable, Fraction] = {}
    for size, scale in parts:
        if isinstance(size, int):
            constant += size * scale
            continue
        constant += size.constant * scale
        for leading, factor in size.terms:
            factors[leading] = factors.get(leading, 0) + factor * scale
    terms = tuple(sorted((leading, factor) for leading, factor in factors.items() if factor))
    return SymbolicSize(constant, terms) if terms else int(constant)


def capacity(size: Size) -> int:
    return size if isinstance(size, int) else size.capacity


def capacities(shape: Shape) -> tuple[int, ...]:
    return tuple(map(capacity, shape))


def element_count(shape: Shape) -> int:
    """With every symbolic size at its capacity."""
    return prod(capacities(shape))


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def evaluate(size: Size, sizes: Sizes) -> int:
    return size if isinstance(size, int) else int(size.value(sizes))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def quotient(size: Size, divisor: Size) -> Size:
    """A divisor that varies must be a factor of `size`."""
    return size // divisor if isinstance(divisor, int) else capacity(size) // divisor.capacity


def ceiling_division(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceiling_division(count, step) * step
