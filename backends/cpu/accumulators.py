"""How a kernel accumulates a reduction, and how the threads' partial results are merged.

    for each group of a few rows:
        accumulator = initial                       in registers, in the kernel's type
        for each row: accumulator.update(vector)
        partial result += accumulator               in scratch, in float64
    result = the threads' partial results, merged in order      in a later launch

A partial result has one field for a sum or a maximum, and three for a mean and variance.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from backends.cpu.builder import Builder
from backends.cpu.values import DOUBLE, Float, Int, Mask, Pointer
from backends.instructions import Reduction
from backends.reductions import Monoid


@dataclass(frozen=True)
class Partials:
    """The partial results of one vector: one for each lane, or one in all if lanes are reduced."""

    code: Builder
    start: Pointer[Float]
    field_stride: Int
    mask: Mask | None
    per_lane: bool

    def _at(self, field: int) -> Pointer[Float]:
        return self.start + self.field_stride * field

    def read(self, field: int) -> Float:
        if self.per_lane:
            return self._at(field).load(self.code.lanes, self.mask)
        return self._at(field)[0].splat(self.code.lanes)

    def write(self, field: int, vector: Float) -> None:
        """If the lanes share one partial result, they must be equal."""
        if self.per_lane:
            self._at(field).store(vector.to(DOUBLE), self.mask)
        else:
            self._at(field)[0] = vector.lane(0).to(DOUBLE)

    def sum(self, vector: Float) -> Float:
        """Over the lanes that share a partial result."""
        return self._across_lanes(vector, 0, Float.sum_of_lanes)

    def _across_lanes(
        self, vector: Float, neutral: float, combine: Callable[[Float], Float]
    ) -> Float:
        vector = vector.to(DOUBLE)
        if self.per_lane:
            return vector
        return combine(self.mask.choose(vector, neutral) if self.mask else vector)

    def add(self, field: int, vector: Float) -> None:
        self.write(field, self.read(field) + self.sum(vector))

    def update_maximum(self, field: int, vector: Float) -> None:
        highest = self._across_lanes(vector, -math.inf, Float.maximum_of_lanes)
        self.write(field, self.read(field).maximum(highest))


ForEachCopy = Callable[[Callable[[Partials], None]], None]


class Accumulator(ABC):
    """Created before a group of rows, updated with each, and closed into its partial results."""

    field_count: ClassVar[int] = 1
    initial: ClassVar[float] = 0.0

    def __init__(self, code: Builder, partials: Partials) -> None:
        self.code, self.partials = code, partials
        self.total = code.variable(code.vector(self.initial))

    @abstractmethod
    def update(self, vector: Float) -> None: ...

    @abstractmethod
    def close(self, rows: Int) -> None: ...

    @staticmethod
    @abstractmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, reduction: Reduction) -> Float: ...


class Sum(Accumulator):
    def update(self, vector: Float) -> None:
        self.total.value += vector

    def close(self, rows: Int) -> None:
        self.partials.add(0, self.total.value)

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, reduction: Reduction) -> Float:
        total = code.variable(code.vector(0).to(DOUBLE))

        def include(partials: Partials) -> None:
            total.value += partials.read(0)

        for_each_copy(include)
        return total.value


class Maximum(Accumulator):
    initial = -math.inf

    def update(self, vector: Float) -> None:
        self.total.value = self.total.value.maximum(vector)

    def close(self, rows: Int) -> None:
        self.partials.update_maximum(0, self.total.value)

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, reduction: Reduction) -> Float:
        highest = code.variable(code.vector(-math.inf).to(DOUBLE))

        def include(partials: Partials) -> None:
            highest.value = highest.value.maximum(partials.read(0))

        for_each_copy(include)
        return highest.value


class _Welford(NamedTuple):
    size: Float
    mean: Float
    m2: Float  # the sum of squared distances from the mean

    def joined(self, other: "_Welford") -> "_Welford":
        """The pairwise update of Chan, Golub and LeVeque."""
        size, gap = self.size + other.size, other.mean - self.mean
        step = gap * (other.size / size.maximum(1))
        m2 = (self.size * step).multiply_add(gap, self.m2 + other.m2)
        return _Welford(size, self.mean + step, m2)


class Moments(Accumulator):
    """Sums distances from a pivot, so that a large mean costs no precision.

    Each lane's pivot is its first value in the group of rows. An outlier is a poor pivot, but the
    group is so short that the rounding error stays small beside the variance that it brings.
    """

    field_count = len(_Welford._fields)

    def __init__(self, code: Builder, partials: Partials) -> None:
        super().__init__(code, partials)
        self.squares, self.pivot = (code.variable(code.vector(0)) for _ in range(2))
        self.is_first = code.variable(code.word(1))

    def update(self, vector: Float) -> None:
        self.pivot.value = self.is_first.value.equals(1).choose(vector, self.pivot.value)
        self.is_first.value = self.code.word(0)
        distance = vector - self.pivot.value
        self.total.value += distance
        self.squares.value = distance.multiply_add(distance, self.squares.value)

    def close(self, rows: Int) -> None:
        partials, count = self.partials, rows.to(DOUBLE).splat(self.code.lanes)
        pivot, total, squares = (x.value.to(DOUBLE) for x in (self.pivot, self.total, self.squares))
        if not partials.per_lane:  # the lanes move to one pivot, so that they can be summed
            common = pivot.lane(0).splat(pivot.lanes)
            shift, pivot = pivot - common, common
            moved = count.multiply_add(shift, total)
            total, squares = moved, shift.multiply_add(total + moved, squares)
            count, total, squares = map(partials.sum, (count, total, squares))
        offset = total * (count.constant(1) / count)
        run = _Welford(count, pivot + offset, (-total).multiply_add(offset, squares))
        for field, value in enumerate(self._read(partials).joined(run)):
            partials.write(field, value)

    @staticmethod
    def _read(partials: Partials) -> _Welford:
        return _Welford(*map(partials.read, range(Moments.field_count)))

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, reduction: Reduction) -> Float:
        count, mean, m2 = (code.variable(code.vector(0).to(DOUBLE)) for _ in _Welford._fields)

        def include(partials: Partials) -> None:
            earlier = _Welford(count.value, mean.value, m2.value)
            count.value, mean.value, m2.value = earlier.joined(Moments._read(partials))

        for_each_copy(include)
        return mean.value if reduction is Reduction.MEAN else m2.value.maximum(0) / count.value


ACCUMULATORS: dict[Monoid, type[Accumulator]] = {
    Monoid.SUM: Sum,
    Monoid.MAXIMUM: Maximum,
    Monoid.MOMENTS: Moments,
}
