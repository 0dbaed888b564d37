"""One attempt at a packing: blocks settle, one by one, into the valleys of a skyline.

Picture steps across and offsets up. The skyline is the outline of all that has been placed, and a
valley is a flat stretch of it with higher ground on both sides. A valley takes the best waiting
block that fits between its walls. If none fits, it is given up and filled to its lower wall.
Nothing ever goes under the skyline, so blocks that are live together cannot overlap.
"""

from typing import NamedTuple

import numpy as np

from planner.waiting import NO_RANK, Integers, index


class Columns(NamedTuple):
    """At least one block, none of them empty, in steps that count from zero."""

    starts: Integers
    ends: Integers
    sizes: Integers


def settle(blocks: Columns, order: Integers, *, snug: bool) -> Integers:
    """The blocks' offsets. `order` lists their indices from the least urgent to the most.

    With `snug`, a block that touches more of a valley's walls goes before a more urgent one. That
    keeps the skyline in few pieces, but can leave a large block for last.
    """
    # From here on a block is known by its rank, which is its place in `order`.
    starts, ends, sizes = (column[order].tolist() for column in blocks)
    waiting = index(np.arange(len(order)), blocks.starts[order], blocks.ends[order])
    skyline = _Skyline(width=max(ends), wall_level=sum(sizes) + 1)
    levels: dict[int, int] = {}
    while len(levels) < len(order):
        start, end, level = skyline.cut_valley()
        _, rank = waiting.best_fit(start, end, snug)
        if rank == NO_RANK:
            skyline.mend(start, end, skyline.lower_wall())
        else:
            waiting.remove(rank, starts[rank], ends[rank])
            levels[rank] = level
            skyline.mend(ends[rank], end, level)
            skyline.mend(starts[rank], ends[rank], level + sizes[rank])
            skyline.mend(start, starts[rank], level)
    offsets = np.empty_like(order)
    offsets[order[list(levels)]] = list(levels.values())
    return offsets


class _Skyline:
    """Flat stretches `(start, end, level)`, in two stacks that meet at the latest valley.

    Work in one valley does not bear on another, so the nearest will do as well as the lowest. That
    needs no heap, and amortised constant time.
    """

    def __init__(self, width: int, wall_level: int) -> None:
        self._left = [(-1, 0, wall_level)]
        self._right = [(width, width + 1, wall_level), (0, width, 0)]

    def cut_valley(self) -> tuple[int, int, int]:
        """Walks downhill to a valley and removes it, which leaves a gap to `mend`."""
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

    def lower_wall(self) -> int:
        """The level of the lower side of the gap."""
        (_, _, left_level), (_, _, right_level) = self._left[-1], self._right[-1]
        return min(left_level, right_level)

    def mend(self, start: int, end: int, level: int) -> None:
        """Puts a stretch at the right end of the gap."""
        if start < end:
            self._right.append((start, end, level))
