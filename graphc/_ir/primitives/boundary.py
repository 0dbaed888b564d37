"""Where a program meets the arrays that it is bound to."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from backends.views import View
from graphc._ir.graph import Access, Accesses, Graph, Node, Primitive
from graphc._ir.types import Shape, TensorType, capacities


class Role(Enum):
    ARGUMENT = "argument"
    AUXILIARY = "auxiliary state"
    OUTPUT = "output"
    HEAD = "head gradient"  # the gradient of an output, which the backward pass starts from
    GRADIENT = "gradient"
    PACK = "pack"
    SPARE = "spare memory"
    OTHER_CALLS = "other call"
    OPTIMIZER = "optimiser state"


class ArrayKey(NamedTuple):
    """Names a bound array, which is dense and row-major. Outputs and heads go by their number."""

    role: Role
    name: str

    def __str__(self) -> str:
        return f"{self.role.value} {self.name}"


# The array that holds the gradients which a plan places, and before them some saved values.
PLACED_GRADIENTS = ArrayKey(Role.SPARE, "for placed gradients")


@dataclass(frozen=True)
class Input(Primitive):
    array: ArrayKey

    def __str__(self) -> str:
        return f"input[{self.array}]"


@dataclass(frozen=True)
class Store(Primitive):
    """Writes a bound array. A node that reads this one reads that array."""

    array: ArrayKey

    def array_shape(self, node: Node) -> Shape:
        return node.shape

    def destination(self, node: Node, array: View) -> View:
        return array

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return [Access(axis)]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        return StoreTile(self.array, node.shape, axis, span.start)

    def __str__(self) -> str:
        return f"store[{self.array}]"


@dataclass(frozen=True)
class StoreTile(Store):
    """Writes a span of one axis of an array that has this shape."""

    shape: Shape
    axis: int
    start: int

    def array_shape(self, node: Node) -> Shape:
        return self.shape

    def destination(self, node: Node, array: View) -> View:
        return array.slice(self.axis, self.start, node.shape[self.axis])

    def at_capacity(self) -> Primitive:
        return replace(self, shape=capacities(self.shape))


def load(graph: Graph, array: ArrayKey, kind: TensorType) -> Node:
    return graph.add(Input(array), [], *kind)


def store(value: Node, array: ArrayKey) -> Node:
    return value.graph.add(Store(array), [value], value.shape)
