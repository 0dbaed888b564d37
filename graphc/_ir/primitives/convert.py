"""Conversions between element types."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.dtypes import COMPUTE_DTYPES, conversion_dtype, item_bytes
from backends.formula import Function
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Elementwise
from graphc._ir.types import FLOAT_DTYPES, HALF_DTYPES


@dataclass(frozen=True)
class Convert(Elementwise):
    """A copy in the node's type, as `backends.dtypes` defines it.

    Kernels convert only as they load and store. So a conversion to a compute type fuses with its
    readers, and one to any other type fuses with its producer.
    """

    function: Function = Function.COPY

    def compute_dtype(self, node: Node) -> str:
        return conversion_dtype(node.inputs[0].dtype, node.dtype)

    def exact_inputs(self, node: Node) -> Sequence[Node]:
        return () if node.dtype in FLOAT_DTYPES else node.inputs

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (x,) = node.inputs
        if x.dtype not in FLOAT_DTYPES or node.dtype not in FLOAT_DTYPES:
            return None
        return convert(head, gradient_dtype(x.dtype))

    def __str__(self) -> str:
        return "convert"


def gradient_dtype(dtype: str) -> str:
    """Gradients are added together, so each has a type that kernels compute in."""
    return dtype if dtype in COMPUTE_DTYPES else "float64"


def widened_dtype(dtype: str) -> str:
    """The type in which values of this type are computed with."""
    return "float32" if dtype in HALF_DTYPES else dtype


def widened(x: Node) -> Node:
    return convert(x, widened_dtype(x.dtype))


def before_widening(x: Node) -> Node:
    """The narrower floats that `x` was converted from, or else `x` itself."""
    if isinstance(x.primitive, Convert):
        source, own = x.inputs[0].dtype, x.dtype
        if source in FLOAT_DTYPES and own in FLOAT_DTYPES and item_bytes(source) < item_bytes(own):
            return x.inputs[0]
    return x


def convert(x: Node, dtype: str) -> Node:
    """A step through a wider float is left out, where that holds the values exactly."""
    is_widened = isinstance(x.primitive, Convert) and x.dtype == "float64"
    if is_widened and x.inputs[0].dtype == dtype and item_bytes(dtype) < 8:
        return x.inputs[0]
    source = x if x.dtype == dtype else before_widening(x)
    return source if source.dtype == dtype else x.graph.add(Convert(), [source], x.shape, dtype)
