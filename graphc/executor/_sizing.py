"""Finds the largest batch that a budget allows."""

import math
from collections.abc import Callable, Mapping, Sequence

from graphc.base import MXNetError

OpenShapes = Mapping[str, Sequence[int | None]]


def filled(shapes: OpenShapes, batch: int) -> dict[str, tuple[int, ...]]:
    for name, shape in shapes.items():
        if not isinstance(shape, Sequence):
            raise MXNetError(f"The shape of {name!r} must be a tuple, not {shape!r}.")
    if not any(None in shape for shape in shapes.values()):
        raise MXNetError("max_batch needs None for the batch size, as in data=(None, 3, 32, 32).")
    return {
        name: tuple(batch if size is None else size for size in shape)
        for name, shape in shapes.items()
    }


def largest_batch(
    least_bytes: Callable[[int], int], plain_bytes: Callable[[int], int], budget_bytes: int
) -> int:
    """A batch whose smallest plan fits while that of the next does not, or 0.

    A smallest plan is slow to make, so it interpolates: bytes are close to linear in the batch.
    Plans with no budget are quick, and give the first guess.
    """
    single_bytes = plain_bytes(1)
    slope: float = plain_bytes(2) - single_bytes
    earlier, earlier_bytes = 0, single_bytes - slope  # the other point of the line
    guess = int(2 * (budget_bytes - earlier_bytes) / slope) if slope > 0 else 1
    fitting, too_large = 0, None
    while too_large != fitting + 1:
        guess = max(guess, fitting + 1)
        if too_large is not None:
            # Staying off both ends keeps the search logarithmic where the line is a poor guide.
            margin = (too_large - fitting) // 16
            guess = min(max(guess, fitting + margin), too_large - 1 - margin)
        guess_bytes = least_bytes(guess)
        fitting, too_large = (fitting, guess) if guess_bytes > budget_bytes else (guess, too_large)
        if 8 * abs(guess - earlier) > guess:  # between nearer ones, the slope would be noise
            slope = (guess_bytes - earlier_bytes) / (guess - earlier)
        if slope <= 0 and too_large is None and fitting > 2**20:
            raise MXNetError("The plan does not grow with the batch, so no batch is the largest.")
        earlier, earlier_bytes = guess, guess_bytes
        if slope > 0:
            guess += math.floor((budget_bytes - guess_bytes) / slope)
        else:
            guess = 16 * guess if too_large is None else (fitting + too_large) // 2
    return fitting
