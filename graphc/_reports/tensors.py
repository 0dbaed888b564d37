"""The story of each tensor in the arena: where it lies, how long its value is needed, and why."""

from collections.abc import Sequence

from graphc._compiler.graph import Phase
from graphc._compiler.lowering import Job
from graphc._compiler.pipeline import Compiled
from graphc._reports.document import RegionRecord, TensorRecord, TensorRole
from planner.schedule import Copy, Tensor


def record_arena(program: Compiled) -> tuple[list[RegionRecord], list[TensorRecord]]:
    layout, jobs = program.layout, program.lowered.jobs
    members = [tensor for region in layout.regions.values() for tensor in region.members]
    numbers = {tensor: number for number, tensor in enumerate(members)}
    concats = _enclosing_concats(program)
    lifetimes = _lifetimes(jobs, concats)

    def record(tensor: Tensor) -> TensorRecord:
        home, lifetime = layout.homes[tensor], lifetimes[tensor]
        maker = jobs[lifetime.start]
        role = _role(tensor, maker, jobs[lifetime[-1]])
        contents = None if role == "scratch" else program.lowered.storage.contents[tensor]
        return TensorRecord(
            layer=tensor.name if contents else maker.step.label,
            role=role,
            shape=list(contents.shape) if contents else None,
            dtype=contents.dtype if contents else None,
            size_bytes=tensor.size_bytes,
            offset_bytes=layout.regions[home.tensor].offset_bytes + home.footprint.offset_bytes,
            rows=home.footprint.rows,
            pitch_bytes=home.footprint.pitch_bytes,
            start=lifetime.start,
            end=lifetime.stop,
            inside=numbers[concats[tensor]] if tensor in concats else None,
        )

    regions = [
        RegionRecord(
            offset_bytes=region.offset_bytes,
            size_bytes=region.size_bytes,
            start=region.start,
            end=region.end,
            members=[numbers[tensor] for tensor in region.members],
        )
        for region in layout.regions.values()
    ]
    return regions, [record(tensor) for tensor in members]


def _enclosing_concats(program: Compiled) -> dict[Tensor, Tensor]:
    """The tensors that are made inside another, in the order of the copies that this avoids."""
    return {
        job.step.source.tensor: job.step.destination.tensor
        for job in program.lowered.jobs
        if isinstance(job.step, Copy) and not program.runs(job)
    }


def _lifetimes(jobs: Sequence[Job], concats: dict[Tensor, Tensor]) -> dict[Tensor, range]:
    first: dict[Tensor, int] = {}
    last: dict[Tensor, int] = {}
    for number, job in enumerate(jobs):
        for part in job.step.all_reads + job.step.all_writes:
            first.setdefault(part.tensor, number)
            last[part.tensor] = number
    # Reading a concat reads its members. Outer concats come later, so they are settled first.
    for member, concat in reversed(concats.items()):
        last[member] = max(last[member], last[concat])
    return {tensor: range(first[tensor], last[tensor] + 1) for tensor in first}


def _role(tensor: Tensor, maker: Job, last_reader: Job) -> TensorRole:
    if tensor is maker.scratch:
        return "scratch"
    if maker.is_recomputed:
        return "recomputed"
    if maker.phase is Phase.BACKWARD:
        return "backward"
    return "saved" if last_reader.phase is Phase.BACKWARD else "temporary"
