"""Rewrites that make the memory and the statistics of a dense block linear in its depth.

They run before differentiation, so the backward pass comes out linear too.
"""

from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.arrangement import Concat, concat
from graphc._ir.primitives.elementwise import Reduce, reduce
from graphc._ir.program import Program


def nest_concats(program: Program) -> Program:
    """Concat(a, b, c) becomes Concat(Concat(a, b), c) where Concat(a, b) exists, at either end.

    A tensor has one address, so concats can alias the same inputs only if they are nested.
    """
    known: dict[tuple[int, tuple[Node, ...]], Node] = {}

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        if not isinstance(node.primitive, Concat):
            return None
        axis, parts = node.primitive.axis, tuple(inputs)
        for length in range(len(parts), 1, -1):
            if prefix := known.get((axis, parts[:length])):
                inputs = [prefix, *parts[length:]]
                break
            if suffix := known.get((axis, parts[-length:])):
                inputs = [*parts[:-length], suffix]
                break
        known[axis, parts] = concat(inputs, axis)
        return known[axis, parts]

    return program.rewrite(rule)


def share_statistics(program: Program) -> Program:
    """A statistic of a concat becomes the concat of its parts' statistics, each computed once."""
    known: dict[tuple[Reduce, Node], Node] = {}

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        primitive = node.primitive
        if not isinstance(primitive, Reduce):
            return None

        def statistic_of(part: Node) -> Node:
            return known.get((primitive, part)) or reduce(primitive.reduction, part, primitive.axes)

        def distributes(part: Node) -> bool:
            return (
                isinstance(part.primitive, Concat)
                and part.primitive.axis not in primitive.axes
                and (primitive, part) not in known
            )

        for outer in ancestors(inputs, distributes):
            assert isinstance(outer.primitive, Concat)
            statistics = [statistic_of(part) for part in outer.inputs]
            known[primitive, outer] = concat(statistics, outer.primitive.axis)
        return statistic_of(inputs[0])

    return program.rewrite(rule)
