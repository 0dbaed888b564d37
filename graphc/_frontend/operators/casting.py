"""Conversions between types."""

from collections.abc import Sequence

import numpy as np

from graphc._frontend.operators.creation import declared_type
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import PartialType
from graphc._ir.graph import Node
from graphc._ir.primitives.convert import convert


@operator("Cast", "cast")
class Cast(Operator):
    """The same numbers in another type.

    A tensor that is neither float32 nor float64 can be an input, an output or indices, or be cast.
    """

    dtype: np.dtype

    def infer_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        declared_type(self.dtype, outputs)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return convert(inputs[0], self.dtype.name)
