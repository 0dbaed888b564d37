"""Translates elementwise nodes into a formula, the scalar code that an instruction carries."""

from collections.abc import Callable, Collection, Container, Sequence
from functools import lru_cache

from backends.formula import Formula, Function
from backends.instructions import Operand
from backends.sizes import Shape
from backends.views import View
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.elementwise import Elementwise, Generator

_shared_formula = lru_cache(1024)(Formula)  # thousands of tiles may have the same one


def write_formula(
    results: Sequence[Node],
    shape: Shape,
    is_computed: Callable[[Node], bool],
    locate: Callable[[Node], View],
    given: Node | None = None,
    reductions: Collection[Node] = (),
    narrowed: Container[Node] = (),
) -> tuple[tuple[Operand, ...], Formula]:
    """The operands and the formula that give `results`, or for `reductions` their inputs.

    Nodes that pass `is_computed` become steps of the formula, and what they read becomes operands.
    A `given` node, such as a convolution's result in its epilogue, is input 0 and needs no operand.

    A node that is `narrowed` to bfloat16 is rounded before it is used, so that it
    has the same value in the kernel that computes it as in those that load it.
    """
    values = [x.inputs[0] if x in reductions else x for x in results]
    computed = ancestors(values, is_computed)
    used = {operand for node in (*computed, *reductions) for operand in node.inputs}
    mentioned = [*(operand for node in computed for operand in node.inputs), *values]
    read = [
        node for node in dict.fromkeys(mentioned) if node is not given and not is_computed(node)
    ]
    inputs = [given, *read] if given else read
    slots = {node: slot for slot, node in enumerate(inputs)}
    unrounded: dict[Node, int] = {}  # for stores, which round by themselves
    steps: list[tuple[Function, tuple[int, ...]]] = []

    def define(node: Node, function: Function, operands: Sequence[Node]) -> None:
        steps.append((function, tuple(slots[operand] for operand in operands)))
        slots[node] = len(inputs) + len(steps) - 1

    for node in [given, *computed] if given else computed:
        if node is not given:
            assert isinstance(node.primitive, Elementwise)
            define(node, node.primitive.function, node.inputs)
        if node in narrowed and node in used:
            unrounded[node] = slots[node]
            define(node, Function.ROUND_TO_BFLOAT16, [node])
    operands = tuple(
        node.primitive.operand(node.shape)
        if isinstance(node.primitive, Generator)
        else locate(node).broadcast(shape)
        for node in read
    )
    outputs = (unrounded.get(x, slots[value]) for x, value in zip(results, values, strict=True))
    return operands, _shared_formula(len(inputs), tuple(steps), tuple(outputs))
