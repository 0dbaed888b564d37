"""Looks for the order in which blocks settle lowest.

A few plain orders come first, and one of them usually reaches the lower bound. After them, each
attempt disturbs the order of an earlier one, and replaces it unless the result is higher.
The sequence of attempts depends on the blocks alone. It is the caller that decides when to stop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.skyline import Columns, Integers, settle

PLAIN_ATTEMPTS = 6  # three orders, each with and without `snug`


class Attempt(NamedTuple):
    height: int
    offsets: Integers
    order: Integers
    snug: bool


def attempts(blocks: Columns, lower_bound: int) -> Iterator[Attempt]:
    """Packings without end, each sound, but not each lower than the last."""
    rivals = []
    for order in _plain_orders(blocks):
        for snug in False, True:
            rivals.append(_attempt(blocks, order, snug=snug))
            yield rivals[-1]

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


def _plain_orders(blocks: Columns) -> Iterator[Integers]:
    """By area, by size and by lifetime."""
    lengths = blocks.ends - blocks.starts
    areas = lengths * blocks.sizes.astype(np.float64)  # which may be too large for an integer
    for key, tie_break in (areas, lengths), (blocks.sizes, lengths), (lengths, blocks.sizes):
        yield np.lexsort((tie_break, key))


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
