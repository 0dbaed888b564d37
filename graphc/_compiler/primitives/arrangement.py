"""Primitives that rearrange cells and compute nothing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from backends.sizes import Shape, Size
from backends.views import View
from graphc._compiler.graph import Node, Primitive


@dataclass(frozen=True)
class Viewing(Primitive, ABC):
    """Another look at the memory of its one input."""

    @abstractmethod
    def view(self, source: View, shape: Shape) -> View | None:
        """None if strides cannot express it. They always can for a dense row-major source."""

    def regroups(self, node: Node) -> bool:
        """Whether it merges or splits axes, so that its source may not have gaps."""
        return False


@dataclass(frozen=True)
class Reshape(Viewing):
    def view(self, source: View, shape: Shape) -> View | None:
        return source.reshape(shape)

    def regroups(self, node: Node) -> bool:
        before, after = ([size for size in x.shape if size != 1] for x in (node.inputs[0], node))
        return before != after

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return reshape(head, node.inputs[0].shape)

    def __str__(self) -> str:
        return "reshape"


@dataclass(frozen=True)
class Slice(Viewing):
    axis: int
    start: Size

    def view(self, source: View, shape: Shape) -> View | None:
        return source.slice(self.axis, self.start, shape[self.axis])

    def __str__(self) -> str:
        return f"slice[axis {self.axis} from {self.start}]"


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    starts: tuple[Size, ...]

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return head.graph.add(
            Slice(self.axis, self.starts[index]), [head], node.inputs[index].shape
        )

    def __str__(self) -> str:
        return f"concat[axis {self.axis}]"


def reshape(x: Node, shape: Shape) -> Node:
    if isinstance(x.primitive, Reshape):
        (x,) = x.inputs
    return x if x.shape == shape else x.graph.add(Reshape(), [x], shape)


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    if len(parts) == 1:
        return first
    edges: list[Size] = [0]
    for part in parts:
        edges.append(edges[-1] + part.shape[axis])
    shape = (*first.shape[:axis], edges.pop(), *first.shape[axis + 1 :])
    return first.graph.add(Concat(axis, tuple(edges)), parts, shape)
