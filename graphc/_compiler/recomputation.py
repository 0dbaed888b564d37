"""Repeats kernels of the forward pass, so that what they made need not be kept meanwhile.

A repeat is the same group, cut down to one result. It draws the same random numbers, since those
follow from a counter. Statistics are always kept, so none is measured twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from backends.arithmetic import flop_count
from graphc._compiler.executable import Executable
from graphc._compiler.fusion import FusedProgram, Group, base_of
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Phase
from planner.eviction import Action, Remakes, Value, Workload
from planner.regions import choose_sharing
from planner.schedule import Tensor

# Costs are in floating-point operations. Only their ratios matter, which vary little by device.
_COST_OF_A_BYTE = 8
_COST_OF_A_KERNEL = 100_000


class Recomputation:
    """Describes a planned program to the planner as a workload, and applies what it chooses."""

    def __init__(self, plain: Executable) -> None:
        program, share_concats = plain.fused, plain.optimizations.share_concats
        self._program, self._lowered, self._assignment = program, plain.lowered, plain.assignment
        self._makers = {node: group for group in program.groups for node in group.stored}
        self._numbers = {node: number for number, node in enumerate(self._makers)}
        self._repeats = [self._repeat(group, node) for node, group in self._makers.items()]
        self._owners = owners = list(self._find_owners(share_concats))
        steps = [self._action(group, group) for group in program.groups]

        rooms = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        kept = {owners[number] for number in self._irreplaceable(steps)}
        values = [
            Value(
                rooms[owner],
                None if owner in kept or owner[0].external else self._action(repeat, group),
            )
            for owner, repeat, group in zip(
                owners, self._repeats, self._makers.values(), strict=True
            )
        ]
        room_bytes = [0 if tensor.external else tensor.size_bytes for tensor, _ in rooms]
        self.workload = Workload(steps, values, room_bytes)

    def apply(self, remakes: Remakes) -> FusedProgram:
        groups = []
        for group, values in zip(self._program.groups, remakes.before_steps, strict=True):
            groups += [replace(self._repeats[value], phase=group.phase) for value in values]
            groups.append(group)
        return replace(self._program, groups=tuple(groups))

    def _find_owners(self, share_concats: bool) -> Iterator[tuple[Tensor, bool]]:
        """What each value shares its room by.

        Overwriting is left out for forward values, as a repeat may need what was overwritten.
        """
        sharing = choose_sharing(
            self._lowered.schedule, elide_copies=share_concats, overwrite=False
        )
        for node, group in self._makers.items():
            is_forward = group.phase is Phase.FORWARD
            tensor = self._lowered.tensors[node]
            yield sharing.home(tensor).tensor if is_forward else self._region(node), is_forward

    def _region(self, node: Node) -> Tensor:
        return self._assignment.homes[self._lowered.tensors[node]].tensor

    def _irreplaceable(self, steps: Sequence[Action]) -> Iterator[int]:
        for node, group in self._makers.items():
            if group.phase is not Phase.FORWARD or not node.primitive.is_repeatable:
                yield self._numbers[node]
        # A replayed step leaves out the updates, and would leave out a repeat among them too.
        for group, step in zip(self._program.groups, steps, strict=True):
            if group.phase is Phase.UPDATE:
                yield from step.reads

    def _repeat(self, group: Group, result: Node) -> Group:
        unstored = {group.root, *group.members}.difference(group.stored) | {result}
        needed = ancestors([result], lambda x: x in unstored or x in self._program.inlined)
        return replace(
            group,
            root=group.root if group.root in needed else None,
            members=tuple(node for node in group.members if node in needed),
            stored=(result,),
            is_recomputed=True,
        )

    def _action(self, group: Group, original: Group) -> Action:
        own = [node for node in (group.root, *group.members) if node]
        computed = ancestors(own, lambda node: node in own or node in self._program.inlined)
        operands = dict.fromkeys(base_of(x) for node in computed for x in node.inputs)
        read = [node for node in operands if node in self._numbers and node not in own]

        cost = scratch_bytes = 0
        # A concat has no kernel, and mostly costs nothing.
        if operation := self._lowered.kernels.get(original):
            moved_bytes = sum(self._lowered.tensors[x].size_bytes for x in (*read, *group.stored))
            cost = _COST_OF_A_KERNEL + _COST_OF_A_BYTE * moved_bytes
            if group.root and isinstance(group.root.primitive, FusionRoot):
                cost += flop_count(operation.instruction, {})
            if operation.scratch and group.root is original.root:
                scratch_bytes = operation.scratch.size_bytes
        reads, writes = (tuple(self._numbers[x] for x in nodes) for nodes in (read, group.stored))
        regions, rooms = set(map(self._region, group.stored)), {self._owners[x] for x in writes}
        overwrites = tuple(
            value
            for node, value in zip(read, reads, strict=True)
            if self._region(node) in regions and self._owners[value] not in rooms
        )
        return Action(reads, writes, scratch_bytes, max(cost, 1), overwrites)
