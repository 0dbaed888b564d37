"""Elementwise functions, the values that need no memory, and reductions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from backends import instructions
from backends.formula import Function
from backends.instructions import Operand, Random, Reduction, Scalar, slice_operand
from backends.sizes import Shape, Size, SymbolicSize, product
from backends.views import dense_strides
from graphc._ir.graph import Access, Accesses, Graph, Node, Primitive

Term = Node | float | Size


@dataclass(frozen=True)
class Generator(Primitive, ABC):
    """A value that a kernel computes without reading memory. Only Elementwise nodes read one."""

    @abstractmethod
    def operand(self, shape: Shape) -> Operand: ...

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return ()

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        return GeneratorTile(slice_operand(self.operand(node.shape), axis, span.start, len(span)))


@dataclass(frozen=True)
class GeneratorTile(Generator):
    """Its elements keep the numbers that they have in the whole tensor, and so their values."""

    part: Operand

    def operand(self, shape: Shape) -> Operand:
        return self.part


@dataclass(frozen=True)
class Constant(Generator):
    """Has the shape (), which broadcasts to any."""

    # A float is held as text, so that 0.0 differs from -0.0 and NaN equals itself.
    value: str | SymbolicSize

    def operand(self, shape: Shape) -> Operand:
        return Scalar(float(self.value) if isinstance(self.value, str) else self.value)

    def at_capacity(self) -> Primitive:
        return self if isinstance(self.value, str) else Constant(repr(float(self.value.capacity)))

    def __str__(self) -> str:
        return f"constant[{self.value}]"


@dataclass(frozen=True)
class Iota(Generator):
    axis: int

    def operand(self, shape: Shape) -> Operand:
        return instructions.Iota(tuple(int(axis == self.axis) for axis in range(len(shape))))

    def __str__(self) -> str:
        return f"iota[{self.axis}]"


@dataclass(frozen=True)
class Uniform(Generator):
    stream: int

    def operand(self, shape: Shape) -> Operand:
        return Random(self.stream, dense_strides(shape))

    def __str__(self) -> str:
        return f"uniform[{self.stream}]"


@dataclass(frozen=True)
class Elementwise(Primitive):
    """One function of the formula language. Inputs broadcast along their axes of size 1."""

    function: Function

    @property
    def cost(self) -> int:
        """Roughly, in additions."""
        return _COSTS.get(self.function, 1)

    @property
    def compares(self) -> bool:
        return self.function in (Function.EQUAL, Function.GREATER, Function.GREATER_EQUAL)

    def exact_inputs(self, node: Node) -> Sequence[Node]:
        return node.inputs if self.function is Function.FLOOR else ()

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        rule = _DERIVATIVES[self.function][index]
        if rule is None:
            return None
        sizes = zip(node.inputs[index].shape, node.shape, strict=True)
        broadcast_axes = [axis for axis, (own, full) in enumerate(sizes) if own != full]
        part = rule(head, node, *node.inputs)
        return _factored_sum(part, broadcast_axes) if broadcast_axes else part

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return [Access.elementwise(x, axis) for x in node.inputs]

    def __str__(self) -> str:
        return self.function.name.lower()


@dataclass(frozen=True)
class Reduce(Primitive):
    """Keeps the reduced axes, with size 1."""

    reduction: Reduction
    axes: tuple[int, ...]

    @property
    def is_recomputable(self) -> bool:
        return False

    def exact_inputs(self, node: Node) -> Sequence[Node]:
        """Rounding makes ties, and each element that ties for a maximum gets all its gradient."""
        return node.inputs if self.reduction is Reduction.MAXIMUM else ()

    def reduces(self, axes: Container[int], shape: Shape) -> bool:
        """Whether reducing these axes of an input is the same. Those of size 1 do not matter."""
        return all(size == 1 or (n in axes) == (n in self.axes) for n, size in enumerate(shape))

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (x,) = node.inputs
        count = product(x.shape[axis] for axis in self.axes)
        match self.reduction:
            case Reduction.SUM:
                return broadcast(head, x.shape)
            case Reduction.MAXIMUM:
                return select(equal(x, node), head, 0)
            case Reduction.MEAN:
                return broadcast(divide(head, count), x.shape)
            case Reduction.VARIANCE:
                centred = subtract(x, reduce(Reduction.MEAN, x, self.axes))
                return multiply(centred, divide(multiply(head, 2), count))

    def domain(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return [Access(axis)]

    def __str__(self) -> str:
        return f"{self.reduction.value}{list(self.axes)}"


def apply(function: Function, *terms: Term) -> Node:
    """At least one term must be a node, and all nodes but scalars must have the same rank."""
    nodes = [term for term in terms if isinstance(term, Node)]
    shape = tuple(
        next((size for size in sizes if size != 1), 1)
        for sizes in zip(*(node.shape for node in nodes if node.shape), strict=True)
    )
    graph, dtype = nodes[0].graph, nodes[0].dtype
    inputs = [term if isinstance(term, Node) else constant(term, graph, dtype) for term in terms]
    return graph.add(Elementwise(function), inputs, shape)


def constant(value: float | Size, graph: Graph, dtype: str) -> Node:
    return graph.add(
        Constant(value if isinstance(value, SymbolicSize) else repr(float(value))), [], (), dtype
    )


def constant_of(x: Node) -> Node | None:
    """The constant that fills `x`, if it comes from `full`."""
    is_filled = x.primitive == Elementwise(Function.COPY) and not x.inputs[0].shape
    return x.inputs[0] if is_filled else None


def is_zero(x: Node) -> bool:
    return constant_of(x) is constant(0, x.graph, x.dtype)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else x.graph.add(Elementwise(Function.COPY), [x], shape)


def full(value: float, like: Node) -> Node:
    return broadcast(constant(value, like.graph, like.dtype), like.shape)


def generate(primitive: Generator, shape: Shape, like: Node) -> Node:
    return apply(Function.COPY, like.graph.add(primitive, [], shape, like.dtype))


def coordinates(axis: int, like: Node) -> Node:
    """0, 1, 2 and so on along one axis of `like`, ready to broadcast along the others."""
    shape = tuple(size if own == axis else 1 for own, size in enumerate(like.shape))
    return generate(Iota(axis), shape, like)


def reduce(reduction: Reduction, x: Node, axes: Iterable[int]) -> Node:
    primitive = Reduce(reduction, tuple(axes))
    shape = tuple(1 if axis in primitive.axes else size for axis, size in enumerate(x.shape))
    return x.graph.add(primitive, [x], shape)


def _factored_sum(x: Node, axes: Sequence[int]) -> Node:
    """Sums over the axes, and hoists negations and factors that are constant along them.

    BatchNorm's gradients for its mean and its beta then share one sum, by value numbering.
    """
    hoisted: list[Term] = []
    while x.primitive in (Elementwise(Function.NEGATE), Elementwise(Function.MULTIPLY)):
        terms, *factors = x.inputs
        varies = any(factor.shape[axis] != 1 for factor in factors if factor.shape for axis in axes)
        if terms.shape != x.shape or varies:
            break
        hoisted.append(factors[0] if factors else -1)
        x = terms
    total = reduce(Reduction.SUM, x, axes)
    for factor in reversed(hoisted):
        total = multiply(total, factor)
    return total


def _applier(function: Function) -> Callable[..., Node]:
    return lambda *terms: apply(function, *terms)


add = _applier(Function.ADD)
subtract = _applier(Function.SUBTRACT)
multiply = _applier(Function.MULTIPLY)
divide = _applier(Function.DIVIDE)
power = _applier(Function.POWER)
maximum = _applier(Function.MAXIMUM)
minimum = _applier(Function.MINIMUM)
negate = _applier(Function.NEGATE)
absolute = _applier(Function.ABSOLUTE)
floor = _applier(Function.FLOOR)
sqrt = _applier(Function.SQRT)
exp = _applier(Function.EXP)
log = _applier(Function.LOG)
tanh = _applier(Function.TANH)
sin = _applier(Function.SIN)
cos = _applier(Function.COS)
arctan = _applier(Function.ARCTAN)
erf = _applier(Function.ERF)
greater = _applier(Function.GREATER)
greater_equal = _applier(Function.GREATER_EQUAL)
equal = _applier(Function.EQUAL)
select = _applier(Function.SELECT)

_COSTS = {
    Function.COPY: 0,
    Function.DIVIDE: 3,
    Function.SQRT: 4,
    **dict.fromkeys((Function.EXP, Function.TANH, Function.ERF), 12),
    Function.LOG: 25,
    Function.POWER: 50,
    # On a CPU, these call the C library for each lane.
    **dict.fromkeys((Function.SIN, Function.COS, Function.ARCTAN), 100),
}

# For each operand, (head, result, *operands) -> its gradient. Ties go to the left operand.
_DERIVATIVES: dict[Function, tuple[Callable[..., Node] | None, ...]] = {
    Function.COPY: (lambda head, *_: head,),
    Function.ADD: (lambda head, *_: head, lambda head, *_: head),
    Function.SUBTRACT: (lambda head, *_: head, lambda head, *_: negate(head)),
    Function.MULTIPLY: (
        lambda head, _, a, b: multiply(head, b),
        lambda head, _, a, b: multiply(head, a),
    ),
    Function.DIVIDE: (
        lambda head, _, a, b: divide(head, b),
        lambda head, y, a, b: negate(divide(multiply(head, y), b)),
    ),
    Function.POWER: (
        lambda head, y, a, b: multiply(
            multiply(head, b), power(a, subtract(broadcast(b, y.shape), 1))
        ),
        lambda head, y, a, b: multiply(multiply(head, y), log(broadcast(a, y.shape))),
    ),
    Function.MAXIMUM: (
        lambda head, _, a, b: select(greater_equal(a, b), head, 0),
        lambda head, _, a, b: select(greater_equal(a, b), 0, head),
    ),
    Function.MINIMUM: (
        lambda head, _, a, b: select(greater_equal(b, a), head, 0),
        lambda head, _, a, b: select(greater_equal(b, a), 0, head),
    ),
    Function.NEGATE: (lambda head, *_: negate(head),),
    Function.ABSOLUTE: (lambda head, _, x: multiply(head, subtract(greater(x, 0), greater(0, x))),),
    Function.FLOOR: (None,),
    Function.SQRT: (lambda head, y, x: divide(head, multiply(y, 2)),),
    Function.EXP: (lambda head, y, x: multiply(head, y),),
    Function.LOG: (lambda head, y, x: divide(head, x),),
    Function.TANH: (lambda head, y, x: multiply(head, subtract(1, multiply(y, y))),),
    Function.SIN: (lambda head, _, x: multiply(head, cos(x)),),
    Function.COS: (lambda head, _, x: negate(multiply(head, sin(x))),),
    Function.ARCTAN: (lambda head, _, x: divide(head, add(multiply(x, x), 1)),),
    Function.ERF: (
        lambda head, _, x: multiply(
            multiply(head, 2 / math.sqrt(math.pi)), exp(negate(multiply(x, x)))
        ),
    ),
    Function.GREATER: (None, None),
    Function.GREATER_EQUAL: (None, None),
    Function.EQUAL: (None, None),
    Function.SELECT: (
        None,
        lambda head, _, condition, a, b: select(condition, head, 0),
        lambda head, _, condition, a, b: select(condition, 0, head),
    ),
}
