"""Finds the values that are compared with their own maximum, and so must keep their bits.

A product may sum in another order in a tile of another shape, so a recomputed value can differ from
the first in its last bit. Elsewhere that is a rounding error. Here no element would equal the
maximum any more, and its gradient would be lost.
"""

from collections.abc import Container, Iterable

from backends.formula import Function
from graphc._ir.attributes import Pooling, Reduction
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.elementwise import Elementwise, Reduce
from graphc._ir.primitives.matmul import MatMul
from graphc._ir.primitives.windowed import Convolve, Pool, WeightGradient


def find_ties(nodes: Iterable[Node], stored: Container[Node]) -> dict[Node, set[Node]]:
    """For each such comparison, the nodes that lead from that value to it and to the maximum."""
    maxima: dict[Node, frozenset[Node]] = {}
    ties: dict[Node, set[Node]] = {}
    for node in nodes:
        own = [maxima[x] for x in node.inputs if x in maxima and _keeps_ties(node)]
        if _is_maximum(node):
            own.append(frozenset([node]))
        if own:
            maxima[node] = frozenset().union(*own)
            if isinstance(node.primitive, Elementwise) and node.primitive.compares:
                for maximum in maxima[node]:
                    ties.setdefault(node, set()).update(_between(node, maximum, stored))
    return {node: between for node, between in ties.items() if between}


def _is_maximum(node: Node) -> bool:
    match node.primitive:
        case Reduce(Reduction.MAXIMUM) | Pool(_, Pooling.MAXIMUM):
            return True
    return False


def _keeps_ties(node: Node) -> bool:
    """Whether elements may pass through it. Past an exponential, they meet only thresholds."""
    match node.primitive:
        case Elementwise():
            return node.primitive.function is not Function.EXP
        case Reduce():
            return _is_maximum(node)
    return not isinstance(node.primitive, Convolve | WeightGradient | MatMul)


def _between(comparison: Node, maximum: Node, stored: Container[Node]) -> set[Node]:
    def sources(node: Node, ends: Container[Node] = ()) -> set[Node]:
        inner = ancestors(
            node.inputs, lambda x: _keeps_ties(x) and x is not maximum and x not in ends
        )
        return {x for each in (node, *inner) for x in each.inputs}

    shared = {x for x in sources(comparison) & sources(maximum) if x in stored}
    return sources(comparison, shared) | sources(maximum, shared) if shared else set()
