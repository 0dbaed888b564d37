"""The planner's result."""

from collections.abc import Mapping
from dataclasses import dataclass

from planner.aliasing import CopyReason
from planner.schedule import Copy, Part, Tensor


@dataclass(frozen=True, slots=True)
class Region:
    """A range of the arena that is reserved for the steps [start, end), for aliased tensors."""

    offset_bytes: int
    size_bytes: int
    start: int
    end: int
    members: tuple[Tensor, ...]


@dataclass(frozen=True)
class BufferAssignment:
    """The address of every tensor of a schedule."""

    # Each tensor's bytes, within an external tensor or within the tensor that owns its region.
    placements: Mapping[Tensor, Part]
    regions: Mapping[Tensor, Region]  # by owner
    kept_copies: Mapping[Copy, CopyReason]  # every other Copy is elided
    arena_bytes: int
    lower_bound_bytes: int  # the total size of the regions that are live at `peak_step`
    peak_step: int
    # The arena's top part, from here up, is a buffer of its own, which the placed results fill.
    results_offset_bytes: int
