"""Finds the launches whose order matters, from the bytes that their views span."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from backends.cuda.launches import Launch
from backends.cuda.params import Address
from backends.devices import Memory, address_of
from backends.sizes import capacities
from backends.views import View

# For a buffer that shares memory with others, the first of those and its own offset in bytes.
Aliases = Mapping[str, tuple[str, int]]
_Spans = dict[str, list[tuple[float, float]]]  # by buffer, each from a byte up to another


def find_aliases(buffers: Mapping[str, Memory]) -> Aliases:
    """One array may be bound under several names, and two arrays may overlap."""
    aliases, first, first_address, end = {}, "", 0, 0
    for address, name in sorted((address_of(memory), name) for name, memory in buffers.items()):
        if address < end:
            aliases[name] = first, address - first_address
        else:
            first, first_address = name, address
        end = max(end, address + buffers[name].nbytes)
    return aliases


@dataclass
class Footprint:
    """What some launches may read and write at any batch size. A view counts with its gaps."""

    reads: _Spans = field(default_factory=dict)
    writes: _Spans = field(default_factory=dict)

    @staticmethod
    def of(launch: Launch, aliases: Aliases) -> Footprint:
        footprint = Footprint()
        for leaf in launch.params.leaves():
            if isinstance(leaf, Address):
                buffer, offset_bytes = aliases.get(leaf.view.buffer, (leaf.view.buffer, 0))
                start, end = _span(leaf.view)
                spans = footprint.writes if leaf.is_written else footprint.reads
                spans.setdefault(buffer, []).append((start + offset_bytes, end + offset_bytes))
        return footprint

    def add(self, other: Footprint) -> None:
        for own, others in (self.reads, other.reads), (self.writes, other.writes):
            for buffer, spans in others.items():
                own.setdefault(buffer, []).extend(spans)

    def conflicts_with(self, other: Footprint) -> bool:
        """Whether either writes a byte that the other reads or writes."""
        return (
            _overlap(self.reads, other.writes)
            or _overlap(self.writes, other.reads)
            or _overlap(self.writes, other.writes)
        )


def _span(view: View) -> tuple[float, float]:
    if not isinstance(view.offset, int):
        return -inf, inf
    axes = zip(capacities(view.shape), view.strides, strict=True)
    reaches = [(size - 1) * stride for size, stride in axes]
    lowest = view.offset + sum(reach for reach in reaches if reach < 0)
    highest = view.offset + sum(reach for reach in reaches if reach > 0)
    return lowest * view.item_bytes, (highest + 1) * view.item_bytes


def _overlap(left: _Spans, right: _Spans) -> bool:
    return any(
        start < other_end and other_start < end
        for buffer, spans in left.items()
        for other_start, other_end in right.get(buffer, ())
        for start, end in spans
    )
