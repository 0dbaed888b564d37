"""Linear layers."""

from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.elementwise import add
from graphc._ir.primitives.matmul import matmul


def dense(rows: Node, weight: Node, bias: Node | None = None) -> Node:
    """rows @ weight.T + bias."""
    result = matmul(rows, weight, transposes_right=True)
    return add(result, reshape(bias, (1, *bias.shape))) if bias else result
