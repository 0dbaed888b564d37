"""What the planner is given: steps that read and write tensors.

A tensor is a string of bytes that gets its value once, from one Compute or from consecutive
Copy steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from planner.footprint import Footprint


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    size_bytes: int
    external: bool = False  # lives outside the arena, before and after the schedule
    whole: Part = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "whole", Part(self, Footprint.run(0, self.size_bytes)))


@dataclass(frozen=True)
class Part:
    """Some bytes of a tensor."""

    tensor: Tensor
    footprint: Footprint


@dataclass(frozen=True, eq=False)
class Compute:
    """A step that must run.

    It visits its streamed reads and writes together, element by element, reading before it writes. So
    a streamed write may take the very bytes of a streamed read.
    """

    label: str
    reads: tuple[Part, ...] = ()
    writes: tuple[Part, ...] = ()
    streamed_reads: tuple[Part, ...] = ()
    streamed_writes: tuple[Part, ...] = ()

    @property
    def all_reads(self) -> tuple[Part, ...]:
        return self.reads + self.streamed_reads

    @property
    def all_writes(self) -> tuple[Part, ...]:
        return self.writes + self.streamed_writes


@dataclass(frozen=True, eq=False)
class Copy:
    """A byte-for-byte copy, which need not run if its source is made at its destination."""

    label: str
    source: Part
    destination: Part

    @property
    def all_reads(self) -> tuple[Part, ...]:
        return (self.source,)

    @property
    def all_writes(self) -> tuple[Part, ...]:
        return (self.destination,)


Step = Compute | Copy


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    contiguous: frozenset[Tensor] = frozenset()  # those that cannot be stored with gaps
