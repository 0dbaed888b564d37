"""Bounds inference: which part of each node a tile of a fusion group needs."""

from collections.abc import Callable, Container
from typing import NamedTuple

from backends.sizes import Size, capacity
from graphc._compiler.fusion import Group, base_of
from graphc._ir.graph import Accesses, Node
from graphc._ir.primitives.arrangement import ViewPrimitive
from graphc._ir.primitives.boundary import Input
from graphc._ir.primitives.elementwise import Generator

Path = tuple[Callable[[range], range], ...]  # applied in turn, from a group's span to a node's

SHORT_AXIS = 32  # one below this size gives few tiles


def follow(path: Path, span: range) -> range:
    for step in path:
        span = step(span) if span else span
    return span


class Term(NamedTuple):
    """A span of a node along an axis of its domain, or with no axis all of it."""

    node: Node
    axis: int | None
    path: Path
    inputs: tuple[int, ...] | None  # earlier terms, or None if another group stores the node
    is_slice: bool = False  # of its one input, which is the same node, whole


class Read(NamedTuple):
    """Of a stored node. Its halos are shares of the axis, beyond the reader's own share."""

    node: Node
    axis: int | None
    path: Path
    ahead: float = 0
    behind: float = 0
    burst: float = 0  # the share that it needs at once, if its producers are to run ahead for it


class TileExpression:
    """The terms of a group, inputs first. With no axis it computes the group whole."""

    def __init__(self, group: Group, axis: int | None, inlined: Container[Node]) -> None:
        self.group, self.axis = group, axis
        self.size = 1 if axis is None else capacity(_domain(group)[axis])
        self.terms: list[Term] = []
        self._own, self._inlined = {group.root, *group.members}, inlined
        self._numbers: dict[tuple[Node, int | None, Path], int] = {}
        self.root = None if group.root is None else self._visit(group.root, axis, ())
        # Each tile gives a partial sum of the root, so the epilogue has to wait for the last.
        self.sums_root = axis is not None and axis >= len(group.shape)
        if self.sums_root:
            assert group.root
            assert self.root is not None
            self._numbers[group.root, None, ()] = self.root
        self.members = [self._visit(x, None if self.sums_root else axis, ()) for x in group.members]
        self.reads = [self._read(term) for term in self.terms if term.inputs is None]

    @property
    def is_symbolic(self) -> bool:
        """Whether it splits a size that may change from run to run."""
        split = (_size(x) for x in self.terms if x.axis is not None)
        return not all(isinstance(size, int) for size in split)

    def whole(self) -> "TileExpression":
        return self if self.axis is None else TileExpression(self.group, None, self._inlined)

    def axis_of(self, result: Node) -> int | None:
        """Along which a result is made tile by tile. One that is reduced has none."""
        is_reduced = self.axis is None or self.sums_root or result.shape[self.axis] == 1
        return None if is_reduced else self.axis

    def _visit(self, node: Node, axis: int | None, path: Path) -> int:
        key = node, axis, path if axis is not None else ()
        if key not in self._numbers:
            self.terms.append(self._term(*key))
            self._numbers[key] = len(self.terms) - 1
        return self._numbers[key]

    def _term(self, node: Node, axis: int | None, path: Path) -> Term:
        is_free = isinstance(node.primitive, Input | Generator | ViewPrimitive)
        if not (is_free or node in self._own or node in self._inlined):
            return Term(node, axis, path, None)
        accesses: Accesses | None = [None] * len(node.inputs)
        if axis is not None:
            is_bound = isinstance(base_of(node).primitive, Input)
            accesses = None if is_bound else node.primitive.accesses(node, axis)
        if accesses is None:
            return Term(node, axis, path, (self._visit(node, None, ()),), is_slice=True)
        inputs = (
            self._visit(x, access.axis, (*path, access.span) if access.span else path)
            if access
            else self._visit(x, None, ())
            for x, access in zip(node.inputs, accesses, strict=True)
        )
        return Term(node, axis, path, tuple(inputs))

    def _read(self, term: Term) -> Read:
        node, axis, path = term[:3]
        if axis is None or (size := capacity(node.shape[axis])) == 1:
            return Read(node, None, ())
        if size < min(self.size, SHORT_AXIS) and self._only_subdivides(path, size):
            # As where a batch is flattened into rows. To lag by a sample each time would add up.
            return Read(node, axis, path, burst=1 / size)
        ahead = behind = 0.0
        if path or size != self.size:
            middle = self.size // 2
            for row in {0, middle - 1, middle, self.size - 1}:
                if span := follow(path, range(row, row + 1)):
                    ahead = max(ahead, span.stop / size - (row + 1) / self.size)
                    behind = max(behind, row / self.size - span.start / size)
        return Read(node, axis, path, ahead, behind)

    def _only_subdivides(self, path: Path, size: int) -> bool:
        """Whether equal parts of the group's axis each read one row of an axis of this size."""
        rows, rest = divmod(self.size, size)
        parts = (follow(path, range(n * rows, (n + 1) * rows)) for n in range(size))
        return not rest and all(part == range(n, n + 1) for n, part in enumerate(parts))


def _size(term: Term) -> Size:
    assert term.axis is not None
    node = term.node
    return (node.shape if term.inputs is None else node.primitive.domain(node))[term.axis]


def _domain(group: Group) -> tuple[int, ...]:
    return tuple(map(capacity, group.leader.primitive.domain(group.leader)))


def splittable_axes(group: Group) -> list[int]:
    leader = group.leader
    return [
        axis
        for axis, size in enumerate(_domain(group))
        if size > 1 and leader.primitive.accesses(leader, axis) is not None
    ]


class Expressions:
    """Those of one program, each worked out once."""

    def __init__(self, inlined: Container[Node]) -> None:
        self._inlined = inlined
        self._known: dict[tuple[Group, int | None], TileExpression] = {}

    def of(self, group: Group, axis: int | None) -> TileExpression:
        if (group, axis) not in self._known:
            self._known[group, axis] = TileExpression(group, axis, self._inlined)
        return self._known[group, axis]
