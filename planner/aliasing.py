"""Decides which tensors alias each other.

A region is the memory of one tensor, its owner, and other tensors may be placed inside it. Each
tensor has exactly one placement. An alias arises in one of two ways:

- Copy elision: the source of a copy is placed at its destination, so the copy need not run.
- An in-place write: a result is placed over an operand that nothing will read again.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum

from planner.footprint import Footprint
from planner.schedule import Compute, Copy, Part, Schedule, Tensor


class CopyReason(Enum):
    """Why a copy cannot be elided, in the words that a plan shows its user."""

    SWITCHED_OFF = "sharing is switched off"
    EXTERNAL = "the source is a bound array, which never moves"
    PARTIAL = "the source is a slice of another tensor"
    ALREADY_PLACED = "the source already lives in another place"
    CONTIGUOUS = "the source is also reshaped, so it cannot have gaps"
    TWO_PITCHES = "the destination is itself a slice along another axis"


@dataclass
class Aliases:
    """A tensor that is not in `placements` owns a region."""

    placements: dict[Tensor, Part] = field(default_factory=dict)
    kept_copies: dict[Copy, CopyReason] = field(default_factory=dict)

    def placement(self, tensor: Tensor) -> Part:
        """The owner of the tensor's region, and the tensor's bytes in it."""
        return self.placements.get(tensor) or tensor.whole

    def cover(self, part: Part) -> Part:
        """Bytes of a region that include all of `part`."""
        placement = self.placement(part.tensor)
        return Part(placement.tensor, placement.footprint.cover(part.footprint))

    def select(self, part: Part) -> Part | None:
        """The bytes of a region that are exactly `part`, if a footprint can describe them."""
        placement = self.placement(part.tensor)
        footprint = placement.footprint.select(part.footprint)
        return Part(placement.tensor, footprint) if footprint else None


def choose_aliases(schedule: Schedule, *, elide_copies: bool, overwrite: bool) -> Aliases:
    aliases = Aliases()
    # Going backwards, a destination has its final placement before anything is placed inside it.
    for step in reversed(schedule.steps):
        if isinstance(step, Copy):
            outcome = _elide(step, schedule, aliases) if elide_copies else CopyReason.SWITCHED_OFF
            if isinstance(outcome, CopyReason):
                aliases.kept_copies[step] = outcome
            else:
                aliases.placements[step.source.tensor] = outcome
    if overwrite:
        _InPlacePass(schedule, aliases).run()
    return aliases


def _elide(copy: Copy, schedule: Schedule, aliases: Aliases) -> Part | CopyReason:
    """The placement of the source that makes the copy unnecessary, or why there is none."""
    source = copy.source.tensor
    if source.external:
        return CopyReason.EXTERNAL
    if copy.source != source.whole:
        return CopyReason.PARTIAL
    if source in aliases.placements:
        return CopyReason.ALREADY_PLACED
    place = aliases.select(copy.destination)
    if place is None:
        return CopyReason.TWO_PITCHES
    if place.footprint.rows > 1 and source in schedule.contiguous:
        return CopyReason.CONTIGUOUS
    return place


class _InPlacePass:
    """Places each elementwise result over an operand that is dead after the step, if it can."""

    def __init__(self, schedule: Schedule, aliases: Aliases) -> None:
        self.schedule, self.aliases = schedule, aliases
        self.last_reads: dict[Tensor, dict[Part, int]] = defaultdict(dict)
        for index, step in enumerate(schedule.steps):
            for part in step.all_reads:
                self.last_reads[part.tensor][part] = index
        # By a region's owner: the bytes that are still to be read, and the last step that does.
        self.live: dict[Tensor, list[tuple[Footprint, int]]] = defaultdict(list)
        self.latest_results: dict[Tensor, Tensor] = {}  # by owner: the last one written in place
        for tensor in list(self.last_reads):
            self._mark_live(tensor)

    def _mark_live(self, tensor: Tensor) -> None:
        for part, last_read in self.last_reads[tensor].items():
            place = self.aliases.cover(part)
            self.live[place.tensor].append((place.footprint, last_read))

    def run(self) -> None:
        for index, step in enumerate(self.schedule.steps):
            if not isinstance(step, Compute):
                continue
            taken: list[Part] = []
            for written in step.elementwise_writes:
                result = written.tensor
                if result.external or result in self.aliases.placements or written != result.whole:
                    continue
                for operand in step.elementwise_reads:
                    place = self.aliases.select(operand)
                    if place and self._fits(place, result) and self._is_dead(place, index, taken):
                        self.aliases.placements[result] = place
                        self.latest_results[place.tensor] = result
                        self._mark_live(result)
                        taken.append(place)
                        break

    def _fits(self, place: Part, result: Tensor) -> bool:
        owner = place.tensor
        return (
            not owner.external
            and place.footprint.size_bytes == result.size_bytes
            and (place.footprint.rows == 1 or result not in self.schedule.contiguous)
            and (result.size_bytes == owner.size_bytes or result not in self.schedule.exact)
            # A result in a slice keeps the whole region live, which a small one is not worth. It
            # is compared with the region's previous result, and not with the region, so that a
            # gradient that narrows a little at each layer stays in place all the way.
            and 2 * result.size_bytes > self.latest_results.get(owner, owner).size_bytes
        )

    def _is_dead(self, place: Part, index: int, taken: list[Part]) -> bool:
        """Whether only this step's elementwise read of exactly these bytes still needs them.

        `taken` are the places of the step's other results.
        """
        step = self.schedule.steps[index]
        assert isinstance(step, Compute)
        owner = place.tensor
        live = self.live[owner] = [pair for pair in self.live[owner] if pair[1] >= index]
        others = [*taken, *map(self.aliases.cover, step.reads)]
        others += [
            self.aliases.cover(part)
            for part in step.elementwise_reads
            if self.aliases.select(part) != place
        ]
        needed = [footprint for footprint, last_read in live if last_read > index]
        needed += [other.footprint for other in others if other.tensor is owner]
        return not any(place.footprint.overlaps(footprint) for footprint in needed)
