"""The memory planner's packer, for blocks from anywhere."""

import math
import operator
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from numbers import Real
from reprlib import repr as brief
from typing import Any, SupportsIndex

from graphc.base import MXNetError
from planner import packing

__all__ = ["pack"]

_LARGEST_TOTAL_SIZE = 2**63 - 1


def pack(blocks: Iterable[Iterable[SupportsIndex]], time_limit_s: float | None = None) -> list[int]:
    """Offsets, in the blocks' order, such that no two blocks that are live together overlap.

    A block is `(start, end, size)`: integers that ask for `size` units in the steps [start, end).
    An array with three columns will do. A block of no size, or of no steps, gets the offset 0.
    Every other offset is a sum of sizes, so offsets are as aligned as all the sizes are.

    The aim is the lowest arena, `max(offset + size)`, and the search ends as soon as that is the
    most that is live at one step. Otherwise it takes up to `time_limit_s` seconds, though it always
    finishes its first packing. With no limit it is brief, and always gives the same result.

    Raises `MXNetError` for blocks or a time limit that make no sense.
    """
    seconds = None if time_limit_s is None else _checked_seconds(time_limit_s)
    return packing.pack(_checked_blocks(blocks), seconds)


def _checked_seconds(limit: object) -> float:
    if isinstance(limit, Real) and not isinstance(limit, bool):
        with suppress(OverflowError):
            if 0 <= (seconds := float(limit)) < math.inf:
                return seconds
    raise MXNetError(
        f"time_limit_s must be None or a finite number of seconds from 0 up, not {brief(limit)}."
    )


def _checked_blocks(blocks: Any) -> list[packing.Block]:
    try:
        numbered = enumerate(blocks)
    except TypeError:
        raise MXNetError(
            f"The blocks must be a sequence of (start, end, size), not {brief(blocks)}."
        ) from None
    checked = [_checked_block(index, block) for index, block in numbered]
    if sum(block.size for block in checked) > _LARGEST_TOTAL_SIZE:
        raise MXNetError("The sizes of the blocks sum to more than 2**63 - 1. Use a larger unit.")
    return checked


def _checked_block(index: int, block: Any) -> packing.Block:
    if isinstance(block, Set | Mapping):
        raise MXNetError(f"Block {index} must be (start, end, size) in order, not {brief(block)}.")
    try:
        start, end, size = map(operator.index, block)
    except (TypeError, ValueError):
        raise MXNetError(
            f"Block {index} must be three integers (start, end, size), not {brief(block)}."
        ) from None
    if end < start:
        raise MXNetError(f"Block {index} ends at step {end}, before it starts at step {start}.")
    if size < 0:
        raise MXNetError(f"Block {index} has the size {size}, but a size cannot be negative.")
    return packing.Block(start, end, size)
