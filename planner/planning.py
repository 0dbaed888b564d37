"""The planner's entry point, which assigns buffers to a schedule.

1. Choose aliases, which group the tensors into regions.
2. Give each region a lifetime, from the first use of any member to the last.
3. Pack the regions into one arena.
4. Verify the result with code that shares none of that logic.
"""

from collections import defaultdict

from planner.aliasing import choose_aliases
from planner.assignment import BufferAssignment, Region
from planner.packing import Block, height, live_sizes, pack, stack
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
    aliases = choose_aliases(schedule, elide_copies=elide_copies, overwrite=overwrite)
    uses = _uses(schedule)
    placements = {tensor: aliases.placement(tensor) for tensor in uses}

    members: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor, placement in placements.items():
        if not placement.tensor.external:
            members[placement.tensor].append(tensor)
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
        placements=placements,
        regions={
            owner: Region(offset, block.size, block.start, block.end, tuple(members[owner]))
            for owner, block, offset in zip(members, blocks, offsets, strict=True)
        },
        kept_copies=aliases.kept_copies,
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
