"""The planner's entry point: regions, lifetimes, offsets, and a check of the result."""

from collections import defaultdict

from planner.assignment import BufferAssignment, Region
from planner.packing import Block, height, live_sizes, pack, stack
from planner.regions import choose_sharing
from planner.schedule import Schedule, Tensor
from planner.verify import verify


def plan_memory(
    schedule: Schedule,
    *,
    alignment_bytes: int,
    elide_copies: bool = True,
    overwrite: bool = True,
    reuse: bool = True,
) -> BufferAssignment:
    sharing = choose_sharing(schedule, elide_copies=elide_copies, overwrite=overwrite)
    uses = _uses(schedule)
    homes = {tensor: sharing.home(tensor) for tensor in uses}

    members: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor, home in homes.items():
        if not home.tensor.external:
            members[home.tensor].append(tensor)
    blocks = [
        Block(
            start=min(uses[tensor][0] for tensor in tensors),
            end=max(uses[tensor][-1] for tensor in tensors) + 1,
            size=owner.size_bytes + -owner.size_bytes % alignment_bytes,
        )
        for owner, tensors in members.items()
    ]
    offsets = pack(blocks) if reuse else stack(blocks)

    live_bytes = live_sizes(blocks)
    assignment = BufferAssignment(
        homes=homes,
        regions={
            owner: Region(offset, block.size, block.start, block.end, tuple(members[owner]))
            for owner, block, offset in zip(members, blocks, offsets, strict=True)
        },
        kept_copies=sharing.refusals,
        arena_bytes=height(blocks, offsets),
        lower_bound_bytes=max(live_bytes),
        peak_step=live_bytes.index(max(live_bytes)),
    )
    verify(schedule, assignment)
    return assignment


def _uses(schedule: Schedule) -> dict[Tensor, list[int]]:
    uses = defaultdict(list)
    for index, step in enumerate(schedule.steps):
        for part in step.all_reads + step.all_writes:
            uses[part.tensor].append(index)
    return uses
