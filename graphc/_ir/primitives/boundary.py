"""Where a program meets the arrays that it is bound to."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from graphc._ir.graph import Graph, Node, Primitive
from graphc._ir.types import TensorType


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


@dataclass(frozen=True)
class Input(Primitive):
    array: ArrayKey

    def __str__(self) -> str:
        return f"input[{self.array}]"


@dataclass(frozen=True)
class Store(Primitive):
    """Writes a bound array. A node that reads this one reads that array."""

    array: ArrayKey

    def __str__(self) -> str:
        return f"store[{self.array}]"


def load(graph: Graph, array: ArrayKey, kind: TensorType) -> Node:
    return graph.add(Input(array), [], *kind)


def store(value: Node, array: ArrayKey) -> Node:
    return value.graph.add(Store(array), [value], value.shape)
