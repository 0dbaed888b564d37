"""Operators with no input."""

from collections.abc import Sequence

import numpy as np

from graphc._compiler.graph import Node
from graphc._compiler.primitives.cellwise import broadcast, constant
from graphc._operators.definition import Expansion, Operator, operator
from graphc._operators.slots import ShapeSlot, TypeSlot, require, same_type


@operator("_full", "_zeros", "_ones")
class Full(Operator):
    """`value` in every cell. Sizes of 0, a shape of () and a dtype of None follow from its use."""

    inputs = ()

    shape: tuple[int, ...] = ()
    dtype: np.dtype | None = None
    value: float = 0.0
    usual_shape: tuple[int, ...] = ()  # for where its use does not settle the shape

    def __post_init__(self) -> None:
        require(min(self.shape, default=0) >= 0, f"shape={self.shape} has a negative size")

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        outputs[0].unify(self.shape or None, "the output")

    def guess_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        if not outputs[0].complete:
            outputs[0].unify(self.usual_shape or None, "the output")

    def infer_types(self, inputs: Sequence[TypeSlot], outputs: Sequence[TypeSlot]) -> None:
        same_type([TypeSlot(None if self.dtype is None else self.dtype.name), *outputs])

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return broadcast(
            constant(self.value, context.graph, context.output_dtype), context.output_shape
        )
