"""The figures of a plan that need no look at single tensors, each worked out on first use."""

from math import prod

import numpy as np

from backends.forking import cached_property
from backends.instructions import Map
from backends.sizes import capacities
from graphc._compiler.lowering import Job
from graphc._compiler.primitives.boundary import Array, Role
from graphc._network.layers import Entry
from graphc._reports.document import CopyKind, CopyRecord
from graphc._runtime.blueprint import Blueprint
from planner.schedule import Copy


class Figures:
    """A blueprint as it is now. It may compile other modes later, and these do not follow."""

    def __init__(self, blueprint: Blueprint, spare_bytes: int) -> None:
        self.blueprint = blueprint
        self.mode = blueprint.largest_mode
        self.program = blueprint.compiled(self.mode)
        self.array_bytes = blueprint.array_bytes()
        if blueprint.pack_bytes:
            self.array_bytes[Array(Role.PACK, "packed weights")] = blueprint.pack_bytes
        if spare_bytes:
            self.array_bytes[Array(Role.SPARE, "kept for other shapes")] = spare_bytes

    @property
    def total_bytes(self) -> int:
        return self.program.layout.arena_bytes + sum(self.array_bytes.values())

    @cached_property
    def naive_bytes(self) -> int:
        """A buffer for each operator's result, and another for its gradient if it leads to one."""
        network = self.blueprint.network
        outputs = set(network.outputs)
        has_gradient: set[Entry] = {network.arguments[name] for name in self.blueprint.requests}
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
        kept = self.program.layout.kept_copies
        copies = []
        for number, job in enumerate(self.program.lowered.jobs):
            if isinstance(job.step, Copy) and job.step in kept:
                copies.append(_record_copy(number, job, kept[job.step].value))
            elif job.why_copied:
                copies.append(_record_copy(number, job, job.why_copied))
        return copies


def _record_copy(number: int, job: Job, reason: str) -> CopyRecord:
    instruction = job.instruction
    assert isinstance(instruction, Map)
    (source,), (destination,) = job.step.all_reads, job.step.all_writes
    kind: CopyKind = "array" if destination.tensor.external else "layout"
    return CopyRecord(
        step=number,
        kind=kind if job.joins is None else "concat",
        source=source.tensor.name if job.joins is None else job.joins,
        destination=destination.tensor.name,
        size_bytes=prod(capacities(instruction.sink.shape)) * np.dtype(instruction.dtype).itemsize,
        reason=reason,
    )
