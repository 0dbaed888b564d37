"""A local search for the priority order under which the skyline heuristic packs lowest.

    population = a packing for each of four initial orders, without and with edge matching
    forever:
        pick a parent from the population, most often a low one
        raise the priority of some blocks that it may have placed too late, and pack again
        the result replaces its parent unless it is higher

One of the initial orders usually reaches the lower bound. The sequence of attempts depends on the
blocks alone, and the caller decides when to stop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.first_fit import fit_blocks, fitting_orders
from planner.skyline import BlockArrays, place_blocks
from planner.unplaced import Integers

INITIAL_ORDERS = 4


class Attempt(NamedTuple):
    height: int
    offsets: Integers
    order: Integers
    match_edges: bool


def attempts(blocks: BlockArrays, live_sizes: Integers) -> Iterator[Attempt]:
    """An endless sequence of valid packings. A later one is not always lower."""
    population = []
    # Edge matching helps most where there is no slack. Networks seldom need it, so it comes second.
    for match_edges in False, True:
        for order in _initial_orders(blocks, live_sizes):
            population.append(_attempt(blocks, order, match_edges=match_edges))
            yield population[-1]

    lower_bound = int(live_sizes.max())
    generator = np.random.default_rng(0)
    while True:
        # The lowest is picked most often, but not always, as it may be a local minimum.
        population.sort(key=lambda member: member.height)
        position = int(len(population) * generator.random(3).prod())
        parent = population[position]
        late = _placed_too_late(blocks, parent, lower_bound, generator)
        order = _promote(parent.order, late, generator)
        attempt = _attempt(blocks, order, match_edges=parent.match_edges)
        # Most changes leave the height as it is. Keeping them lets the search cross a plateau.
        if attempt.height <= parent.height:
            population[position] = attempt
        yield attempt


def attempts_by_time(blocks: BlockArrays) -> Iterator[Attempt]:
    """A few more packings, for blocks that come and go as in a queue."""
    for times in blocks.ends, -blocks.starts:
        yield _attempt(blocks, np.lexsort((blocks.sizes, times)), match_edges=False)
    for order in fitting_orders(blocks):
        offsets = fit_blocks(blocks, order)
        yield Attempt(int((offsets + blocks.sizes).max()), offsets, order[::-1], match_edges=False)


def _attempt(blocks: BlockArrays, order: Integers, *, match_edges: bool) -> Attempt:
    offsets = place_blocks(blocks, order, match_edges=match_edges)
    return Attempt(int((offsets + blocks.sizes).max()), offsets, order, match_edges)


def _initial_orders(blocks: BlockArrays, live_sizes: Integers) -> Iterator[Integers]:
    """By area weighted towards the fullest steps, by area, by size and by lifetime."""
    starts, ends, sizes = blocks
    lengths = ends - starts
    areas = lengths * sizes.astype(np.float64)  # which may be too large for an integer
    # Wasted space matters only in a step that is near the peak, so the weight falls off steeply.
    weights = np.cumsum([0, *(live_sizes / live_sizes.max()) ** 8])
    weighted_areas = (weights[ends] - weights[starts]) * sizes
    for key in weighted_areas, areas, sizes, lengths:
        yield np.lexsort((areas, key))


def _placed_too_late(
    blocks: BlockArrays, attempt: Attempt, lower_bound: int, generator: np.random.Generator
) -> NDArray[np.bool_]:
    """Marks blocks that may have been placed too late, by one of three rules, picked at random."""
    tops = attempt.offsets + blocks.sizes
    match generator.integers(3):
        case 0:  # those that reach above the lower bound
            return tops > lower_bound
        case 1:  # those that are live with the highest, as the space was wasted among them
            highest = tops == attempt.height
            started = np.searchsorted(np.sort(blocks.starts[highest]), blocks.ends)
            ended = np.searchsorted(np.sort(blocks.ends[highest]), blocks.starts, side="right")
            return started > ended
        case _:  # a few at random, for when neither rule finds the cause
            return generator.random(len(tops)) < 0.05


def _promote(
    order: Integers, chosen: NDArray[np.bool_], generator: np.random.Generator
) -> Integers:
    """Raises the priority of each chosen block by a random amount."""
    count = len(order)
    reach = count * generator.random()
    positions = np.arange(count) + chosen[order] * generator.random(count) * reach
    return order[np.argsort(positions, kind="stable")]
