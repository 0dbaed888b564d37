"""Looks for the order in which blocks settle lowest.

A few plain orders come first, and one of them usually reaches the lower bound. After them, each
attempt disturbs the order of an earlier one, and replaces it unless the result is higher.
The sequence of attempts depends on the blocks alone. It is the caller that decides when to stop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.skyline import Columns, settle
from planner.waiting import Integers

PLAIN_ORDERS = 4


class Attempt(NamedTuple):
    height: int
    offsets: Integers
    order: Integers
    snug: bool


def attempts(blocks: Columns, live_sizes: Integers) -> Iterator[Attempt]:
    """Packings without end, each sound, but not each lower than the last."""
    rivals = []
    # Snug packing is at its best on tight puzzles. Networks seldom need it, so it comes second.
    for snug in False, True:
        for order in _plain_orders(blocks, live_sizes):
            rivals.append(_attempt(blocks, order, snug=snug))
            yield rivals[-1]

    lower_bound = int(live_sizes.max())
    generator = np.random.default_rng(0)
    while True:
        # The lowest rival gets the most turns. The rest get some, as it may be at a dead end.
        rivals.sort(key=lambda rival: rival.height)
        place = int(len(rivals) * generator.random(3).prod())
        rival = rivals[place]
        order = _promote(rival.order, _suspects(blocks, rival, lower_bound, generator), generator)
        attempt = _attempt(blocks, order, snug=rival.snug)
        # Most changes leave the height as it is. Keeping them lets the search cross a plateau.
        if attempt.height <= rival.height:
            rivals[place] = attempt
        yield attempt


def _attempt(blocks: Columns, order: Integers, *, snug: bool) -> Attempt:
    offsets = settle(blocks, order, snug=snug)
    return Attempt(int((offsets + blocks.sizes).max()), offsets, order, snug)


def _plain_orders(blocks: Columns, live_sizes: Integers) -> Iterator[Integers]:
    """By area in the crowded steps, by area, by size and by lifetime."""
    starts, ends, sizes = blocks
    lengths = ends - starts
    areas = lengths * sizes.astype(np.float64)  # which may be too large for an integer
    # A hole matters only in a step with no room to spare, so the weight falls off steeply.
    crowding = np.cumsum([0, *(live_sizes / live_sizes.max()) ** 8])
    crowded_areas = (crowding[ends] - crowding[starts]) * sizes
    for key in crowded_areas, areas, sizes, lengths:
        yield np.lexsort((areas, key))


def _suspects(
    blocks: Columns, attempt: Attempt, lower_bound: int, generator: np.random.Generator
) -> NDArray[np.bool_]:
    """Marks blocks that may have been placed too late, by one of three guesses."""
    tops = attempt.offsets + blocks.sizes
    match generator.integers(3):
        case 0:  # those that stick out
            return tops > lower_bound
        case 1:  # those that are live with the highest, as the room was lost among them
            highest = tops == attempt.height
            begun = np.searchsorted(np.sort(blocks.starts[highest]), blocks.ends)
            over = np.searchsorted(np.sort(blocks.ends[highest]), blocks.starts, side="right")
            return begun > over
        case _:  # a few at random, for when neither is to blame
            return generator.random(len(tops)) < 0.05


def _promote(
    order: Integers, chosen: NDArray[np.bool_], generator: np.random.Generator
) -> Integers:
    """Moves each chosen block a random way towards the urgent end of the order."""
    count = len(order)
    reach = count * generator.random()
    places = np.arange(count) + chosen[order] * generator.random(count) * reach
    return order[np.argsort(places, kind="stable")]
