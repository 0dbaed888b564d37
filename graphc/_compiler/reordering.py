"""Exchanges linear operations where the other order gives the same values for less work."""

from collections import Counter

from backends.instructions import Pooling
from backends.sizes import element_count
from graphc._ir.graph import Node
from graphc._ir.primitives.windowed import Convolve, Pool
from graphc._ir.program import Program


def pool_first(program: Program) -> Program:
    """Moves average pooling ahead of a 1x1 convolution, as found between dense blocks.

    The convolution and both of its gradients then run on the smaller image.
    """
    readers = Counter(operand for node in program.phases() for operand in node.inputs)

    def rule(node: Node, inputs: list[Node]) -> Node | None:
        if not (isinstance(node.primitive, Pool) and node.primitive.pooling is Pooling.SUM):
            return None
        (convolved,) = inputs
        convolution = convolved.primitive
        if not (isinstance(convolution, Convolve) and convolution.window.is_pointwise):
            return None
        data, weight = convolved.inputs
        shape = (*data.shape[:2], *node.shape[2:])
        # The pooled data is kept for the weight's gradient, so it has to be small too.
        shrinks = max(element_count(shape), element_count(node.shape)) < element_count(
            convolved.shape
        )
        if readers[node.inputs[0]] > 1 or not shrinks:
            return None
        pooled = data.graph.add(node.primitive, [data], shape)
        data.graph.layer = convolved.layer
        return data.graph.add(convolution, [pooled, weight], node.shape)

    return program.rewrite(rule)
