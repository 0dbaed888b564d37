"""The maximum over boxes whose corners are known only at run time, and its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends import instructions
from backends.instructions import Instruction, Sink, Source
from backends.views import View
from graphc._compiler.graph import Node
from graphc._compiler.primitives.anchored import Anchored


@dataclass(frozen=True)
class PoolBoxes(Anchored):
    """Takes images and then the five bounds of the instruction of the same name."""

    source_count = 0
    has_sink = False

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        if index:
            return None
        return head.graph.add(UnpoolBoxes(), [head, *node.inputs], node.inputs[0].shape)

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        images, *bounds = views
        spread = tuple(view.broadcast(sink.shape) for view in bounds)
        return instructions.PoolBoxes(dtype, images, spread, sink.outputs[0].view)

    def __str__(self) -> str:
        return "pool_boxes"


@dataclass(frozen=True)
class UnpoolBoxes(Anchored):
    source_count = 0
    has_sink = False

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        pooled, images, *bounds = views
        spread = tuple(view.broadcast(pooled.shape) for view in bounds)
        return instructions.PoolBoxes(dtype, images, spread, pooled, sink.outputs[0].view)

    def __str__(self) -> str:
        return "unpool_boxes"
