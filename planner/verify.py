"""Checks that a buffer assignment lets every read see the value that the schedule means.

It trusts none of the planner's lifetimes or reasons. It takes only addresses from the assignment,
and works out from reads and writes what has to survive, and for how long.
"""

from bisect import bisect
from collections import defaultdict
from itertools import combinations

from planner.assignment import BufferAssignment
from planner.footprint import Footprint
from planner.schedule import Compute, Copy, Part, Schedule, Step, Tensor


class UnsoundPlanError(AssertionError):
    """A fault of the planner, never of the user."""


def verify(schedule: Schedule, assignment: BufferAssignment) -> None:
    _check_bounds(schedule, assignment)
    _check_regions_disjoint(schedule, assignment)
    _check_values_survive(schedule, assignment)


def _check_bounds(schedule: Schedule, assignment: BufferAssignment) -> None:
    for tensor, placement in assignment.placements.items():
        owner, footprint = placement.tensor, placement.footprint
        if footprint.size_bytes != tensor.size_bytes:
            raise UnsoundPlanError(f"the placement of {tensor.name} has the wrong size")
        if footprint.offset_bytes < 0 or footprint.end_bytes > owner.size_bytes:
            raise UnsoundPlanError(f"{tensor.name} reaches outside {owner.name}")
        if tensor.external and placement != tensor.whole:
            raise UnsoundPlanError(f"{tensor.name} is external but was moved")
        if footprint.rows > 1 and tensor in schedule.contiguous:
            raise UnsoundPlanError(f"{tensor.name} must be contiguous but has gaps")
    for owner, region in assignment.regions.items():
        if not 0 <= region.offset_bytes <= assignment.arena_bytes - owner.size_bytes:
            raise UnsoundPlanError(f"{owner.name} reaches outside the arena")
        if region.offset_bytes + owner.size_bytes <= assignment.results_offset_bytes:
            is_misplaced = owner.external
        else:
            straddles = region.offset_bytes < assignment.results_offset_bytes
            is_misplaced = straddles or owner in schedule.pinned
        if is_misplaced:
            raise UnsoundPlanError(f"{owner.name} is on the wrong side of the results' boundary")


def _check_regions_disjoint(schedule: Schedule, assignment: BufferAssignment) -> None:
    """From the first use of a region to the last, no other region shares a byte with it."""
    used = [
        dict.fromkeys(_owner(assignment, part) for part in step.all_reads + step.all_writes)
        for step in schedule.steps
    ]
    last_use = {owner: index for index, owners in enumerate(used) for owner in owners}
    last_use |= dict.fromkeys(schedule.results, len(used))

    def offset(owner: Tensor) -> int:
        return assignment.regions[owner].offset_bytes

    in_use: list[Tensor] = []  # by offset
    for index, owners in enumerate(used):
        in_arena = [owner for owner in owners if not owner.external or owner in assignment.regions]
        for owner in in_arena:
            position = bisect(in_use, offset(owner), key=offset)
            if position and in_use[position - 1] is owner:
                continue
            in_use.insert(position, owner)
            for lower, upper in combinations(in_use[max(position - 1, 0) : position + 2], 2):
                if offset(lower) + lower.size_bytes > offset(upper):
                    raise UnsoundPlanError(
                        f"{lower.name} and {upper.name} overlap at {schedule.steps[index].label}"
                    )
        for owner in in_arena:
            if last_use[owner] == index:
                del in_use[bisect(in_use, offset(owner), key=offset) - 1]


def _check_values_survive(schedule: Schedule, assignment: BufferAssignment) -> None:
    """Within a region, no write lands on bytes of another tensor that are yet to be read."""
    end = len(schedule.steps)
    last_reads: dict[Tensor, dict[Part, int]] = defaultdict(dict)
    for index, step in enumerate(schedule.steps):
        for part in step.all_reads:
            last_reads[part.tensor][part] = index
    # By region, the parts that hold a value, with their bytes and the last step that needs them.
    needed: dict[Tensor, list[tuple[Part, Footprint, int]]] = defaultdict(list)
    defined: set[Tensor] = set()

    def define(tensor: Tensor) -> None:
        if tensor not in defined:
            defined.add(tensor)
            reads = {tensor.whole: end} if tensor.external else last_reads[tensor]
            needed[assignment.placements[tensor].tensor] += [
                (part, _bytes(assignment, part), last_read) for part, last_read in reads.items()
            ]

    copied_into = {step.destination.tensor for step in schedule.steps if isinstance(step, Copy)}
    for tensor in assignment.placements:
        if tensor.external and tensor not in copied_into:
            define(tensor)
    for index, step in enumerate(schedule.steps):
        for part in step.all_reads:
            if part.tensor not in defined:
                raise UnsoundPlanError(
                    f"{step.label} reads {part.tensor.name} before it is defined"
                )
        if isinstance(step, Copy) and step not in assignment.kept_copies:
            if not _coincide(assignment, step.source, step.destination):
                raise UnsoundPlanError(f"{step.label} is elided, but its source is elsewhere")
        else:
            _check_writes(step, index, assignment, needed)
        for part in step.all_writes:
            define(part.tensor)


def _check_writes(
    step: Step,
    index: int,
    assignment: BufferAssignment,
    needed: dict[Tensor, list[tuple[Part, Footprint, int]]],
) -> None:
    for first, second in combinations(step.all_writes, 2):
        same_region = _owner(assignment, first) is _owner(assignment, second)
        if same_region and _bytes(assignment, first).overlaps(_bytes(assignment, second)):
            raise UnsoundPlanError(f"{step.label} writes two tensors to the same bytes")
    for written in step.all_writes:
        owner, target = _owner(assignment, written), _bytes(assignment, written)
        needed[owner] = [entry for entry in needed[owner] if entry[2] >= index]
        for part, footprint, last_read in needed[owner]:
            if part.tensor is written.tensor or not footprint.overlaps(target):
                continue
            is_in_place = (
                last_read == index
                and isinstance(step, Compute)
                and written in step.elementwise_writes
                and part not in step.reads
                and _coincide(assignment, part, written)
            )
            if not is_in_place:
                raise UnsoundPlanError(
                    f"{step.label} writes {written.tensor.name} over {part.tensor.name}, "
                    "which is still needed"
                )


def _owner(assignment: BufferAssignment, part: Part) -> Tensor:
    return assignment.placements[part.tensor].tensor


def _bytes(assignment: BufferAssignment, part: Part) -> Footprint:
    return assignment.placements[part.tensor].footprint.cover(part.footprint)


def _coincide(assignment: BufferAssignment, first: Part, second: Part) -> bool:
    one, other = assignment.placements[first.tensor], assignment.placements[second.tensor]
    footprint = one.footprint.select(first.footprint)
    return (
        one.tensor is other.tensor
        and footprint is not None
        and footprint == other.footprint.select(second.footprint)
    )
