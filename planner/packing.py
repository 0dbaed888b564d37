"""Gives blocks with known lifetimes offsets in one arena, and keeps the arena's height low.

This is dynamic storage allocation: strip packing in which each rectangle's steps are fixed.

    lower bound = the largest total size that is live at one step
    for each priority order that the local search proposes:       # planner/search.py
        place the blocks by the best-fit skyline heuristic         # planner/skyline.py
        keep the lowest packing so far
        stop near the lower bound, or when the attempts or the time run out
    if that is still well above the bound, try orders by time      # planner/first_fit.py too
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from time import monotonic
from typing import NamedTuple

import numpy as np

from planner.search import INITIAL_ORDERS, Attempt, attempts, attempts_by_time
from planner.skyline import BlockArrays

# With no time limit, the search ends this close to the lower bound, as a share of it, or else
# after this much work. Even the largest problem gets each initial order once.
_CLOSE_ENOUGH = 0.001
_MAX_PLACEMENTS = 12_000
_MAX_ATTEMPTS = 100
_FAR_OFF = 0.02


class Block(NamedTuple):
    """`size` units that are needed in the steps [start, end)."""

    start: int
    end: int
    size: int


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


def pack(blocks: Sequence[Block], time_limit_s: float | None = None) -> list[int]:
    """Offsets, in the blocks' order, such that no two that are live together overlap.

    Steps may be any integers, and the sizes must sum to less than 2**63. With no time limit the
    effort is counted and the clock is never read, so the same blocks always get the same offsets.
    """
    deadline = None if time_limit_s is None else monotonic() + time_limit_s
    offsets = [0] * len(blocks)
    nonempty = {index: block for index, block in enumerate(blocks) if _is_nonempty(block)}
    if not nonempty:
        return offsets
    compressed = _compress_steps(list(nonempty.values()))
    live = live_sizes(compressed)
    lower_bound = max(live)

    arrays = BlockArrays(*np.array(compressed, np.int64).T)
    candidates = attempts(arrays, np.array(live, np.int64))
    if deadline is None:
        count = max(INITIAL_ORDERS, min(_MAX_PLACEMENTS // len(nonempty), _MAX_ATTEMPTS))
        goal = lower_bound + int(lower_bound * _CLOSE_ENOUGH)
        best = _lowest(islice(candidates, count), goal)
        goal = lower_bound + int(lower_bound * _FAR_OFF)
        best = _lowest(chain([best], attempts_by_time(arrays)), goal)
    else:
        best = _lowest(_until(deadline, candidates), goal=lower_bound)

    for index, offset in zip(nonempty, best.offsets.tolist(), strict=True):
        offsets[index] = offset
    return offsets


def stack(blocks: Sequence[Block]) -> list[int]:
    """Offsets that reuse nothing."""
    return [0, *accumulate(block.size for block in blocks)][:-1]


def _is_nonempty(block: Block) -> bool:
    return block.size > 0 and block.start < block.end


def _compress_steps(blocks: Sequence[Block]) -> list[Block]:
    """The same blocks, overlapping in the same pairs, in as few steps as possible.

    It keeps only the steps that are the last start before some end. What is live at any other step
    is a subset of what is live at one of those.
    """
    starts = sorted(block.start for block in blocks)
    steps = sorted({starts[bisect_left(starts, block.end) - 1] for block in blocks})
    return [
        Block(bisect_left(steps, start), bisect_left(steps, end), size)
        for start, end, size in blocks
    ]


def _until(deadline: float, candidates: Iterable[Attempt]) -> Iterator[Attempt]:
    """The first attempt, and more for as long as another should end by the deadline."""
    began = monotonic()
    for count, attempt in enumerate(candidates, start=1):
        yield attempt
        now = monotonic()
        if now + (now - began) / count >= deadline:
            return


def _lowest(candidates: Iterator[Attempt], goal: int) -> Attempt:
    """The first attempt that meets the goal, or else the lowest."""
    best = next(candidates)
    while best.height > goal and (attempt := next(candidates, None)):
        if attempt.height < best.height:
            best = attempt
    return best
