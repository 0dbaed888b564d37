"""Running statistics: how a kernel keeps them, and how the threads' copies become a result.

A few rows at a time are tallied in registers, and then added to float64 fields in scratch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from backends.cpu.builder import Builder
from backends.cpu.values import DOUBLE, Pointer, Value
from backends.instructions import Statistic


@dataclass(frozen=True)
class Fields:
    """The float64 state behind one vector of cells: a state for each lane, or one for all."""

    code: Builder
    start: Pointer
    field_stride: Value
    mask: Value | None
    per_lane: bool

    def _at(self, field: int) -> Pointer:
        return self.start + self.field_stride * field

    def read(self, field: int) -> Value:
        if self.per_lane:
            return self._at(field).load(self.code.lanes, self.mask)
        return self._at(field)[0].splat(self.code.lanes)

    def write(self, field: int, vector: Value) -> None:
        """With one state for all lanes, they must agree."""
        if self.per_lane:
            self._at(field).store(vector.to(DOUBLE), self.mask)
        else:
            self._at(field)[0] = vector.lane(0).to(DOUBLE)

    def _pooled(self, vector: Value, neutral: float, pool: Callable[[Value], Value]) -> Value:
        vector = vector.to(DOUBLE)
        if self.per_lane:
            return vector
        return pool(self.mask.choose(vector, neutral) if self.mask else vector)

    def add(self, field: int, vector: Value) -> None:
        self.write(field, self.read(field) + self._pooled(vector, 0, Value.sum_of_lanes))

    def raise_to(self, field: int, vector: Value) -> None:
        highest = self._pooled(vector, -math.inf, Value.maximum_of_lanes)
        self.write(field, self.read(field).maximum(highest))


ForEachCopy = Callable[[Callable[[Fields], None]], None]


class Tally(ABC):
    """Made before a run of rows, given each of them, and then closed."""

    field_count: ClassVar[int] = 1
    initial: ClassVar[float] = 0.0

    def __init__(self, code: Builder, fields: Fields) -> None:
        self.code, self.fields = code, fields
        self.total = code.variable(code.vector(self.initial))

    @abstractmethod
    def take(self, vector: Value) -> None: ...

    @abstractmethod
    def close(self, rows: Value) -> None: ...

    @staticmethod
    @abstractmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, statistic: Statistic) -> Value: ...


class Sum(Tally):
    def take(self, vector: Value) -> None:
        self.total.value += vector

    def close(self, rows: Value) -> None:
        self.fields.add(0, self.total.value)

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, statistic: Statistic) -> Value:
        total = code.variable(code.vector(0).to(DOUBLE))

        def include(fields: Fields) -> None:
            total.value += fields.read(0)

        for_each_copy(include)
        return total.value


class Maximum(Tally):
    initial = -math.inf

    def take(self, vector: Value) -> None:
        self.total.value = self.total.value.maximum(vector)

    def close(self, rows: Value) -> None:
        self.fields.raise_to(0, self.total.value)

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, statistic: Statistic) -> Value:
        highest = code.variable(code.vector(-math.inf).to(DOUBLE))

        def include(fields: Fields) -> None:
            highest.value = highest.value.maximum(fields.read(0))

        for_each_copy(include)
        return highest.value


class Moments(Tally):
    """Sums distances from a pivot, the first value seen, so a large mean costs no precision."""

    field_count = 4
    _COUNT, _PIVOT, _SUM, _SQUARES = range(4)

    def __init__(self, code: Builder, fields: Fields) -> None:
        super().__init__(code, fields)
        self.squares = code.variable(code.vector(0))
        self.pivot = code.variable(fields.read(self._PIVOT).to(code.element))
        self.fresh = code.variable(fields.read(self._COUNT).equals(0))

    def take(self, vector: Value) -> None:
        first = vector if self.fields.per_lane else vector.lane(0).splat(vector.lanes)
        self.pivot.value = self.fresh.value.choose(first, self.pivot.value)
        self.fresh.value = self.fresh.value.constant(0)
        distance = vector - self.pivot.value
        self.total.value += distance
        self.squares.value += distance * distance

    def close(self, rows: Value) -> None:
        self.fields.add(self._COUNT, rows.to(DOUBLE).splat(self.code.lanes))
        self.fields.write(self._PIVOT, self.pivot.value)
        self.fields.add(self._SUM, self.total.value)
        self.fields.add(self._SQUARES, self.squares.value)

    @staticmethod
    def merge(code: Builder, for_each_copy: ForEachCopy, statistic: Statistic) -> Value:
        """The pairwise update of Chan, Golub and LeVeque."""
        count, mean, scatter = (code.variable(code.vector(0).to(DOUBLE)) for _ in range(3))

        def include(fields: Fields) -> None:
            own_count, pivot, total, squares = map(fields.read, range(Moments.field_count))
            shift = total / own_count.maximum(1)
            gap = pivot + shift - mean.value
            weight = own_count / (count.value + own_count).maximum(1)
            scatter.value += squares - total * shift + count.value * weight * gap * gap
            mean.value += gap * weight
            count.value += own_count

        for_each_copy(include)
        return mean.value if statistic is Statistic.MEAN else scatter.value.maximum(0) / count.value


TALLIES: dict[Statistic, type[Tally]] = {
    Statistic.SUM: Sum,
    Statistic.MAXIMUM: Maximum,
    Statistic.MEAN: Moments,
    Statistic.VARIANCE: Moments,
}
