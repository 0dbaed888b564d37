"""One attempt at a packing: blocks settle, one by one, into the valleys of a skyline.

Picture steps across and offsets up. The skyline is the outline of all that has been placed, and a
valley is a flat stretch of it with higher ground on both sides. A valley takes the best waiting
block that fits between its walls. If none fits, it is given up and filled to its lower wall.
Nothing ever goes under the skyline, so blocks that are live together cannot overlap.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# A page's bit sets take memory quadratic in its size, and a wide valley glances at every page.
_BLOCKS_PER_PAGE = 1024
_NONE = -1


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
    waiting = _Waiting(starts, ends, snug=snug)
    skyline = _Skyline(width=max(ends), wall_level=sum(sizes) + 1)
    levels: dict[int, int] = {}
    while len(levels) < len(order):
        start, end, level = skyline.cut_valley()
        rank = waiting.take(start, end)
        if rank == _NONE:
            skyline.mend(start, end, skyline.lower_wall())
        else:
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


class _Waiting:
    """The blocks that have no offset yet, in pages of blocks that start near each other."""

    def __init__(self, starts: list[int], ends: list[int], *, snug: bool) -> None:
        by_start = sorted(range(len(starts)), key=starts.__getitem__)
        self._pages = [
            _Page(sorted(by_start[first : first + _BLOCKS_PER_PAGE]), starts, ends)
            for first in range(0, len(starts), _BLOCKS_PER_PAGE)
        ]
        self._first_starts = [min(page.starting_at) for page in self._pages]
        self._last_starts = [max(page.starting_at) for page in self._pages]
        self._snug = snug

    def take(self, start: int, end: int) -> int:
        """Removes the best block that lives within [start, end). Returns its rank, or `_NONE`."""
        first, stop = bisect_left(self._last_starts, start), bisect_left(self._first_starts, end)
        best_walls, best_rank, best_page = 0, _NONE, None
        for page in self._pages[first:stop]:
            if self._snug and (start in page.starting_at or end in page.ending_at):
                walls, rank = page.snuggest(start, end)
            elif page.top_rank > best_rank and not best_walls:
                walls, rank = 0, page.highest(page.within(start, end))
            else:
                continue
            if (walls, rank) > (best_walls, best_rank):
                best_walls, best_rank, best_page = walls, rank, page
        if best_page:
            best_page.remove(best_rank)
        return best_rank


class _Page:
    """Some blocks, with each set of them as the bits of an integer, in order of rank.

    So one `&` tests all of them at once, and `bit_length` finds the most urgent that passed.
    """

    def __init__(self, ranks: list[int], starts: list[int], ends: list[int]) -> None:
        self._ranks = [_NONE, *ranks]  # by the bit length of a set
        self._waiting = (1 << len(ranks)) - 1
        self.top_rank = ranks[-1]
        self.starting_at = _sets_by_step([starts[rank] for rank in ranks])
        self.ending_at = _sets_by_step([ends[rank] for rank in ranks])
        self._starts, self._ends = list(self.starting_at), list(self.ending_at)
        self._started = list(accumulate(self.starting_at.values(), or_, initial=0))
        self._ended = list(accumulate(self.ending_at.values(), or_, initial=0))

    def within(self, start: int, end: int) -> int:
        """The set of waiting blocks that live within [start, end)."""
        too_early = self._started[bisect_left(self._starts, start)]
        return self._waiting & self._ended[bisect_right(self._ends, end)] & ~too_early

    def highest(self, members: int) -> int:
        return self._ranks[members.bit_length()]

    def snuggest(self, start: int, end: int) -> tuple[int, int]:
        """The most walls that a block within [start, end) touches, and the best that does."""
        fitting = self.within(start, end)
        left = fitting & self.starting_at.get(start, 0)
        right = fitting & self.ending_at.get(end, 0)
        if both := left & right:
            return 2, self.highest(both)
        if either := left | right:
            return 1, self.highest(either)
        return 0, self.highest(fitting)

    def remove(self, rank: int) -> None:
        self._waiting ^= 1 << (bisect_left(self._ranks, rank) - 1)
        self.top_rank = self.highest(self._waiting)


def _sets_by_step(steps: list[int]) -> dict[int, int]:
    """Each step, in rising order, with the set of the places where it occurs."""
    sets: dict[int, int] = defaultdict(int)
    for place, step in enumerate(steps):
        sets[step] |= 1 << place
    return {step: sets[step] for step in sorted(sets)}
