"""Replacing the elements along one axis by weighted sums of a few of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends import instructions
from backends.instructions import Epilogue, Instruction, Prologue
from backends.sizes import resized
from backends.sparse import SparseMatrix
from backends.views import View
from graphc._ir.graph import Access, Accesses, Node, Primitive
from graphc._ir.primitives.roots import FusionRoot


@dataclass(frozen=True)
class Resample(FusionRoot):
    """The matrix has a row for each new element, and a column for each old one."""

    axis: int
    matrix: SparseMatrix

    @property
    def keeps_layout(self) -> bool:
        return True

    @property
    def converts_views(self) -> bool:
        return True

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return resample(head, self.axis, self.matrix.transposed())

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return [Access(axis, self.matrix.columns_of if axis == self.axis else None)]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        return Resample(axis, self.matrix.block(span)) if axis == self.axis else self

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        (data,), result = views, epilogue.outputs[0].view
        return instructions.Resample(dtype, data, self.axis, self.matrix, result)

    def __str__(self) -> str:
        return f"resample[axis {self.axis}, taps {self.matrix.longest_row}]"


def resample(x: Node, axis: int, matrix: SparseMatrix) -> Node:
    if matrix.is_identity:
        return x
    return x.graph.add(Resample(axis, matrix), [x], resized(x.shape, axis, matrix.shape[0]))
