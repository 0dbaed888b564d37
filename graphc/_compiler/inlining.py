"""Decides which elementwise nodes are never stored, but computed again wherever they are read.

This is what keeps BatchNorm and ReLU out of memory: both are cheap functions of one tensor that
the backward pass keeps anyway.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

from graphc._compiler.options import Optimizations
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Elementwise, Generator, Reduce
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Phase, Program

# With one reader, inlining adds no work. These limits bound the size of a kernel, and how many
# tensors stay live until it runs.
_MAX_NODES = 24
_MAX_TENSORS = 3
# With several readers, each repeats the work and reads the operands.
_MAX_REPEATED_COST = 10
_MAX_REPEATED_TENSORS = 1
# That allows a norm and one vectorised transcendental function, as in GELU or SiLU. It is for a
# value that would be saved for the backward pass beside the tensors that it comes from, of which a
# residual block's sum has several.
_MAX_REMATERIALIZED_COST = 30


class _Expression(NamedTuple):
    nodes: frozenset[Node]
    tensors: frozenset[Node]  # the full-sized ones that it reads from memory


def choose_inlined(program: Program, options: Optimizations, max_tensors: int) -> frozenset[Node]:
    """A value that would be saved is inlined if it follows from `max_tensors` saved ones."""
    nodes, readers = program.phases(), program.readers()
    inlined: dict[Node, _Expression] = {}
    # What the backward pass reads, itself or through nodes that are inlined.
    saved = {
        node
        for node, phase in nodes.items()
        if phase is Phase.FORWARD and any(nodes[x] is Phase.BACKWARD for x in readers[node])
    }
    for node in nodes:
        if not isinstance(node.primitive, Elementwise):
            continue
        if not all(_can_inline_into(reader, node, options) for reader in readers[node]):
            continue
        expression = _expression(node, inlined)
        if options.fuse_stores and _is_better_stored(node, expression, readers):
            continue
        if _is_worth_inlining(node, expression, readers, saved, max_tensors):
            inlined[node] = expression
            if node in saved:
                saved |= expression.tensors
    return frozenset(inlined)


def _can_inline_into(reader: Node, node: Node, options: Optimizations) -> bool:
    if (
        not node.dtype
        == node.primitive.compute_dtype(node)
        == reader.primitive.compute_dtype(reader)
    ):
        return False  # a formula has one type
    match reader.primitive:
        case Elementwise():
            # A node that is broadcast would be computed again for each copy of an element.
            return options.fuse_elementwise and reader.shape == node.shape
        case Reduce():
            return options.fuse_elementwise
        case FusionRoot() as root:
            count = root.prologue_count(reader)
            return options.fuse_loads and node not in reader.inputs[count:]
    return False


def _expression(node: Node, inlined: dict[Node, _Expression]) -> _Expression:
    nodes = {node}
    tensors: set[Node] = set()
    for operand in node.inputs:
        if operand in inlined:
            nodes |= inlined[operand].nodes
            tensors |= inlined[operand].tensors
        elif operand.shape == node.shape and not isinstance(operand.primitive, Generator):
            tensors.add(operand)
    return _Expression(frozenset(nodes), frozenset(tensors))


def _is_better_stored(
    node: Node, expression: _Expression, readers: Mapping[Node, set[Node]]
) -> bool:
    """Whether the kernel that produces its operand can store this node instead of that operand.

    That takes no more memory, and the next convolution then reads its input with no prologue.
    """
    if not any(isinstance(reader.primitive, FusionRoot) for reader in readers[node]):
        return False
    produced = [x for x in expression.tensors if isinstance(x.primitive, FusionRoot)]
    intermediates = (expression.nodes - {node}).union(produced)
    return bool(produced) and all(readers[x] <= expression.nodes for x in intermediates)


def _is_worth_inlining(
    node: Node,
    expression: _Expression,
    readers: Mapping[Node, set[Node]],
    saved: Set[Node],
    max_tensors: int,
) -> bool:
    if len(expression.nodes) > _MAX_NODES or len(expression.tensors) > _MAX_TENSORS:
        return False
    if len(readers[node]) == 1:
        return True
    cost = sum(n.primitive.cost for n in expression.nodes if isinstance(n.primitive, Elementwise))
    if len(expression.tensors) <= _MAX_REPEATED_TENSORS and cost <= _MAX_REPEATED_COST:
        return True
    # The gradient of a leaky ReLU reads only a comparison, but that would be inlined in its turn.
    is_saved = node in saved or any(
        isinstance(x.primitive, Elementwise) and x.primitive.compares and x in saved
        for x in readers[node]
    )
    is_cheap = cost <= _MAX_REMATERIALIZED_COST and len(expression.tensors) <= max_tensors
    return is_saved and is_cheap and expression.tensors <= saved
