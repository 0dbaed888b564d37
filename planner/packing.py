"""Gives blocks with known lifetimes offsets in one arena."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """`size` units that are needed in the steps [start, end)."""

    start: int
    end: int
    size: int


# Which blocks go first. No one order suits every schedule, so each is tried until one is close.
_PRIORITIES: tuple[Callable[[Block], tuple[int, ...]], ...] = (
    lambda block: (-block.size, block.start - block.end),
    lambda block: (block.start - block.end, -block.size),
    lambda block: ((block.start - block.end) * block.size,),
    lambda block: (-block.end, -block.size),
)
_CLOSE_ENOUGH = 1.01


def live_sizes(blocks: Sequence[Block]) -> list[int]:
    """The total size that is live at each step. No packing is lower than the largest."""
    changes = [0] * (max((block.end for block in blocks), default=0) + 1)
    for block in blocks:
        changes[block.start] += block.size
        changes[block.end] -= block.size
    return list(accumulate(changes))


def height(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    tops = (offset + block.size for block, offset in zip(blocks, offsets, strict=True))
    return max(tops, default=0)


def pack(blocks: Sequence[Block]) -> list[int]:
    """Offsets, in the blocks' order, such that no two that are live together overlap."""
    goal = max(live_sizes(blocks)) * _CLOSE_ENOUGH
    attempts = []
    for priority in _PRIORITIES:
        attempts.append(_first_fit(blocks, priority))
        if height(blocks, attempts[-1]) <= goal:
            break
    return min(attempts, key=lambda offsets: height(blocks, offsets))


def stack(blocks: Sequence[Block]) -> list[int]:
    """Offsets that reuse nothing."""
    return [0, *accumulate(block.size for block in blocks)][:-1]


def _first_fit(blocks: Sequence[Block], priority: Callable[[Block], tuple[int, ...]]) -> list[int]:
    order = sorted(range(len(blocks)), key=lambda index: priority(blocks[index]))
    starts, ends, sizes = np.array([blocks[index] for index in order], np.int64).reshape(-1, 3).T
    bottoms = np.zeros_like(sizes)
    for count in range(len(order)):
        rivals = np.flatnonzero((starts[:count] < ends[count]) & (starts[count] < ends[:count]))
        rivals = rivals[np.argsort(bottoms[rivals])]
        # floors[i] is the lowest offset that clears the first i rivals.
        floors = np.concatenate(([0], np.maximum.accumulate(bottoms[rivals] + sizes[rivals])))
        gaps = np.flatnonzero(bottoms[rivals] - floors[:-1] >= sizes[count])
        bottoms[count] = floors[gaps[0] if len(gaps) else -1]
    offsets = np.empty_like(bottoms)
    offsets[order] = bottoms
    return [int(offset) for offset in offsets]
