"""The table of converters, and what they have in common.

A converter takes a `Site` and then the operator's arguments, by position in its schema's order,
with nodes for tensors. It gives a node for each result that it can make, from the first, and raises
UnsupportedError for arguments that it cannot take. A result may have any shape that has the right
elements, or that broadcasts to them.

A tensor with no axes is a node of shape (1,). Floats of 16 bits are computed in float32, and so are
booleans, as 0 and 1. Integers can be moved and converted, but there is no arithmetic on them.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import torch

from graphc._ir.graph import Graph, Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.convert import convert, widened_dtype
from graphc._ir.primitives.elementwise import broadcast, constant
from graphc._ir.types import COMPUTE_DTYPES, STORAGE_DTYPES, capacities
from graphc.torch._trace import Metadata, Operation, UnsupportedError, Value, replaced

Converter = Callable[..., Node | Sequence[Node]]
C = TypeVar("C", bound=Converter)

PRODUCTS: set[str] = set()  # the operators whose operands mixed precision rounds
_CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, is_product: bool = False) -> Callable[[C], C]:
    """A name with no overload, such as "relu", means the default one."""

    def register(converter: C) -> C:
        overloads = [name if "." in name else f"{name}.default" for name in names]
        _CONVERTERS.update(dict.fromkeys(overloads, converter))
        PRODUCTS.update(overloads if is_product else ())
        return converter

    return register


def stored_dtype(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in STORAGE_DTYPES:
        raise UnsupportedError(f"it has the type {name}")
    return name


def compute_dtype(dtype: torch.dtype) -> str:
    return "float32" if dtype is torch.bool else widened_dtype(stored_dtype(dtype))


def node_shape(metadata: Metadata) -> tuple[int, ...]:
    return metadata.shape or (1,)


def sizes(x: Node) -> tuple[int, ...]:
    return capacities(x.shape)


def with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


@dataclass(frozen=True)
class Site:
    """The operation that is being converted."""

    operation: Operation
    graph: Graph
    used: Container[Value]  # the results that anything reads
    rounds_casts: bool  # to 16 bits
    streams: Iterator[int]  # of random numbers

    @property
    def result(self) -> Metadata:
        return self.operation.results[0].metadata

    @property
    def shape(self) -> tuple[int, ...]:
        return node_shape(self.result)

    @property
    def dtype(self) -> str:
        """What its result is computed in."""
        dtype = compute_dtype(self.result.dtype)
        require(dtype in COMPUTE_DTYPES, "it computes with integers")
        return dtype

    def terms(self, *terms: Any, dtype: str | None = None) -> list[Any]:
        """Nodes in its result's rank and type, for elementwise work. Numbers stay as they are."""
        own = dtype or self.dtype
        return [
            with_rank(convert(x, own), len(self.shape)) if isinstance(x, Node) else x for x in terms
        ]

    def filled(self, number: float, shape: Sequence[int] | None = None) -> Node:
        return broadcast(constant(number, self.graph, self.dtype), tuple(shape or self.shape))


def convert_operation(site: Site, nodes: Mapping[Value, Node]) -> Iterator[tuple[Value, Node]]:
    """The node of each result that is used."""
    operation = site.operation
    converter = _CONVERTERS.get(operation.name) or _CONVERTERS.get(f"{operation.name}.default")
    if converter is None:
        raise UnsupportedError("graphc lacks it")
    made = converter(site, *replaced(_in_schema_order(operation), Value, nodes.__getitem__))
    results = [made] if isinstance(made, Node) else made
    for number, value in enumerate(operation.results):
        if value in site.used:
            require(number < len(results), f"graphc lacks its result number {number}")
            yield value, _shaped(results[number], value.metadata)


def _in_schema_order(operation: Operation) -> list[Any]:
    schema = getattr(operation.function, "_schema", None)
    rest = schema.arguments[len(operation.arguments) :] if schema else ()
    return [*operation.arguments, *(operation.keywords.get(x.name, x.default_value) for x in rest)]


def _shaped(node: Node, metadata: Metadata) -> Node:
    shape = node_shape(metadata)
    if metadata.dtype is not torch.bool:
        node = convert(node, compute_dtype(metadata.dtype))
    if prod(sizes(node)) == prod(shape):
        return reshape(node, shape)
    require(node.dtype in COMPUTE_DTYPES, "it repeats integers")
    return broadcast(with_rank(node, len(shape)), shape)
