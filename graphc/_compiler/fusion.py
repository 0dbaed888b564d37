"""Gathers the nodes that are not inlined into groups, one for each kernel, and orders them.

A node joins the group that makes one of its operands whenever all else that it needs is ready by
then. So statistics, activations and the additions of gradients happen as a convolution stores.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from backends.forking import cached_property
from backends.sizes import Shape
from graphc._compiler.graph import Node, Phase, Program, ancestors
from graphc._compiler.inlining import choose_inlined
from graphc._compiler.options import Optimizations
from graphc._compiler.primitives.anchored import Anchored
from graphc._compiler.primitives.arrangement import Viewing
from graphc._compiler.primitives.boundary import Input
from graphc._compiler.primitives.cellwise import Elementwise, Generated, Reduce
from graphc._names import printable

_MOST_GROUP_NODES = 64


@dataclass(frozen=True, eq=False)
class Group:
    """One step: an `anchor` that is not cell by cell, the nodes computed with it, or both."""

    phase: Phase
    shape: Shape
    anchor: Node | None
    members: tuple[Node, ...]
    stored: tuple[Node, ...]  # those of the anchor and members that another group reads
    is_repeat: bool = False  # later groups read what it stores in place of the earlier value

    @property
    def leader(self) -> Node:
        return self.anchor or self.members[0]

    def __str__(self) -> str:
        what = self.anchor.primitive if self.anchor else "map"
        joined = f" with {list(self.members)}" if self.members else ""
        stores = f" stores {list(self.stored)}" if self.stored else ""
        again = " again" if self.is_repeat else ""
        layer = self.leader.layer
        return printable(f"{self.phase.name.lower():8} {what}{joined}{stores}{again}  # {layer}")


@dataclass(frozen=True)
class FusedProgram:
    groups: tuple[Group, ...]
    inlined: frozenset[Node]

    @cached_property
    def use_counts(self) -> Counter[Node]:
        """How often each node is an input, itself or through a view."""
        grouped = (x for group in self.groups for x in (group.anchor, *group.members) if x)
        return Counter(base_of(x) for node in {*grouped, *self.inlined} for x in node.inputs)

    def __str__(self) -> str:
        return "\n".join(map(str, self.groups))


def fuse(program: Program, options: Optimizations) -> FusedProgram:
    phases = program.phases()
    inlined = choose_inlined(phases, options)
    grouper = _Grouper(inlined, may_join=options.fuse_stores)
    for node, phase in phases.items():
        if node not in inlined and not isinstance(node.primitive, Input | Generated | Viewing):
            grouper.place(node, phase)
    return FusedProgram(grouper.groups(), inlined)


def base_of(node: Node) -> Node:
    """The node whose memory this one is a view of."""
    while isinstance(node.primitive, Viewing):
        (node,) = node.inputs
    return node


@dataclass(eq=False)
class _Draft:
    phase: Phase
    shape: Shape
    position: int
    anchor: Node | None = None
    members: list[Node] = field(default_factory=list)
    node_count: int = 0  # inlined ones included
    reduced_axes: tuple[int, ...] | None = None
    has_sink: bool = True
    is_read: bool = False  # by a later group, so that it can no longer move


class _Grouper:
    def __init__(self, inlined: frozenset[Node], *, may_join: bool) -> None:
        self._inlined, self._may_join = inlined, may_join
        self._positions = count()
        self._makers: dict[Node, _Draft] = {}
        self._last_readers: dict[Node, _Draft] = {}
        self._stored: set[Node] = set()

    def place(self, node: Node, phase: Phase) -> None:
        computed = [*ancestors(node.inputs, self._inlined.__contains__), node]
        operands = [x for each in computed for x in each.inputs if x not in self._inlined]
        makers = {x: self._makers[base_of(x)] for x in operands if base_of(x) in self._makers}

        if isinstance(node.primitive, Elementwise | Reduce):
            shape = node.inputs[0].shape if isinstance(node.primitive, Reduce) else node.shape
            hosts = self._hosts(node, [x for x in operands if x.shape == shape])
            suitable = (
                host
                for host in hosts
                if (host.phase, host.shape) == (phase, shape)
                and host.node_count + len(computed) <= _MOST_GROUP_NODES
                and self._can_join(host, node, makers)
            )
            draft = next(suitable, None) or _Draft(phase, shape, next(self._positions))
            draft.members.append(node)
            draft.node_count += len(computed)
            if isinstance(node.primitive, Reduce):
                draft.reduced_axes = node.primitive.axes
            self._last_readers |= dict.fromkeys(operands, draft)
        else:
            draft = _Draft(phase, node.shape, next(self._positions), node, has_sink=False)
            if isinstance(node.primitive, Anchored):
                draft.has_sink = node.primitive.has_sink
                draft.reduced_axes = node.primitive.statistic_axes

        self._makers[node] = draft
        for operand, maker in makers.items():
            if maker is not draft:
                maker.is_read = True
                self._stored.add(base_of(operand))
                if maker.position > draft.position:
                    draft.position = next(self._positions)

    def _hosts(self, node: Node, operands: list[Node]) -> Iterable[_Draft]:
        """Groups that have one of these operands in registers, latest first."""
        if not self._may_join:
            return []
        hosts = [self._makers[x] for x in operands if x in self._makers]
        if isinstance(node.primitive, Reduce):
            # Its result is small, so making it early, beside another reader, costs no memory.
            hosts += [self._last_readers[x] for x in operands if x in self._last_readers]
        return sorted(hosts, key=lambda host: -host.position)

    @staticmethod
    def _can_join(host: _Draft, node: Node, makers: Mapping[Node, _Draft]) -> bool:
        if not host.has_sink:
            return False
        primitive = node.primitive
        if isinstance(primitive, Reduce) and host.reduced_axes not in (None, primitive.axes):
            return False
        for operand, maker in makers.items():
            if maker is host:
                # A statistic, or a view, is not there until the whole group has run.
                if isinstance(operand.primitive, Reduce | Viewing):
                    return False
            elif maker.position > host.position and host.is_read:
                return False
        return True

    def groups(self) -> tuple[Group, ...]:
        drafts = sorted(set(self._makers.values()), key=lambda draft: draft.position)
        return tuple(
            Group(
                draft.phase,
                draft.shape,
                draft.anchor,
                tuple(draft.members),
                tuple(node for node in (draft.anchor, *draft.members) if node in self._stored),
            )
            for draft in drafts
        )
