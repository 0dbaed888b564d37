"""Conversions between element types."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.dtypes import COMPUTE_DTYPES, conversion_dtype
from backends.formula import Function
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Elementwise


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
        return () if np.dtype(node.dtype).kind == "f" else node.inputs

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (x,) = node.inputs
        if not np.dtype(x.dtype).kind == np.dtype(node.dtype).kind == "f":
            return None
        return convert(head, gradient_dtype(x.dtype))

    def __str__(self) -> str:
        return "convert"


def gradient_dtype(dtype: str) -> str:
    """Gradients are added together, so each has a type that kernels compute in."""
    return dtype if dtype in COMPUTE_DTYPES else "float64"


def widened_dtype(dtype: str) -> str:
    """The type in which values of this type are computed with."""
    return "float32" if dtype == "float16" else dtype


def widened(x: Node) -> Node:
    return convert(x, widened_dtype(x.dtype))


def before_widening(x: Node) -> Node:
    """The narrower floats that `x` was converted from, or else `x` itself."""
    if isinstance(x.primitive, Convert):
        source, own = np.dtype(x.inputs[0].dtype), np.dtype(x.dtype)
        if source.kind == own.kind == "f" and source.itemsize < own.itemsize:
            return x.inputs[0]
    return x


def convert(x: Node, dtype: str) -> Node:
    """A step through a wider float is left out, where that holds the values exactly."""
    is_widened = isinstance(x.primitive, Convert) and x.dtype == "float64"
    if is_widened and x.inputs[0].dtype == dtype and np.dtype(dtype).itemsize < 8:
        return x.inputs[0]
    source = x if x.dtype == dtype else before_widening(x)
    return source if source.dtype == dtype else x.graph.add(Convert(), [source], x.shape, dtype)
