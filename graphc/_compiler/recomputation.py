"""Translates between a fused program and `planner.eviction`, which chooses what to recompute.

    describe the program:
        step          = a fusion group; it costs a launch, its arena traffic and its root's flops
        value         = a node that a group stores
        storage       = the values that share memory, such as a concat and its inputs
        recomputation = a clone of the value's group, cut down to that one result
    apply the choice:
        before each group, insert the clones of the values to recompute there

Only values of the forward pass are recomputed. Bound arrays, reductions such as batch statistics,
the results of impure host calls (`Custom` layers) and the inputs of running statistics are always
kept, with all else in their storage. A clone draws the same random numbers as its original, since
those follow from a counter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.arithmetic import flop_count
from graphc._compiler.executable import Executable
from graphc._compiler.fusion import FusedProgram, Group, base_of
from graphc._ir.graph import Node, ancestors
from graphc._ir.primitives.roots import FusionRoot
from graphc._ir.program import Phase
from planner.aliasing import choose_aliases
from planner.eviction import Op, RecomputationPlan, Value, Workload
from planner.schedule import Tensor

# Costs are in floating-point operations. Only their ratios matter, which vary little by device.
_COST_OF_A_BYTE = 8
_COST_OF_A_KERNEL = 100_000


class _StorageKey(NamedTuple):
    owner: Tensor
    # Gradients cannot be evicted. Those that overwrite a forward value are keyed apart from it, so
    # that they do not pin it too.
    is_forward: bool


class RecomputationProblem:
    """`workload` describes an executable that recomputes nothing, and `apply` adds the clones."""

    def __init__(self, baseline: Executable) -> None:
        self._program = program = baseline.fused
        self._lowered, self._assignment = baseline.lowered, baseline.assignment
        self._producers = {node: group for group in program.groups for node in group.stored}
        self._numbers = {node: number for number, node in enumerate(self._producers)}
        # These two are indexed by a value's number.
        self._clones = [self._clone(group, node) for node, group in self._producers.items()]
        self._keys = keys = list(self._storage_keys(baseline.optimizations.share_concats))
        steps = [self._op(group, group) for group in program.groups]

        storages = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        kept = {keys[number] for number in self._never_recomputed(steps)}
        values = [
            Value(
                storages[key], None if key in kept or key.owner.external else self._op(clone, group)
            )
            for key, clone, group in zip(keys, self._clones, self._producers.values(), strict=True)
        ]
        storage_bytes = [0 if key.owner.external else key.owner.size_bytes for key in storages]
        self.workload = Workload(steps, values, storage_bytes)

    def apply(self, plan: RecomputationPlan) -> FusedProgram:
        groups = []
        for group, values in zip(self._program.groups, plan.before_steps, strict=True):
            groups += [replace(self._clones[value], phase=group.phase) for value in values]
            groups.append(group)
        return replace(self._program, groups=tuple(groups))

    def _storage_keys(self, share_concats: bool) -> Iterator[_StorageKey]:
        """For each value, a key that it has in common with the others in its storage.

        Forward values share a storage only through elided copies. Their in-place writes are left
        out, since a recomputation may need the value that the baseline overwrites.
        """
        schedule = self._lowered.schedule
        aliases = choose_aliases(schedule, elide_copies=share_concats, overwrite=False)
        for node, group in self._producers.items():
            if group.phase is Phase.FORWARD:
                owner = aliases.placement(self._lowered.tensors[node]).tensor
                yield _StorageKey(owner, is_forward=True)
            else:
                yield _StorageKey(self._region_owner(node), is_forward=False)

    def _region_owner(self, node: Node) -> Tensor:
        return self._assignment.placements[self._lowered.tensors[node]].tensor

    def _never_recomputed(self, steps: Sequence[Op]) -> Iterator[int]:
        for node, group in self._producers.items():
            if group.phase is not Phase.FORWARD or not node.primitive.is_recomputable:
                yield self._numbers[node]
        # The update phase writes state, such as running statistics. The runtime skips it when a
        # backward pass reruns the forward pass to restore the arena. It would skip a clone in that
        # phase too, although the backward pass might read the clone's result.
        for group, step in zip(self._program.groups, steps, strict=True):
            if group.phase is Phase.UPDATE:
                yield from step.reads

    def _clone(self, group: Group, result: Node) -> Group:
        """The part of the group that computes `result` from stored values."""
        unstored = {group.root, *group.members}.difference(group.stored) | {result}
        needed = ancestors([result], lambda x: x in unstored or x in self._program.inlined)
        return replace(
            group,
            root=group.root if group.root in needed else None,
            members=tuple(node for node in group.members if node in needed),
            stored=(result,),
            is_recomputed=True,
        )

    def _op(self, group: Group, original: Group) -> Op:
        """`group` is `original` or a clone of it. Only the original has been lowered."""
        own = [node for node in (group.root, *group.members) if node]
        computed = ancestors(own, lambda node: node in own or node in self._program.inlined)
        operands = dict.fromkeys(base_of(x) for node in computed for x in node.inputs)
        read = [node for node in operands if node in self._numbers and node not in own]

        cost = scratch_bytes = 0
        # A group with no kernel, such as a concat, is only copies, and most of those are elided.
        if operation := self._lowered.kernels.get(original):
            moved_bytes = sum(self._lowered.tensors[x].size_bytes for x in (*read, *group.stored))
            cost = _COST_OF_A_KERNEL + _COST_OF_A_BYTE * moved_bytes
            if group.root and isinstance(group.root.primitive, FusionRoot):
                cost += flop_count(operation.instruction, {})
            if operation.scratch and group.root is original.root:
                scratch_bytes = operation.scratch.size_bytes
        reads, writes = (tuple(self._numbers[x] for x in nodes) for nodes in (read, group.stored))
        # An input that shares a result's region but not its storage is overwritten in place.
        owners, keys = set(map(self._region_owner, group.stored)), {self._keys[x] for x in writes}
        overwrites = tuple(
            value
            for node, value in zip(read, reads, strict=True)
            if self._region_owner(node) in owners and self._keys[value] not in keys
        )
        return Op(reads, writes, scratch_bytes, max(cost, 1), overwrites)
