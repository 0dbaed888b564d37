"""One packing, by the best-fit skyline heuristic for strip packing.

Picture steps across and offsets up, so that a block is a rectangle that can only move vertically.
The skyline is the top edge of all that has been placed, as horizontal segments. A valley is a
segment that is lower than both of its neighbours.

    while a block is unplaced:
        take a valley
        if an unplaced block's lifetime lies within the valley's steps:
            place the one with the highest priority on it, which raises that part of the skyline
        else:
            raise the valley to its lower neighbour, and waste the space below

Nothing is ever placed under the skyline, so blocks that are live together cannot overlap.
"""

from typing import NamedTuple

import numpy as np

from planner.unplaced import NO_BLOCK, Integers, build_index


class BlockArrays(NamedTuple):
    """At least one block, none of them empty, in steps that count from zero."""

    starts: Integers
    ends: Integers
    sizes: Integers


def place_blocks(blocks: BlockArrays, order: Integers, *, match_edges: bool) -> Integers:
    """The blocks' offsets. `order` lists their indices from the lowest priority to the highest.

    With `match_edges`, a block that starts or ends exactly where the valley does goes before one
    of higher priority. That keeps the skyline in few segments, but can leave a large block for
    last.
    """
    # From here on a block is identified by its priority, which is its position in `order`.
    starts, ends, sizes = (column[order].tolist() for column in blocks)
    unplaced = build_index(np.arange(len(order)), blocks.starts[order], blocks.ends[order])
    skyline = _Skyline(width=max(ends), sentinel_level=sum(sizes) + 1)
    levels: dict[int, int] = {}
    while len(levels) < len(order):
        start, end, level = skyline.pop_valley()
        _, block = unplaced.best_fit(start, end, match_edges)
        if block == NO_BLOCK:
            skyline.insert(start, end, skyline.lower_neighbour_level())
        else:
            unplaced.remove(block, starts[block], ends[block])
            levels[block] = level
            skyline.insert(ends[block], end, level)
            skyline.insert(starts[block], ends[block], level + sizes[block])
            skyline.insert(start, starts[block], level)
    offsets = np.empty_like(order)
    offsets[order[list(levels)]] = list(levels.values())
    return offsets


class _Skyline:
    """Segments `(start, end, level)` in a gap buffer: two stacks that meet at the latest valley.

    What is placed in one valley does not affect another, so the nearest valley does as well as the
    lowest. Finding it needs no heap, and takes amortised constant time.
    """

    def __init__(self, width: int, sentinel_level: int) -> None:
        self._left = [(-1, 0, sentinel_level)]
        self._right = [(width, width + 1, sentinel_level), (0, width, 0)]

    def pop_valley(self) -> tuple[int, int, int]:
        """Walks downhill to a valley and removes it. The caller fills the gap with `insert`."""
        left, right = self._left, self._right
        start, end, level = right.pop()
        while True:
            (left_start, _, left_level), (_, right_end, right_level) = left[-1], right[-1]
            if left_level == level:
                start = left_start
                left.pop()
            elif right_level == level:
                end = right_end
                right.pop()
            elif left_level < level:
                right.append((start, end, level))
                start, end, level = left.pop()
            elif right_level < level:
                left.append((start, end, level))
                start, end, level = right.pop()
            else:
                return start, end, level

    def lower_neighbour_level(self) -> int:
        """The lower of the levels on the two sides of the gap."""
        (_, _, left_level), (_, _, right_level) = self._left[-1], self._right[-1]
        return min(left_level, right_level)

    def insert(self, start: int, end: int, level: int) -> None:
        """Puts a segment at the right end of the gap, unless it is empty."""
        if start < end:
            self._right.append((start, end, level))
