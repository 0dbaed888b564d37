"""Reading the rows of a table by their indices, and adding into them."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends import instructions
from backends.instructions import Epilogue, IndexMode, Instruction, Prologue
from backends.views import View
from graphc._ir.graph import Access, Accesses, Node
from graphc._ir.primitives.roots import FusionRoot


@dataclass(frozen=True)
class Gather(FusionRoot):
    """From a table of (rows, width) and integer indices of (count,), gives (count, width).

    All three may have a batch axis in front. That of the indices may have the size 1.
    """

    mode: IndexMode

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        table, indices = node.inputs
        return (
            None if index else head.graph.add(ScatterAdd(self.mode), [head, indices], table.shape)
        )

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        if axis == len(node.shape) - 2:
            return [None, Access(axis)]
        return _along_batch(node, axis)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        table, indices, result = _batched(*views, epilogue.outputs[0].view)
        return instructions.Gather(dtype, table, indices, self.mode, result)

    def __str__(self) -> str:
        return f"gather[{self.mode.value}]"


@dataclass(frozen=True)
class ScatterAdd(FusionRoot):
    """The transpose of Gather: adds each row of its first input to a row of a table of zeros."""

    mode: IndexMode

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return None if index else gather(head, node.inputs[1], self.mode)

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return _along_batch(node, axis)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        updates, indices, result = _batched(*views, epilogue.outputs[0].view)
        return instructions.ScatterAdd(dtype, updates, indices, self.mode, result)

    def __str__(self) -> str:
        return f"scatter_add[{self.mode.value}]"


def gather(table: Node, indices: Node, mode: IndexMode) -> Node:
    shape = (*table.shape[:-2], indices.shape[-1], table.shape[-1])
    return table.graph.add(Gather(mode), [table, indices], shape)


def _along_batch(node: Node, axis: int) -> Accesses | None:
    is_batch = axis == 0 and len(node.shape) == 3
    return [Access.elementwise(x, 0) for x in node.inputs] if is_batch else None


def _batched(*views: View) -> tuple[View, View, View]:
    """An input, the indices and the result, each with the batch axis that instructions have."""
    if len(views[0].shape) == 2:
        views = tuple(view.with_axes(None, *range(len(view.shape))) for view in views)
    rows, indices, result = views
    return rows, indices.broadcast((result.shape[0], indices.shape[1])), result
