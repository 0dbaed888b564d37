"""What the planner gives back."""

from collections.abc import Mapping
from dataclasses import dataclass

from planner.regions import Refusal
from planner.schedule import Copy, Part, Tensor


@dataclass(frozen=True)
class Region:
    """A range of the arena that is reserved for the steps [start, end)."""

    offset_bytes: int
    size_bytes: int
    start: int
    end: int
    members: tuple[Tensor, ...]


@dataclass(frozen=True)
class BufferAssignment:
    """Where every tensor of a schedule lives."""

    homes: Mapping[Tensor, Part]  # bytes of an external tensor, or of the owner of a region
    regions: Mapping[Tensor, Region]  # by owner
    kept_copies: Mapping[Copy, Refusal]  # every other Copy is skipped
    arena_bytes: int
    lower_bound_bytes: int
    peak_step: int
