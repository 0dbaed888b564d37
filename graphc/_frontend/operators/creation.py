"""Operators with no input."""

import math
from collections.abc import Sequence

import numpy as np

from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import PartialShape, PartialType, require, same_type
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import (
    Iota,
    add,
    broadcast,
    constant,
    divide,
    floor,
    generate,
    multiply,
)


def declared_type(dtype: np.dtype | None, operands: Sequence[PartialType]) -> None:
    same_type([PartialType(None if dtype is None else dtype.name), *operands])


@operator("_full", "_zeros", "_ones")
class Full(Operator):
    """`value` everywhere. Sizes of 0, a shape of () and a dtype of None follow from its use."""

    inputs = ()

    shape: tuple[int, ...] = ()
    dtype: np.dtype | None = None
    value: float = 0.0
    usual_shape: tuple[int, ...] = ()  # for where its use does not determine the shape

    def __post_init__(self) -> None:
        require(min(self.shape, default=0) >= 0, f"shape={self.shape} has a negative size")

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        outputs[0].unify(self.shape or None, "the output")

    def guess_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if not outputs[0].complete:
            outputs[0].unify(self.usual_shape or None, "the output")

    def infer_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        declared_type(self.dtype, outputs)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return broadcast(
            constant(self.value, context.graph, context.output_dtype), context.output_shape
        )


@operator("_arange")
class Arange(Operator):
    """Numbers from `start` up to `stop`, `step` apart, each `repeat` times.

    With `infer_range` and no `stop`, their count follows from its use.
    """

    inputs = ()

    start: float
    stop: float | None = None
    step: float = 1.0
    repeat: int = 1
    infer_range: bool = False
    dtype: np.dtype | None = None

    def __post_init__(self) -> None:
        require(self.repeat > 0, f"repeat must be at least 1, not {self.repeat}")
        first, last = self._bounds
        is_finite = self.step != 0 and math.isfinite((last - first) / self.step)
        require(is_finite, "start, stop and step must be finite, and step cannot be 0")
        require(self._is_open or (last - first) / self.step > 0, "its range is empty")

    @property
    def _is_open(self) -> bool:
        return self.infer_range and self.stop is None

    @property
    def _bounds(self) -> tuple[float, float]:
        if self._is_open:
            return self.start, self.start  # a count of 0 is an unknown size
        return (0.0, self.start) if self.stop is None else (self.start, self.stop)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        first, last = self._bounds
        outputs[0].unify((math.ceil((last - first) / self.step) * self.repeat,), "the output")

    def infer_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        declared_type(self.dtype, outputs)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        first = constant(self._bounds[0], context.graph, context.output_dtype)
        counts = generate(Iota(0), context.output_shape, like=first)
        return add(multiply(floor(divide(counts, self.repeat)), self.step), first)
