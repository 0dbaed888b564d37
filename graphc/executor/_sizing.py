"""Finds the largest batch that a budget allows."""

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


def largest_batch(bytes_at: Callable[[int], int], budget_bytes: int) -> int:
    """A batch that fits while the next does not, or 0.

    Each size is a whole plan, so it interpolates: bytes are close to linear in the batch.
    """
    fitting, fitting_bytes = 1, bytes_at(1)
    if fitting_bytes > budget_bytes:
        return 0
    earlier, earlier_bytes = 0, 0  # the other point of the line
    too_large = None
    while too_large != fitting + 1:
        if fitting_bytes == earlier_bytes and too_large is None and fitting > 2**20:
            raise MXNetError("The plan does not grow with the batch, so no batch is the largest.")
        slope = (fitting_bytes - earlier_bytes) / (fitting - earlier)
        guess = fitting + int((budget_bytes - fitting_bytes) / slope) if slope > 0 else 16 * fitting
        guess = max(guess, fitting + 1)
        if too_large is not None:
            # Staying off both ends keeps the search logarithmic where the line is a poor guide.
            margin = (too_large - fitting) // 16
            guess = min(max(guess, fitting + margin), too_large - 1 - margin)
        guess_bytes = bytes_at(guess)
        if guess_bytes > budget_bytes:
            too_large, earlier, earlier_bytes = guess, guess, guess_bytes
        else:
            if too_large is None:
                earlier, earlier_bytes = fitting, fitting_bytes
            fitting, fitting_bytes = guess, guess_bytes
    return fitting
