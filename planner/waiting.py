"""The blocks that have no offset yet, indexed to find the best that lives within some steps.

A block is known by its rank, and the highest rank is the most urgent.
Lifetimes are points (start, end) in a k-d tree, whose leaves are pages of up to a thousand blocks.
So the tree is only a few levels deep, and for most networks one page is all of it.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from operator import or_

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# (walls, rank): how many ends of the steps asked for a block touches, where that counts, and which
# block it is. Greater is better.
Fit = tuple[int, int]

NO_RANK = -1
NO_FIT: Fit = (0, NO_RANK)

_BLOCKS_PER_PAGE = 1024  # a page's memory is quadratic in this


class Waiting(ABC):
    """A node of the tree. Build one with `index`."""

    def __init__(self, ranks: Integers, starts: Integers, ends: Integers) -> None:
        self.top_rank = int(ranks[-1])
        self._first_start, self._last_start = int(starts.min()), int(starts.max())
        self._first_end, self._last_end = int(ends.min()), int(ends.max())

    @abstractmethod
    def best_fit(self, start: int, end: int, snug: bool) -> Fit:
        """The best block within [start, end), or `NO_FIT`. Walls count only if `snug`."""

    @abstractmethod
    def remove(self, rank: int, start: int, end: int) -> None:
        """Takes out the block of that rank and lifetime."""

    def ceiling(self, start: int, end: int, snug: bool) -> Fit:
        """No less than `best_fit`, and found at a glance."""
        if self.top_rank == NO_RANK or self._last_start < start or end < self._first_end:
            return NO_FIT
        walls = (self._first_start <= start) + (end <= self._last_end) if snug else 0
        return walls, self.top_rank


def index(ranks: Integers, starts: Integers, ends: Integers) -> Waiting:
    """A tree of at least one block. The three arrays run side by side, with `ranks` rising."""
    return (_Page if len(ranks) <= _BLOCKS_PER_PAGE else _Branch)(ranks, starts, ends)


class _Branch(Waiting):
    """Two halves, split by start or by end, whichever varies more."""

    def __init__(self, ranks: Integers, starts: Integers, ends: Integers) -> None:
        super().__init__(ranks, starts, ends)
        self._by_start = bool(np.ptp(starts) >= np.ptp(ends))
        steps = starts if self._by_start else ends
        early, late = np.array_split(np.argsort(steps, kind="stable"), 2)
        self._first_late = int(steps[late[0]]), int(ranks[late[0]])
        self._early, self._late = (
            index(ranks[half], starts[half], ends[half]) for half in (np.sort(early), np.sort(late))
        )

    def best_fit(self, start: int, end: int, snug: bool) -> Fit:
        first, second = self._early, self._late
        higher, lower = first.ceiling(start, end, snug), second.ceiling(start, end, snug)
        if higher < lower:
            first, second, higher, lower = second, first, lower, higher
        if higher == NO_FIT:
            return NO_FIT
        fit = first.best_fit(start, end, snug)
        return fit if fit >= lower else max(fit, second.best_fit(start, end, snug))

    def remove(self, rank: int, start: int, end: int) -> None:
        is_early = (start if self._by_start else end, rank) < self._first_late
        (self._early if is_early else self._late).remove(rank, start, end)
        self.top_rank = max(self._early.top_rank, self._late.top_rank)


class _Page(Waiting):
    """A leaf. A set of its blocks is the bits of an integer, in order of rank.

    So one `&` tests all of them at once, and `bit_length` finds the most urgent that passed.
    """

    def __init__(self, ranks: Integers, starts: Integers, ends: Integers) -> None:
        super().__init__(ranks, starts, ends)
        self._ranks: list[int] = [NO_RANK, *ranks.tolist()]  # by the bit length of a set
        self._waiting = (1 << len(ranks)) - 1
        self._starting_at, self._ending_at = _sets_by_step(starts), _sets_by_step(ends)
        self._starts, self._ends = list(self._starting_at), list(self._ending_at)
        self._started = list(accumulate(self._starting_at.values(), or_, initial=0))
        self._ended = list(accumulate(self._ending_at.values(), or_, initial=0))

    def best_fit(self, start: int, end: int, snug: bool) -> Fit:
        too_early = self._started[bisect_left(self._starts, start)]
        fitting = self._waiting & self._ended[bisect_right(self._ends, end)] & ~too_early
        if snug:
            left = fitting & self._starting_at.get(start, 0)
            right = fitting & self._ending_at.get(end, 0)
            if both := left & right:
                return 2, self._ranks[both.bit_length()]
            if either := left | right:
                return 1, self._ranks[either.bit_length()]
        return 0, self._ranks[fitting.bit_length()]

    def remove(self, rank: int, start: int, end: int) -> None:
        self._waiting ^= 1 << (bisect_left(self._ranks, rank) - 1)
        self.top_rank = self._ranks[self._waiting.bit_length()]


def _sets_by_step(steps: Integers) -> dict[int, int]:
    """Each step, in rising order, with the set of the places where it occurs."""
    sets: dict[int, int] = defaultdict(int)
    for place, step in enumerate(steps.tolist()):
        sets[step] |= 1 << place
    return {step: sets[step] for step in sorted(sets)}
