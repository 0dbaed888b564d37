"""An index of the blocks that have no offset yet, to find the best one within a range of steps.

A block is identified by its priority, which is unique. Lifetimes are points (start, end) in a k-d
tree, whose leaves hold up to a thousand blocks each. So the tree is only a few levels deep, and
for most networks it is a single leaf.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from operator import or_

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# (edges, priority): how many ends of the range the block shares, or 0 without `match_edges`, and
# which block it is. Greater is better.
Fit = tuple[int, int]

NO_BLOCK = -1
NO_FIT: Fit = (0, NO_BLOCK)

_BLOCKS_PER_LEAF = 1024  # a leaf's memory is quadratic in this


class UnplacedIndex(ABC):
    """A node of the tree. Build one with `build_index`."""

    def __init__(self, priorities: Integers, starts: Integers, ends: Integers) -> None:
        self.top_priority = int(priorities[-1])
        self._first_start, self._last_start = int(starts.min()), int(starts.max())
        self._first_end, self._last_end = int(ends.min()), int(ends.max())

    @abstractmethod
    def best_fit(self, start: int, end: int, match_edges: bool) -> Fit:
        """The best block whose lifetime lies within [start, end), or `NO_FIT`."""

    @abstractmethod
    def remove(self, priority: int, start: int, end: int) -> None:
        """Removes the block of that priority and lifetime."""

    def upper_bound(self, start: int, end: int, match_edges: bool) -> Fit:
        """No less than `best_fit`, in constant time, so that a search can skip this subtree."""
        if self.top_priority == NO_BLOCK or self._last_start < start or end < self._first_end:
            return NO_FIT
        edges = (self._first_start <= start) + (end <= self._last_end) if match_edges else 0
        return edges, self.top_priority


def build_index(priorities: Integers, starts: Integers, ends: Integers) -> UnplacedIndex:
    """A tree of at least one block. The three arrays are parallel, with `priorities` ascending."""
    return (_Leaf if len(priorities) <= _BLOCKS_PER_LEAF else _Branch)(priorities, starts, ends)


class _Branch(UnplacedIndex):
    """Two halves, split by start or by end, whichever varies more."""

    def __init__(self, priorities: Integers, starts: Integers, ends: Integers) -> None:
        super().__init__(priorities, starts, ends)
        self._by_start = bool(np.ptp(starts) >= np.ptp(ends))
        steps = starts if self._by_start else ends
        early, late = np.array_split(np.argsort(steps, kind="stable"), 2)
        self._first_late = int(steps[late[0]]), int(priorities[late[0]])
        self._early, self._late = (
            build_index(priorities[half], starts[half], ends[half])
            for half in (np.sort(early), np.sort(late))
        )

    def best_fit(self, start: int, end: int, match_edges: bool) -> Fit:
        first, second = self._early, self._late
        higher = first.upper_bound(start, end, match_edges)
        lower = second.upper_bound(start, end, match_edges)
        if higher < lower:
            first, second, higher, lower = second, first, lower, higher
        if higher == NO_FIT:
            return NO_FIT
        fit = first.best_fit(start, end, match_edges)
        return fit if fit >= lower else max(fit, second.best_fit(start, end, match_edges))

    def remove(self, priority: int, start: int, end: int) -> None:
        is_early = (start if self._by_start else end, priority) < self._first_late
        (self._early if is_early else self._late).remove(priority, start, end)
        self.top_priority = max(self._early.top_priority, self._late.top_priority)


class _Leaf(UnplacedIndex):
    """Holds each set of its blocks as a bitset in one integer, in order of priority.

    So one `&` tests all of them at once, and `bit_length` finds the best that passed.
    """

    def __init__(self, priorities: Integers, starts: Integers, ends: Integers) -> None:
        super().__init__(priorities, starts, ends)
        self._priorities: list[int] = [NO_BLOCK, *priorities.tolist()]  # by the bit length of a set
        self._unplaced = (1 << len(priorities)) - 1
        self._starting_at, self._ending_at = _bitsets_by_step(starts), _bitsets_by_step(ends)
        self._starts, self._ends = list(self._starting_at), list(self._ending_at)
        # Prefix unions: entry n holds the blocks at the first n of those steps.
        self._started = list(accumulate(self._starting_at.values(), or_, initial=0))
        self._ended = list(accumulate(self._ending_at.values(), or_, initial=0))

    def best_fit(self, start: int, end: int, match_edges: bool) -> Fit:
        too_early = self._started[bisect_left(self._starts, start)]
        fitting = self._unplaced & self._ended[bisect_right(self._ends, end)] & ~too_early
        if match_edges:
            left = fitting & self._starting_at.get(start, 0)
            right = fitting & self._ending_at.get(end, 0)
            if both := left & right:
                return 2, self._priorities[both.bit_length()]
            if either := left | right:
                return 1, self._priorities[either.bit_length()]
        return 0, self._priorities[fitting.bit_length()]

    def remove(self, priority: int, start: int, end: int) -> None:
        self._unplaced ^= 1 << (bisect_left(self._priorities, priority) - 1)
        self.top_priority = self._priorities[self._unplaced.bit_length()]


def _bitsets_by_step(steps: Integers) -> dict[int, int]:
    """Each step, in ascending order, with the bitset of the positions where it occurs."""
    bitsets: dict[int, int] = defaultdict(int)
    for position, step in enumerate(steps.tolist()):
        bitsets[step] |= 1 << position
    return {step: bitsets[step] for step in sorted(bitsets)}
