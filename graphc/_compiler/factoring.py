"""Factors sums into two stages, so that all those after a convolution fit its epilogue.

A kernel reduces one set of axes. After an instance norm's sums for each sample, a PReLU's sum for
each channel would need a kernel of its own, and a large tensor stored for it to read. So it first
sums each sample too, and then those few results.
"""

from collections import defaultdict

from backends.instructions import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Elementwise, Reduce, reduce
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Program


def factor_sums(program: Program) -> Program:
    first_stages: dict[Node, tuple[int, ...]] = {}
    for root, sums in _sums_by_root(program).items():
        assert isinstance(root.primitive, FusionRoot)
        wanted = [
            axes
            for axes in root.primitive.reduction_axes(root)
            if any(own.reduces(axes, root.shape) for own in sums.values())
        ]
        if fewest := min(wanted, key=len, default=None):
            for node, own in sums.items():
                is_superset = own.reduces({*own.axes, *fewest}, root.shape)
                if is_superset and not own.reduces(fewest, root.shape):
                    first_stages[node] = fewest

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        if node not in first_stages:
            return None
        partial_sums = reduce(Reduction.SUM, inputs[0], first_stages[node])
        return partial_sums.graph.add(node.primitive, [partial_sums], node.shape)

    return program.rewrite(rule) if first_stages else program


def _sums_by_root(program: Program) -> dict[Node, dict[Node, Reduce]]:
    """The sums that could join each root's epilogue: all else that they need comes before it."""
    # An elementwise node maps to the last leaf of its expression, and any other to itself.
    latest: dict[Node, Node] = {}
    sums: dict[Node, dict[Node, Reduce]] = defaultdict(dict)
    for node in program.phases():
        latest[node] = node
        match node.primitive:
            case Elementwise():
                # A constant is numbered where it is first used, but is ready from the start.
                sources = (latest[x] for x in node.inputs)
                latest[node] = max(sources, key=lambda x: x.serial if x.inputs else -1)
            case Reduce(Reduction.SUM) as own:
                root = latest[node.inputs[0]]
                if isinstance(root.primitive, FusionRoot) and root.shape == node.inputs[0].shape:
                    sums[root][node] = own
    return sums
