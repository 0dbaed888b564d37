"""Decides which tensors share storage.

A region is the storage of one tensor, its owner, and other tensors may live inside it. Each
tensor has exactly one home. There are two ways to move in: the source of a copy is made at the
destination, or a result overwrites an operand that nothing will read again.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum

from planner.footprint import Footprint
from planner.schedule import Compute, Copy, Part, Schedule, Tensor


class Refusal(Enum):
    """Why a copy has to run."""

    SWITCHED_OFF = "sharing is switched off"
    EXTERNAL = "the source is a bound array, which never moves"
    PARTIAL = "the source is a slice of another tensor"
    HOUSED = "the source already lives in another place"
    CONTIGUOUS = "the source is also reshaped, so it cannot have gaps"
    TWO_PITCHES = "the destination is itself a slice along another axis"


@dataclass
class Sharing:
    """Where tensors live. One that is not in `homes` owns a region."""

    homes: dict[Tensor, Part] = field(default_factory=dict)
    refusals: dict[Copy, Refusal] = field(default_factory=dict)

    def home(self, tensor: Tensor) -> Part:
        """The owner of the tensor's region, and the tensor's bytes in it."""
        return self.homes.get(tensor) or tensor.whole

    def cover(self, part: Part) -> Part:
        """Bytes of a region that include all of `part`."""
        home = self.home(part.tensor)
        return Part(home.tensor, home.footprint.cover(part.footprint))

    def select(self, part: Part) -> Part | None:
        """The bytes of a region that are exactly `part`, if a footprint can describe them."""
        home = self.home(part.tensor)
        footprint = home.footprint.select(part.footprint)
        return Part(home.tensor, footprint) if footprint else None


def choose_sharing(schedule: Schedule, *, elide_copies: bool, overwrite: bool) -> Sharing:
    sharing = Sharing()
    # Backwards, so that a destination has its final home before anything moves into it.
    for step in reversed(schedule.steps):
        if isinstance(step, Copy):
            outcome = _place(step, schedule, sharing) if elide_copies else Refusal.SWITCHED_OFF
            if isinstance(outcome, Refusal):
                sharing.refusals[step] = outcome
            else:
                sharing.homes[step.source.tensor] = outcome
    if overwrite:
        _Overwriter(schedule, sharing).run()
    return sharing


def _place(copy: Copy, schedule: Schedule, sharing: Sharing) -> Part | Refusal:
    source = copy.source.tensor
    if source.external:
        return Refusal.EXTERNAL
    if copy.source != source.whole:
        return Refusal.PARTIAL
    if source in sharing.homes:
        return Refusal.HOUSED
    place = sharing.select(copy.destination)
    if place is None:
        return Refusal.TWO_PITCHES
    if place.footprint.rows > 1 and source in schedule.contiguous:
        return Refusal.CONTIGUOUS
    return place


class _Overwriter:
    """Walks the schedule and lets results take the bytes of operands that die with the step."""

    def __init__(self, schedule: Schedule, sharing: Sharing) -> None:
        self.schedule, self.sharing = schedule, sharing
        self.last_reads: dict[Tensor, dict[Part, int]] = defaultdict(dict)
        for index, step in enumerate(schedule.steps):
            for part in step.all_reads:
                self.last_reads[part.tensor][part] = index
        # For each region, the bytes that are still to be read, and the last step that does.
        self.wanted: dict[Tensor, list[tuple[Footprint, int]]] = defaultdict(list)
        self.latest_tenants: dict[Tensor, Tensor] = {}
        for tensor in list(self.last_reads):
            self._want(tensor)

    def _want(self, tensor: Tensor) -> None:
        for part, last_read in self.last_reads[tensor].items():
            place = self.sharing.cover(part)
            self.wanted[place.tensor].append((place.footprint, last_read))

    def run(self) -> None:
        for index, step in enumerate(self.schedule.steps):
            if not isinstance(step, Compute):
                continue
            taken: list[Part] = []
            for written in step.streamed_writes:
                result = written.tensor
                if result.external or result in self.sharing.homes or written != result.whole:
                    continue
                for operand in step.streamed_reads:
                    place = self.sharing.select(operand)
                    if place and self._suits(place, result) and self._dies(place, index, taken):
                        self.sharing.homes[result] = place
                        self.latest_tenants[place.tensor] = result
                        self._want(result)
                        taken.append(place)
                        break

    def _suits(self, place: Part, result: Tensor) -> bool:
        region = place.tensor
        return (
            not region.external
            and place.footprint.size_bytes == result.size_bytes
            and (place.footprint.rows == 1 or result not in self.schedule.contiguous)
            # A slice keeps its whole region alive, which a small result is not worth. A gradient
            # that narrows layer by layer passes, as each is most of the one before.
            and 2 * result.size_bytes > self.latest_tenants.get(region, region).size_bytes
        )

    def _dies(self, place: Part, index: int, taken: list[Part]) -> bool:
        step = self.schedule.steps[index]
        assert isinstance(step, Compute)
        region = place.tensor
        wanted = self.wanted[region] = [pair for pair in self.wanted[region] if pair[1] >= index]
        others = [*taken, *map(self.sharing.cover, step.reads)]
        others += [
            self.sharing.cover(part)
            for part in step.streamed_reads
            if self.sharing.select(part) != place
        ]
        needed = [footprint for footprint, last_read in wanted if last_read > index]
        needed += [other.footprint for other in others if other.tensor is region]
        return not any(place.footprint.overlaps(footprint) for footprint in needed)
