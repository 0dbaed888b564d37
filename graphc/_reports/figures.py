"""The totals and copies of a plan, which are cheap since they need no record for each tensor."""

from graphc._compiler.operations import Operation
from graphc._frontend.network.layers import Entry
from graphc._frontend.specialization import Specialization
from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._reports.document import CopyKind, CopyRecord
from graphc._support.concurrency import cached_property
from planner.schedule import Copy


class Figures:
    """A snapshot of a specialization. It does not change if that compiles other modes later."""

    def __init__(self, specialization: Specialization, spare_bytes: int) -> None:
        self.specialization = specialization
        self.mode = specialization.largest_mode
        self.executable = specialization.executable(self.mode)
        self.array_bytes = specialization.array_bytes()
        # Packs that last for one phase are allocated with the arena, but are none of its regions.
        self.arena_bytes = self.executable.assignment.arena_bytes
        if pack_bytes := specialization.pack_bytes + self.executable.arena_bytes - self.arena_bytes:
            self.array_bytes[ArrayKey(Role.PACK, "packed weights")] = pack_bytes
        if spare_bytes:
            self.array_bytes[ArrayKey(Role.SPARE, "kept for other shapes")] = spare_bytes

    @property
    def total_bytes(self) -> int:
        return self.arena_bytes + sum(self.array_bytes.values())

    @cached_property
    def naive_bytes(self) -> int:
        """A buffer for each operator's result, and another for its gradient if it leads to one."""
        network = self.specialization.network
        outputs = set(network.outputs)
        has_gradient: set[Entry] = {
            network.arguments[name] for name in self.specialization.requests
        }
        total = 0
        for layer in network.layers:
            if not has_gradient.isdisjoint(layer.inputs):
                has_gradient.update(layer.outputs)
            for entry in layer.outputs:
                if layer.operator and entry not in outputs:
                    total += network.size_bytes(entry) * (1 + (entry in has_gradient))
        return total

    @cached_property
    def copies(self) -> list[CopyRecord]:
        kept = self.executable.assignment.kept_copies
        copies = []
        for number, operation in enumerate(self.executable.lowered.operations):
            if isinstance(operation.step, Copy) and operation.step in kept:
                copies.append(_record_copy(number, operation, kept[operation.step].value))
            elif operation.why_copied:
                copies.append(_record_copy(number, operation, operation.why_copied))
        return copies


def _record_copy(number: int, operation: Operation, reason: str) -> CopyRecord:
    (source,), (destination,) = operation.step.all_reads, operation.step.all_writes
    kind: CopyKind = "array" if destination.tensor.external else "layout"
    return CopyRecord(
        step=number,
        kind=kind if operation.concat_input is None else "concat",
        source=source.tensor.name if operation.concat_input is None else operation.concat_input,
        destination=destination.tensor.name,
        size_bytes=operation.copied_bytes,
        reason=reason,
    )
