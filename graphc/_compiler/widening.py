"""Lets kernels read 16-bit floats where they lie, in place of a float32 copy in the arena.

Inlining does that for data, but not for a bias, which is broadcast, or for a weight, which must be
in memory. Only a weight that is read from its bound array can be kept packed.
"""

from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import ViewPrimitive
from graphc._ir.primitives.convert import Convert, before_widening, widened
from graphc._ir.primitives.elementwise import Elementwise
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Program
from graphc._ir.types import HALF_DTYPES


def widen_on_load(program: Program) -> Program:
    """It is the last rewrite, since the others take a node's inputs to have one type."""
    has_halves = any(node.dtype in HALF_DTYPES for node in program.phases())
    return program.rewrite(_read_directly) if has_halves else program


def _read_directly(node: Node, inputs: list[Node]) -> Node | None:
    stored = [before_widening(x) if x.dtype == "float32" else x for x in inputs]
    if stored == inputs:
        return None
    graph = inputs[0].graph
    match node.primitive:
        case ViewPrimitive():
            return widened(graph.add(node.primitive, stored, node.shape))
        case Elementwise() if not isinstance(node.primitive, Convert):
            return graph.add(node.primitive, stored, node.shape, node.dtype)
        case FusionRoot() as root if root.packs_weight(node):
            return graph.add(root, [inputs[0], stored[1]], node.shape, node.dtype)
    return None
