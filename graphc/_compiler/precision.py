"""Mixed precision: chooses the stored values that are narrowed from float32 to bfloat16.

Products round their operands anyway. So a value that flows from one product to another, within the
forward pass or within the backward pass, loses little if it is stored rounded. That takes in the
activations and their gradients, and leaves out the preparation of inputs, labels, losses and the
gradients of weights. `_reasons` lists what else stays float32.

The pass follows fusion, since only what is stored is narrowed, and precedes recomputation, which
therefore rounds as the first computation did. No choice has a threshold of size, so results do not
change with the capacity that a batch is planned for, except at 1, where less is broadcast.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace

from backends.formula import Function
from graphc._compiler.fusion import FusedProgram, Precision, base_of
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.arrangement import Concat, UpdateSlice, ViewPrimitive
from graphc._ir.primitives.boundary import Store
from graphc._ir.primitives.elementwise import Elementwise, Reduce, constant_of
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Phase, Program

Phases = Mapping[Node, Phase]  # every live node, in topological order

IS_A_SUM = "it is a sum or a statistic"

_ARRANGEMENTS = ViewPrimitive, Concat, UpdateSlice
_ADDITIONS = Elementwise(Function.ADD), Elementwise(Function.SUBTRACT)


def assign_storage_types(program: Program, fused: FusedProgram) -> FusedProgram:
    stored = {x for group in fused.groups for x in group.stored if x.dtype == "float32"}
    why_wide: dict[Node, str] = {}
    for reason, nodes in _reasons(program.phases(), stored):
        for node in stored.intersection(nodes):
            why_wide.setdefault(node, reason)
    narrowed = frozenset(stored.difference(why_wide))
    return replace(fused, precision=Precision(True, narrowed, why_wide))


def _reasons(phases: Phases, stored: Collection[Node]) -> Iterator[tuple[str, Collection[Node]]]:
    """Nodes that stay float32, and why, in the words that a plan shows its user."""
    from_products, statistics = _after_products(phases)
    yield IS_A_SUM, statistics
    yield "it is small, and is broadcast", _broadcast(phases)
    yield "it is an index, or decides one, a mask or a maximum", _exact(phases)
    yield (
        "it goes into a bound array",
        _with_inputs(x for x in phases if isinstance(x.primitive, Store)),
    )
    yield "an operation takes it only in float32", _with_inputs(filter(_needs_own_type, phases))
    between = from_products & _before_products(phases)
    yield "it is not between two convolutions or matrix products", phases.keys() - between
    forward = [node for node, phase in phases.items() if phase is Phase.FORWARD]
    yield "it shares a concat with a float32 value", _mixed_concats(forward, from_products)
    yield "it is a running sum that starts in float32", _running_sums(forward, from_products)
    yield "several gradients are added into it", _accumulators(phases, stored)


def _is_product(node: Node) -> bool:
    return isinstance(node.primitive, FusionRoot) and node.primitive.is_product


def _needs_own_type(node: Node) -> bool:
    """Whether it reads and writes memory without converting."""
    return isinstance(node.primitive, FusionRoot) and not node.primitive.converts_views


def _after_products(phases: Phases) -> tuple[set[Node], set[Node]]:
    """The nodes whose elements come from products, and those that come only from reductions."""
    elements: set[Node] = set()
    statistics: set[Node] = set()
    for node, phase in phases.items():
        if isinstance(node.primitive, Reduce):
            statistics.add(node)
        elif _is_product(node) or any(x in elements and phases[x] is phase for x in node.inputs):
            if node.primitive.is_approximate and not _needs_own_type(node):
                elements.add(node)
        elif not statistics.isdisjoint(node.inputs):
            is_arrangement = isinstance(node.primitive, _ARRANGEMENTS)
            if is_arrangement or any(
                x.shape == node.shape for x in statistics.intersection(node.inputs)
            ):
                statistics.add(node)
    return elements, statistics


def _before_products(phases: Phases) -> set[Node]:
    found: set[Node] = set()
    for node in reversed(list(phases)):
        if _is_product(node) or (node in found and not _needs_own_type(node)):
            found.update(x for x in node.inputs if phases[x] is phases[node])
    return found


def _broadcast(phases: Phases) -> set[Node]:
    """Their rounding error would repeat in many elements, for almost no saving."""
    readers = (node for node in phases if isinstance(node.primitive, Elementwise))
    return {base_of(x) for node in readers for x in node.inputs if x.shape != node.shape}


def _exact(phases: Phases) -> set[Node]:
    """Indices, and inputs that are needed exactly, with what they come from since a product."""
    inputs = [x for node in phases for x in node.primitive.exact_inputs(node)]
    for node, phase in phases.items():
        # The comparisons that gradients add only choose a side of a kink.
        if phase is Phase.FORWARD and _compares_tensors(node):
            inputs += node.inputs
    computed = ancestors(inputs, lambda node: not _is_product(node))
    indices = (node for node in phases if not node.primitive.is_approximate)
    return {*indices, *inputs, *(x for node in computed for x in node.inputs)}


def _compares_tensors(node: Node) -> bool:
    """If only one side were rounded, elements that should be equal would not be."""
    return (
        isinstance(node.primitive, Elementwise)
        and node.primitive.compares
        and len({x for x in node.inputs if x.shape}) == 2
    )


def _is_unrounded(node: Node, from_products: Container[Node]) -> bool:
    """Whether it is data that no product has touched, such as an input or an embedding."""
    return node not in from_products and not constant_of(base_of(node))


def _mixed_concats(forward: Iterable[Node], from_products: Container[Node]) -> set[Node]:
    """Those with an unrounded part, unless only products read them.

    A raw input may need all its digits until it is normalized. The other parts are included so that
    they can still be written in place.
    """
    mixed: set[Node] = set()
    operands: list[Node] = []
    for node in forward:
        if not isinstance(node.primitive, _ARRANGEMENTS):
            operands += () if _is_product(node) else node.inputs
        elif node in from_products and any(
            x in mixed or _is_unrounded(x, from_products) for x in node.inputs
        ):
            mixed.add(node)
    return _with_inputs(ancestors(operands, mixed.__contains__))


def _running_sums(forward: Iterable[Node], from_products: Container[Node]) -> set[Node]:
    """The partial sums where term after term is added to an unrounded tensor.

    A transformer's residual stream is one. PyTorch's autocast keeps these in float32 too.
    """
    sums: set[Node] = set()
    for node in (node for node in forward if node.primitive in _ADDITIONS):
        # A bias is no start. It comes from a vector, though for one sample it has the sum's shape.
        terms = (x for x in node.inputs if x.shape == node.shape and len(base_of(x).shape) > 1)
        if any(base_of(x) in sums or _is_unrounded(x, from_products) for x in terms):
            sums.add(node)
    return sums.intersection(base_of(x) for node in sums for x in node.inputs)


def _with_inputs(nodes: Iterable[Node]) -> set[Node]:
    return {base_of(x) for node in nodes for x in (node, *node.inputs)}


def _accumulators(phases: Phases, stored: Collection[Node]) -> set[Node]:
    """The partial sums of gradients that have three terms or more.

    In bfloat16, each addition would drop any term below 1/512 of the sum so far. The first term is
    included so that the sums can overwrite it.
    """
    backward = [node for node, phase in phases.items() if phase is Phase.BACKWARD]
    additions = {node for node in backward if node.primitive == Elementwise(Function.ADD)}
    sums = set(additions)  # with their slices and concats
    for node in backward:
        if isinstance(node.primitive, _ARRANGEMENTS) and not sums.isdisjoint(node.inputs):
            sums.add(node)
    partial = ancestors((x for node in additions for x in node.inputs), sums.__contains__)
    terms = (base_of(x) for node in partial if node in stored for x in node.inputs)
    return {*partial, *(x for x in terms if phases[x] is Phase.BACKWARD)}
