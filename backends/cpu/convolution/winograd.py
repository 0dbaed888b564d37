"""Winograd's F(m x m, 3 x 3), which computes an m x m block of outputs in fewer products.

Along one axis, m outputs of three taps are a product of polynomials, found from its values at m + 2
points: 0, pairs of opposite numbers, and infinity. In two dimensions, a block of 4 x 4 outputs
takes 36 products for each pair of channels instead of 144. See Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks" (2016). Throughout this package, m = 1 stands for direct convolution.
In a volume it runs over the last two sides, and the taps along the others join the channels' sum.

This file has the transforms. The products between them are ordinary microkernel calls.

    for each square (an input patch, a filter's taps, or a block), for each vector of channels:
        load the square
        apply the one-dimensional transform to each row, and then to each column     unrolled
        store the new square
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
from backends.cpu.values import Float
from backends.sizes import ceiling_division
from backends.stride_phases import PhaseAxis, StridePhase

F = TypeVar("F")
M = TypeVar("M")

TAPS = 3

# The positive points for each m. These are exact in binary, and their rounding error is about
# twice that of direct convolution, where the customary 1 and 2 give four times.
_POINTS = {2: (1.0,), 4: (0.75, 1.5)}


def sizes_for(phase: StridePhase) -> tuple[int, ...]:
    """The values of m that can compute this phase."""
    fits = all(
        axis.input_step == 1 and np.diff(axis.offsets).tolist() == [1] * (TAPS - 1)
        for axis in phase[-2:]
    )
    return (1, *_POINTS) if fits and all(axis.taps for axis in phase) else (1,)


def point_count(winograd_m: int) -> int:
    return (winograd_m + TAPS - 1) ** 2 if winograd_m > 1 else 1


def block_shape(winograd_m: M, sides: int) -> tuple[M | int, ...]:
    return *(1,) * (sides - 2), winograd_m, winograd_m


def patches(phase: StridePhase, winograd_m: int) -> StridePhase:
    """The phase with blocks as positions, whose window is the input patch of m + 2 pixels."""
    if winograd_m == 1:
        return phase
    extent = winograd_m + TAPS - 1
    return *phase[:-2], *(_by_block(x, winograd_m, extent, x.offsets[0]) for x in phase[-2:])


def blocks(phase: StridePhase, winograd_m: int) -> StridePhase:
    """The phase with blocks as positions, whose window is the block's own m pixels."""
    sizes = block_shape(winograd_m, len(phase))
    return tuple(_by_block(axis, size, size, 0) for axis, size in zip(phase, sizes, strict=True))


def _by_block(axis: PhaseAxis, winograd_m: int, extent: int, lowest: int) -> PhaseAxis:
    offsets = tuple(range(lowest, lowest + extent))
    return PhaseAxis(
        ceiling_division(axis.positions, winograd_m),
        0,
        1,
        winograd_m,
        tuple(range(extent)),
        offsets,
    )


class TransformKind(Enum):
    """The matrices are those of Lavin and Gray, and * multiplies point by point.

    A convolution is OUTPUT(INPUT(d) * WEIGHT(g)), summed over channels before the last transform.
    Its weight gradient is WEIGHT_GRADIENT(INPUT(d) * OUTPUT_GRADIENT(dy)), summed over blocks.
    """

    INPUT = auto()  # B^T d B, from a patch to points
    WEIGHT = auto()  # G g G^T, from taps to points
    OUTPUT_GRADIENT = auto()  # A dy A^T, from a block to points
    WEIGHT_GRADIENT = auto()  # G^T x G, from points to taps
    OUTPUT = auto()  # A^T x A, from points to a block


class Squares(NamedTuple, Generic[F]):
    """A strided array of (square, row, column, channel), with contiguous channels."""

    address: F
    by_square: F
    by_row: F
    by_column: F


@dataclass(frozen=True)
class WinogradTransform(Kernel):
    """Takes the counts of squares and of channels, and then the source and target `Squares`."""

    dtype: str
    winograd_m: int
    kind: TransformKind
    arity = 2 + 2 * len(Squares._fields)

    def emit(self, code: Builder) -> None:
        squares, channels, *words = code.arguments
        source, target = Squares(*words[:4]), Squares(*words[4:])
        lengths = {TransformKind.WEIGHT: TAPS, TransformKind.OUTPUT_GRADIENT: self.winograd_m}
        length = lengths.get(self.kind, self.winograd_m + TAPS - 1)
        with code.loop(0, squares) as square, code.loop(0, channels, code.lanes) as channel:
            read, write = (
                code.pointer(operand.address) + square * operand.by_square + channel
                for operand in (source, target)
            )
            rows = []
            for row in range(length):
                pointers = (
                    read + source.by_row * row + source.by_column * n for n in range(length)
                )
                rows.append(self._apply([pointer.load(code.lanes) for pointer in pointers]))
            for column, values in enumerate(zip(*rows, strict=True)):
                for row, value in enumerate(self._apply(values)):
                    (write + target.by_column * column + target.by_row * row).store(value)

    def _apply(self, values: Sequence[Float]) -> list[Float]:
        points = _POINTS[self.winograd_m]
        match self.kind:
            case TransformKind.INPUT:
                return _interpolation_transposed(values, points)
            case TransformKind.WEIGHT:
                return _normalised(_evaluation(values, points), points)
            case TransformKind.OUTPUT_GRADIENT:
                return _evaluation(values, points)
            case TransformKind.WEIGHT_GRADIENT:
                return _evaluation_transposed(_normalised(values, points), points, TAPS)
            case TransformKind.OUTPUT:
                return _evaluation_transposed(values, points, self.winograd_m)


def _dot(factors: Sequence[float], values: Sequence[Float]) -> Float:
    """A factor of 1 goes first, so that each other term is one fused multiply and add."""
    terms = [
        (float(factor), value) for factor, value in zip(factors, values, strict=True) if factor
    ]
    (factor, value), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = value * factor
    for factor, value in others:
        total = value.multiply_add(factor, total)
    return total


def _powers(base: float, count: int) -> list[float]:
    return [base**power for power in range(count)]


def _evaluation(coefficients: Sequence[Float], points: Sequence[float]) -> list[Float]:
    """A polynomial's values. Opposite points share the sums of its even and its odd terms."""
    results = [coefficients[0]]
    for point in points:
        even, odd = (
            _dot(_powers(point**2, len(part)), part)
            for part in (coefficients[::2], coefficients[1::2])
        )
        results += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [*results, coefficients[-1]]


def _evaluation_transposed(
    results: Sequence[Float], points: Sequence[float], count: int
) -> list[Float]:
    at_zero, *pairs, at_infinity = results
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


def _interpolation_transposed(values: Sequence[Float], points: Sequence[float]) -> list[Float]:
    """For each point, the values weighted by the polynomial that is 0 at all the other points."""

    def weighted(roots: Sequence[float], first: int) -> Float:
        in_squares = polyfromroots([root**2 for root in roots]).tolist()
        return _dot(in_squares, values[first::2][: len(in_squares)])

    results = [weighted(points, 0)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = weighted(others, 2), weighted(others, 1)
        results += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [*results, weighted(points, 1)]


def _normalised(results: Sequence[Float], points: Sequence[float]) -> list[Float]:
    """Divides by what each of those polynomials is at its own point. Weights bear this cost."""
    finite = [0.0, *(signed for point in points for signed in (point, -point))]
    scales = [1 / prod(point - other for other in finite if other != point) for point in finite]
    return [value * scale for value, scale in zip(results, [*scales, 1.0], strict=True)]
