"""The facts of a plan, in plain numbers and the user's layer names. Reports read only these."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from backends.instructions import Map
from backends.sizes import capacities
from graphc._compiler.pipeline import Compiled
from graphc._network.layers import Entry
from graphc._runtime.blueprint import Blueprint
from planner.schedule import Copy


@dataclass(frozen=True)
class Region:
    """A range of the arena, reserved for the steps in `lifetime`.

    `members` names the layers whose tensors lie in it, in the order that they are made. A tensor
    of a layer's backward pass is called `LAYER_backward`.
    """

    offset_bytes: int
    size_bytes: int
    lifetime: range
    members: tuple[str, ...]


@dataclass(frozen=True)
class ConcatCopy:
    """An input that is copied into a concat on every step, and why."""

    source: str
    concat: str
    size_bytes: int
    reason: str


@dataclass(frozen=True)
class Figures:
    title: str
    arena_bytes: int
    lower_bound_bytes: int
    naive_bytes: int
    array_bytes: Mapping[str, int]  # by role
    regions: tuple[Region, ...]
    copies: tuple[ConcatCopy, ...]
    peak_layer: str

    @property
    def total_bytes(self) -> int:
        return self.arena_bytes + sum(self.array_bytes.values())


def gather_figures(blueprint: Blueprint) -> Figures:
    mode = blueprint.largest_mode
    program = blueprint.compiled(mode)
    layout, jobs = program.layout, program.lowered.jobs
    array_bytes: Counter[str] = Counter()
    for array, entry in blueprint.arrays().items():
        array_bytes[array.role.value] += blueprint.network.size_bytes(entry)
    regions = tuple(
        Region(
            region.offset_bytes,
            region.size_bytes,
            range(region.start, region.end),
            tuple(member.name for member in region.members),
        )
        for region in layout.regions.values()
    )
    return Figures(
        title=f"{'training' if mode.is_train else 'inference'} on {blueprint.context}",
        arena_bytes=layout.arena_bytes,
        lower_bound_bytes=layout.lower_bound_bytes,
        naive_bytes=_naive_bytes(blueprint),
        array_bytes=array_bytes,
        regions=regions,
        copies=_concat_copies(program),
        peak_layer=jobs[layout.peak_step].step.label,
    )


def _naive_bytes(blueprint: Blueprint) -> int:
    """A buffer for each result of an operator, and another for its gradient if it leads to one."""
    network = blueprint.network
    outputs = set(network.outputs)
    has_gradient: set[Entry] = {network.arguments[name] for name in blueprint.requests}
    total = 0
    for layer in network.layers:
        if not has_gradient.isdisjoint(layer.inputs):
            has_gradient.update(layer.outputs)
        for entry in layer.outputs:
            if layer.operator and entry not in outputs:
                total += network.size_bytes(entry) * (1 + (entry in has_gradient))
    return total


def _concat_copies(program: Compiled) -> tuple[ConcatCopy, ...]:
    copies = []
    for job in program.lowered.jobs:
        if job.joins is None or not program.runs(job):
            continue
        step, instruction = job.step, job.instruction
        reason = (
            program.layout.kept_copies[step].value if isinstance(step, Copy) else job.why_copied
        )
        assert isinstance(instruction, Map)
        assert reason
        size_bytes = prod(capacities(instruction.sink.shape)) * np.dtype(instruction.dtype).itemsize
        copies.append(ConcatCopy(job.joins, step.label, size_bytes, reason))
    return tuple(copies)
