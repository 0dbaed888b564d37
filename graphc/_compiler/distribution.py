"""Distributes a convolution over a concat that holds a skip connection.

    convolve(concat(a, b), w) = convolve(a, w[:, :n]) + convolve(b, w[:, n:])

A concat stores its parts as they are, and keeps them all alive together. Without it, a skip is read
through its norm and activation from the tensor that the backward pass keeps anyway, and each part
and its gradient has a lifetime of its own. The price is one more pass over the result.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby

from backends.sizes import Size, element_count
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Concat, Slice, concat, narrow
from graphc._ir.primitives.elementwise import add
from graphc._ir.primitives.windowed import Convolve, Windowed
from graphc._ir.program import Program

_MAX_RESULT_RATIO = 8  # a skip that is so much smaller than the result is not worth the pass


def split_concats(program: Program) -> Program:
    readers = program.readers()
    windowed = [x for x in readers if isinstance(x.primitive, Windowed)]

    concats = {
        node
        for node in readers
        if isinstance(node.primitive, Concat)
        and node.primitive.axis == 1
        # Any other kind of reader would need the concat to be stored anyway.
        and all(_distributes(x, node) for x in readers[node])
    }

    def is_skip(part: Node, joined: Node) -> bool:
        """Whether it has another use, and waits while the network works at a lower resolution.

        Parts that are made close together lose little by sharing a region, as in a dense block.
        """
        source = part.inputs[0] if isinstance(part.primitive, Slice) else part
        if len(readers[source]) == 1 or isinstance(source.primitive, Concat):
            return False
        if element_count(part.shape) * _MAX_RESULT_RATIO < max(
            element_count(x.shape) for x in readers[joined]
        ):
            return False
        meanwhile = (x for x in windowed if source.serial < x.serial < joined.serial)
        return any(element_count(x.shape[2:]) < element_count(part.shape[2:]) for x in meanwhile)

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        if not isinstance(node.primitive, Convolve) or node.inputs[0] not in concats:
            return None
        joined, (data, weight) = node.inputs[0], inputs
        parts: list[Node] = []
        pairs = zip(joined.inputs, data.inputs, strict=True)
        for are_skips, run in groupby(pairs, lambda pair: is_skip(pair[0], joined)):
            copies = [copy for _, copy in run]
            parts += copies if are_skips else [concat(copies, 1)]
        if len(parts) == 1:
            return None
        operands = with_weight_slices(node.primitive, parts, weight)
        return reduce(add, (data.graph.add(node.primitive, x, node.shape) for x in operands))

    return program.rewrite(rule) if concats else program


def _distributes(reader: Node, joined: Node) -> bool:
    primitive = reader.primitive
    return (
        isinstance(primitive, Convolve) and primitive.groups == 1 and reader.inputs[1] is not joined
    )


def with_weight_slices(
    primitive: Convolve, parts: Sequence[Node], weight: Node
) -> Iterator[list[Node]]:
    """The operands of each term, for a convolution over the concat of these parts."""
    axis = 0 if primitive.transposed else 1
    start: Size = 0
    for part in parts:
        yield [part, narrow(weight, axis, start, part.shape[1])]
        start += part.shape[1]
