"""Products of matrices."""

from collections.abc import Sequence

from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.matmul import matmul
from graphc._ir.types import Shape, Size, product


def _match(operand: PartialShape, left: Size, right: Size, what: str) -> None:
    if UNKNOWN not in (left, right):
        operand.agree(left, right, f"lhs has {left} {what}, and rhs has {right}")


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

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        left, right = inputs
        if left.value and right.value:
            right.fix(0)  # it takes the place of a weight
            rows, terms = self._split(left.value, sums_first=self.transpose_a)
            columns, other_terms = self._split(right.value, sums_first=not self.transpose_b)
            _match(left, terms, other_terms, "elements to sum over")
            outputs[0].unify((*rows, *columns) or (1,), "the output")

    def _as_matrix(self, x: Node, *, sums_first: bool) -> Node:
        kept, terms = self._split(x.shape, sums_first=sums_first)
        return reshape(x, (terms, product(kept)) if sums_first else (product(kept), terms))

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        left = self._as_matrix(inputs[0], sums_first=self.transpose_a)
        right = self._as_matrix(inputs[1], sums_first=not self.transpose_b)
        result = matmul(left, right, self.transpose_a, self.transpose_b)
        return reshape(result, context.output_shape)


@operator("batch_dot")
class BatchDot(Operator):
    """The product of each pair of matrices, which lie along the last two axes."""

    inputs = ("lhs", "rhs")

    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: None = None

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        left, right = inputs
        if left.value and right.value:
            is_batched = len(left.value) == len(right.value) > 2
            require(is_batched, "lhs and rhs must have one rank, of at least 3")
            for own, other in zip(left.value[:-2], right.value[:-2], strict=True):
                _match(left, own, other, "matrices along an axis")
            rows, terms = left.value[-2:][:: -1 if self.transpose_a else 1]
            other_terms, columns = right.value[-2:][:: -1 if self.transpose_b else 1]
            _match(left, terms, other_terms, "elements to sum over")
            if terms and other_terms:  # as in MXNet, whose partial shapes users' code expects
                outputs[0].unify((*left.value[:-2], rows, columns), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        left, right = inputs
        return matmul(left, right, self.transpose_a, self.transpose_b)
