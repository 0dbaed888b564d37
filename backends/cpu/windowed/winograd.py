"""Winograd's minimal filtering, which gives a block of a 3x3 convolution in fewer products.

Along one axis, `side` outputs of three taps are a product of polynomials, found from its values at
`side + 2` points: 0, pairs of opposite numbers, and infinity. In two dimensions, a block of 4x4
outputs takes 36 products for each pair of channels instead of 144. See Lavin and Gray, "Fast
Algorithms for Convolutional Neural Networks" (2016).

A side of 1 stands for direct convolution.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from backends.cpu.builder import Builder, Kernel
from backends.cpu.values import Value
from backends.cpu.windowed.tiling import Sweep, Walk
from backends.sizes import ceiling_division

F = TypeVar("F")

TAPS = 3

# The positive points for each side. These are exact in binary, and their rounding error is about
# twice that of direct convolution, where the customary 1 and 2 give four times.
_POINTS = {2: (1.0,), 4: (0.75, 1.5)}


def sides_for(sweep: Sweep) -> tuple[int, ...]:
    """The sides of block that can compute a sweep."""
    fits = all(
        walk.advance == 1 and np.diff(walk.offsets).tolist() == [1] * (TAPS - 1) for walk in sweep
    )
    return (1, *_POINTS) if fits else (1,)


def point_count(side: int) -> int:
    return (side + TAPS - 1) ** 2 if side > 1 else 1


def patches(sweep: Sweep, side: int) -> Sweep:
    """A sweep from block to block, over the source cells that each one needs."""
    if side == 1:
        return sweep
    down, across = (_by_block(walk, side, side + TAPS - 1, walk.offsets[0]) for walk in sweep)
    return down, across


def blocks(sweep: Sweep, side: int) -> Sweep:
    """A sweep from block to block, over the outputs in each."""
    down, across = (_by_block(walk, side, side, 0) for walk in sweep)
    return down, across


def _by_block(walk: Walk, side: int, reach: int, lowest: int) -> Walk:
    offsets = tuple(range(lowest, lowest + reach))
    return Walk(ceiling_division(walk.positions, side), 0, 1, side, tuple(range(reach)), offsets)


class Change(Enum):
    """A convolution is TO_BLOCK of the products of FROM_PATCH and FROM_TAPS.

    The weight's gradient is TO_TAPS of the products of FROM_PATCH and FROM_BLOCK.
    """

    FROM_PATCH = auto()
    FROM_TAPS = auto()
    FROM_BLOCK = auto()
    TO_TAPS = auto()
    TO_BLOCK = auto()


class Lattice(NamedTuple, Generic[F]):
    """Squares of cells, each cell a row of channels. Strides count elements."""

    address: F
    by_square: F
    by_row: F
    by_column: F


@dataclass(frozen=True)
class Transform(Kernel):
    """Applies a change down and across each square of a lattice, for whole vectors of channels."""

    dtype: str
    side: int
    change: Change
    arity = 2 + 2 * len(Lattice._fields)

    def emit(self, code: Builder) -> None:
        squares, channels, *words = code.arguments
        source, target = Lattice(*words[:4]), Lattice(*words[4:])
        lengths = {Change.FROM_TAPS: TAPS, Change.FROM_BLOCK: self.side}
        length = lengths.get(self.change, self.side + TAPS - 1)
        with code.loop(0, squares) as square, code.loop(0, channels, code.lanes) as channel:
            read, write = (
                code.pointer(lattice.address) + square * lattice.by_square + channel
                for lattice in (source, target)
            )
            rows = []
            for row in range(length):
                places = (read + source.by_row * row + source.by_column * n for n in range(length))
                rows.append(self._apply([place.load(code.lanes) for place in places]))
            for column, cells in enumerate(zip(*rows, strict=True)):
                for row, cell in enumerate(self._apply(cells)):
                    (write + target.by_column * column + target.by_row * row).store(cell)

    def _apply(self, cells: Sequence[Value]) -> list[Value]:
        points = _POINTS[self.side]
        match self.change:
            case Change.FROM_PATCH:
                return _interpolation_transposed(cells, points)
            case Change.FROM_TAPS:
                return _normalised(_evaluation(cells, points), points)
            case Change.FROM_BLOCK:
                return _evaluation(cells, points)
            case Change.TO_TAPS:
                return _evaluation_transposed(_normalised(cells, points), points, TAPS)
            case Change.TO_BLOCK:
                return _evaluation_transposed(cells, points, self.side)


def _dot(factors: Sequence[float], cells: Sequence[Value]) -> Value:
    """A factor of 1 goes first, so that each other term is one fused multiply and add."""
    terms = [(float(factor), cell) for factor, cell in zip(factors, cells, strict=True) if factor]
    (factor, cell), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = cell * factor
    for factor, cell in others:
        total = cell.multiply_add(factor, total)
    return total


def _powers(base: float, count: int) -> list[float]:
    return [base**power for power in range(count)]


def _evaluation(coefficients: Sequence[Value], points: Sequence[float]) -> list[Value]:
    """A polynomial's values. Opposite points share the sums of its even and its odd terms."""
    values = [coefficients[0]]
    for point in points:
        even, odd = (
            _dot(_powers(point**2, len(part)), part)
            for part in (coefficients[::2], coefficients[1::2])
        )
        values += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [*values, coefficients[-1]]


def _evaluation_transposed(
    values: Sequence[Value], points: Sequence[float], count: int
) -> list[Value]:
    at_zero, *pairs, at_infinity = values
    by_parity = [
        list(map(combine, pairs[::2], pairs[1::2])) for combine in (operator.add, operator.sub)
    ]
    return [
        _dot(
            [power == 0, *(point**power for point in points), power == count - 1],
            [at_zero, *by_parity[power % 2], at_infinity],
        )
        for power in range(count)
    ]


def _interpolation_transposed(cells: Sequence[Value], points: Sequence[float]) -> list[Value]:
    """For each point, the cells weighted by the polynomial that is 0 at all the other points."""

    def weighted(roots: Sequence[float], first: int) -> Value:
        in_squares = polyfromroots([root**2 for root in roots]).tolist()
        return _dot(in_squares, cells[first::2][: len(in_squares)])

    values = [weighted(points, 0)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = weighted(others, 2), weighted(others, 1)
        values += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [*values, weighted(points, 1)]


def _normalised(values: Sequence[Value], points: Sequence[float]) -> list[Value]:
    """Divides by what each of those polynomials is at its own point. Weights bear this cost."""
    finite = [0.0, *(signed for point in points for signed in (point, -point))]
    scales = [1 / prod(point - other for other in finite if other != point) for point in finite]
    return [value * scale for value, scale in zip(values, [*scales, 1.0], strict=True)]
