"""Translates elementwise nodes into a formula, the scalar code that an instruction carries."""

from collections.abc import Callable, Sequence

from backends.formula import Formula
from backends.instructions import Operand
from backends.sizes import Shape
from backends.views import View
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.elementwise import Elementwise, Generator


def write_formula(
    results: Sequence[Node],
    shape: Shape,
    is_computed: Callable[[Node], bool],
    locate: Callable[[Node], View],
    given: Node | None = None,
) -> tuple[tuple[Operand, ...], Formula]:
    """The operands and the formula that give `results`.

    Nodes that pass `is_computed` become steps of the formula, and what they read becomes operands.
    A `given` node, such as a convolution's result in its epilogue, is input 0 and needs no operand.
    """
    computed = ancestors(results, is_computed)
    mentioned = [*(operand for node in computed for operand in node.inputs), *results]
    read = [
        node for node in dict.fromkeys(mentioned) if node is not given and not is_computed(node)
    ]
    inputs = [given, *read] if given else read
    slots = {node: slot for slot, node in enumerate(inputs + computed)}

    steps = []
    for node in computed:
        assert isinstance(node.primitive, Elementwise)
        steps.append((node.primitive.function, tuple(slots[operand] for operand in node.inputs)))
    operands = tuple(
        node.primitive.operand(node.shape)
        if isinstance(node.primitive, Generator)
        else locate(node).broadcast(shape)
        for node in read
    )
    return operands, Formula(len(inputs), tuple(steps), tuple(slots[node] for node in results))
