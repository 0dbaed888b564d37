"""One packing by first fit: each block in turn takes the lowest gap that it fits in.

Unlike the skyline heuristic it goes back to fill holes. That suits the tiles of a loop, many blocks
of a few sizes that are freed in the order in which they were allocated.
"""

import math
from collections.abc import Iterator

import numpy as np

from planner.skyline import BlockArrays
from planner.unplaced import Integers


def fit_blocks(blocks: BlockArrays, order: Integers, ceiling: float = math.inf) -> Integers:
    """The blocks' offsets. `order` lists their indices from the first to be placed to the last.

    A block that would reach above the ceiling is left out, and gets -1.
    """
    starts, ends, sizes = (column[order] for column in blocks)
    levels = np.zeros_like(order)
    for block, (start, end, size) in enumerate(zip(starts, ends, sizes, strict=True)):
        live = np.flatnonzero((starts[:block] < end) & (ends[:block] > start))
        live = live[np.argsort(levels[live], kind="stable")]
        floors = np.maximum.accumulate(np.concatenate([[0], levels[live] + sizes[live]]))
        gaps = np.flatnonzero(levels[live] - floors[:-1] >= size)
        levels[block] = floors[gaps[0] if len(gaps) else -1]
        if levels[block] + size > ceiling:
            levels[block] = -1
            ends[block] = starts.min()  # so that it is live with no later block
    offsets = np.empty_like(order)
    offsets[order] = levels
    return offsets


def fitting_orders(blocks: BlockArrays) -> Iterator[Integers]:
    """By classes of size and lifetime, and within each by time, which is best for equal sizes."""
    weights = np.log2(blocks.sizes * np.sqrt(blocks.ends - blocks.starts))
    for classes in weights // 2, weights:
        for times in blocks.starts, -blocks.ends:
            yield np.lexsort((times, -classes))
