"""Converts between coordinates and row-major positions. As in MXNet, no range is checked."""

from collections.abc import Sequence
from math import prod

from graphc._composites.integers import checked
from graphc._composites.math import truncated
from graphc._frontend.operators.definition import Expansion, Integers, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat, narrow, reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import absolute, add, divide, multiply, subtract


def _check(shape: tuple[int, ...]) -> None:
    """The first size is never used, so it may be -1."""
    require(shape and min(shape[1:], default=1) > 0, f"shape={shape} needs sizes of at least 1")
    require(prod(shape[1:]) < 2**53, f"shape={shape} has too many elements to count exactly")


def _whole(x: Node) -> Node:
    """In float64, since float32 would round the products and quotients."""
    return truncated(convert(x, "float64"))


@operator("_ravel_multi_index", "ravel_multi_index")
class RavelMultiIndex(Operator):
    """The position in `shape` of each point. The data has a row for each axis of `shape`."""

    integers = Integers.WIDENED

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        _check(self.shape)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        points = outputs[0].unify((UNKNOWN,), "the output") or ()
        data = inputs[0].unify((len(self.shape), *points), "the data") or ()
        outputs[0].unify(data[1:], "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data = _whole(inputs[0])
        position = self._position(data)
        if context.stored_dtype == "int64":
            position = checked(position, self._position(absolute(data)))
        return reshape(convert(position, context.output_dtype), context.output_shape)

    def _position(self, data: Node) -> Node:
        position, *rows = (narrow(data, 0, axis, 1) for axis in range(len(self.shape)))
        for row, size in zip(rows, self.shape[1:], strict=True):
            position = add(multiply(position, size), row)
        return position


@operator("_unravel_index", "unravel_index")
class UnravelIndex(Operator):
    """The coordinates in `shape` of each position, along a new first axis."""

    integers = Integers.WIDENED

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        _check(self.shape)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if points := inputs[0].value:
            outputs[0].unify((len(self.shape), *points), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        rest = _whole(reshape(inputs[0], (1, *inputs[0].shape)))
        coordinates = []
        for size in reversed(self.shape[1:]):
            quotient = truncated(divide(rest, size))
            coordinates.append(subtract(rest, multiply(quotient, size)))
            rest = quotient
        return concat([convert(x, context.output_dtype) for x in (rest, *coordinates[::-1])], 0)
