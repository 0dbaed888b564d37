"""Where a program meets the arrays that an executor holds."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from graphc._compiler.graph import Node, Primitive


class Role(Enum):
    ARGUMENT = "argument"
    AUXILIARY = "auxiliary state"
    OUTPUT = "output"
    HEAD = "head gradient"
    GRADIENT = "gradient"
    PACK = "pack"
    SPARE = "spare memory"
    OPTIMIZER = "optimiser state"


class Array(NamedTuple):
    """A bound array: dense, and in MXNet's layout. Outputs and heads are named by their number."""

    role: Role
    name: str

    def __str__(self) -> str:
        return f"{self.role.value} {self.name}"


@dataclass(frozen=True)
class Input(Primitive):
    array: Array

    def __str__(self) -> str:
        return f"input[{self.array}]"


@dataclass(frozen=True)
class Deliver(Primitive):
    """Writes a bound array. A node that reads this one reads that array."""

    array: Array

    def __str__(self) -> str:
        return f"deliver[{self.array}]"


def deliver(value: Node, array: Array) -> Node:
    return value.graph.add(Deliver(array), [value], value.shape)
