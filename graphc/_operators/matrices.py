"""Products of matrices. Each is a convolution of one pixel."""

from collections.abc import Sequence

from backends.sizes import Shape, Size, capacity, product
from graphc._compiler.graph import Node
from graphc._compiler.primitives.arrangement import reshape, transpose
from graphc._compiler.primitives.windowed import Convolve
from graphc._operators.convolution import ONE_PIXEL, convolve
from graphc._operators.definition import Expansion, Operator, operator
from graphc._operators.slots import UNKNOWN, ShapeSlot, require


def _match(slot: ShapeSlot, left: Size, right: Size, what: str) -> None:
    if UNKNOWN not in (left, right):
        slot.agree(left, right, f"lhs has {left} {what}, and rhs has {right}")


@operator("dot")
class Dot(Operator):
    """Sums over the last axis of `lhs` and the first of `rhs`, or the other end if transposed."""

    inputs = ("lhs", "rhs")

    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: None = None

    @staticmethod
    def _split(shape: Shape, *, sums_first: bool) -> tuple[Shape, Size]:
        return (shape[1:], shape[0]) if sums_first else (shape[:-1], shape[-1])

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        left, right = inputs
        if left.value and right.value:
            right.fix(0)  # it takes the place of a weight
            rows, terms = self._split(left.value, sums_first=self.transpose_a)
            columns, other_terms = self._split(right.value, sums_first=not self.transpose_b)
            _match(left, terms, other_terms, "cells to sum over")
            outputs[0].unify((*rows, *columns) or (1,), "the output")

    def _as_matrix(self, x: Node, *, sums_first: bool) -> Node:
        kept, terms = self._split(x.shape, sums_first=sums_first)
        return reshape(x, (terms, product(kept)) if sums_first else (product(kept), terms))

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        left = self._as_matrix(inputs[0], sums_first=self.transpose_a)
        left = transpose(left, (1, 0)) if self.transpose_a else left
        # The right one is used as it lies, so that its gradient needs no transposed copy.
        right = self._as_matrix(inputs[1], sums_first=not self.transpose_b)
        primitive = Convolve(ONE_PIXEL, groups=1, transposed=not self.transpose_b)
        shape = left.shape[0], right.shape[0 if self.transpose_b else 1]
        return reshape(convolve(primitive, shape, left, right), context.output_shape)


@operator("batch_dot")
class BatchDot(Operator):
    """The product of each pair of matrices, which lie along the last two axes."""

    inputs = ("lhs", "rhs")

    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: None = None

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        left, right = inputs
        if left.value and right.value:
            is_batched = len(left.value) == len(right.value) > 2
            require(is_batched, "lhs and rhs must have one rank, of at least 3")
            right.fix(0)  # each matrix is a group of the convolution
            for own, other in zip(left.value[:-2], right.value[:-2], strict=True):
                _match(left, own, other, "matrices along an axis")
            rows, terms = left.value[-2:][:: -1 if self.transpose_a else 1]
            other_terms, columns = right.value[-2:][:: -1 if self.transpose_b else 1]
            _match(left, terms, other_terms, "cells to sum over")
            if terms and other_terms:  # as in MXNet, whose partial shapes users' code expects
                outputs[0].unify((*left.value[:-2], rows, columns), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        *batch, rows, columns = context.output_shape
        count = capacity(product(batch))
        left, right = (reshape(x, (count, *x.shape[-2:])) for x in inputs)
        left = transpose(left, (2, 0, 1) if self.transpose_a else (1, 0, 2))
        terms = left.shape[2]
        result = convolve(
            Convolve(ONE_PIXEL, groups=count, transposed=not self.transpose_b),
            (rows, count * columns),
            reshape(left, (rows, count * terms)),
            reshape(right, (count * right.shape[1], right.shape[2])),
        )
        by_matrix = transpose(reshape(result, (rows, count, columns)), (1, 0, 2))
        return reshape(by_matrix, context.output_shape)
