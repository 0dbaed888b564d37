"""The accumulators that an epilogue's reductions need."""

from enum import Enum
from typing import NamedTuple

from backends.instructions import Epilogue, Reduction


class Monoid(Enum):
    """The state that terms are added to, and that partial results merge by."""

    SUM = "sum"
    MAXIMUM = "maximum"
    MOMENTS = "moments"  # a count, a mean and a sum of squared distances from it


_MONOIDS = {
    Reduction.SUM: Monoid.SUM,
    Reduction.MAXIMUM: Monoid.MAXIMUM,
    Reduction.MEAN: Monoid.MOMENTS,
    Reduction.VARIANCE: Monoid.MOMENTS,
}


class Accumulation(NamedTuple):
    slot: int  # of the formula, whose values are the terms
    monoid: Monoid


def monoid_of(reduction: Reduction) -> Monoid:
    return _MONOIDS[reduction]


def accumulations(epilogue: Epilogue) -> dict[int, Accumulation]:
    """By the number of the output. The mean and the variance of one value get equal ones."""
    pairs = enumerate(zip(epilogue.formula.results, epilogue.outputs, strict=True))
    return {
        number: Accumulation(slot, monoid_of(output.reduction))
        for number, (slot, output) in pairs
        if output.reduction
    }
