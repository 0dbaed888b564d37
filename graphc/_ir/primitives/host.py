"""Work that NumPy does between kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from backends import instructions
from backends.instructions import Epilogue, Instruction, Prologue
from backends.sizes import Shape
from backends.views import View
from graphc._ir.graph import Node
from graphc._ir.primitives.boundary import ArrayKey, Input
from graphc._ir.primitives.roots import FusionRoot


@dataclass(frozen=True)
class HostCall(FusionRoot):
    """It passes on no gradient."""

    function: Callable[..., Any]
    is_pure: bool = True
    updated_count: int = 0  # of its last operands, which must be bound arrays

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return None

    @property
    def is_recomputable(self) -> bool:
        return self.is_pure

    @property
    def has_effects(self) -> bool:
        return not self.is_pure

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        result = epilogue.outputs[0].view
        return instructions.HostCall(dtype, self.function, tuple(views), result, self.updated_count)

    def updated_arrays(self, node: Node) -> list[ArrayKey]:
        updated = node.inputs[len(node.inputs) - self.updated_count :]
        return [x.primitive.array for x in updated if isinstance(x.primitive, Input)]

    def __str__(self) -> str:
        return f"host_call[{self.function.__name__}]"


def call_on_host(
    function: Callable[..., Any], operands: Sequence[Node], shape: Shape, dtype: str | None = None
) -> Node:
    return operands[0].graph.add(HostCall(function), operands, shape, dtype)
