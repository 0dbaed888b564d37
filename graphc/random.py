"""Random numbers, for Dropout and for filling arrays."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc._frontend.array import NDArray, array, zeros
from graphc._support.concurrency import at_fork
from graphc.context import Context

__all__ = ["normal", "randint", "randn", "seed", "shuffle", "uniform"]

_PIECE_ELEMENTS = 2**17

_generator = np.random.default_rng()
# A long draw holds this lock, and every forward pass of a forked child would wait for it.
_lock = _generator.bit_generator.lock
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Makes all later draws repeatable. One generator serves every device, so `ctx` is ignored."""
    _generator.bit_generator.state = np.random.PCG64(operator.index(seed_state) % 2**64).state


def uniform(
    low: float = 0,
    high: float = 1,
    shape: int | Sequence[int] = 1,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Draws from [low, high), into `out` or a new array."""
    return _draw(_generator.uniform, (low, high), _target(shape, dtype, ctx, out))


def normal(
    loc: float = 0,
    scale: float = 1,
    shape: int | Sequence[int] = 1,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Draws with mean `loc` and standard deviation `scale`, into `out` or a new array."""
    return _draw(_generator.normal, (loc, scale), _target(shape, dtype, ctx, out))


def randn(*shape: int, **options: Any) -> NDArray:
    """`normal`, with the sizes given one by one."""
    return normal(shape=shape or 1, **options)


def randint(
    low: int,
    high: int,
    shape: int | Sequence[int] = 1,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Draws integers from [low, high), into `out` or a new array, of int32 by default."""
    draws = _generator.integers(low, high, shape if out is None else out.shape)
    return _deliver(draws, dtype or np.int32, ctx, out)


def shuffle(data: NDArray, out: NDArray | None = None) -> NDArray:
    """The rows of `data` in a random order."""
    return _deliver(_generator.permutation(data.asnumpy()), data.dtype, data.context, out)


def _target(
    shape: Any, dtype: DTypeLike | None, ctx: Context | None, out: NDArray | None
) -> NDArray:
    return zeros(1 if shape is None else shape, ctx, dtype) if out is None else out


def _draw(distribution: Callable[..., Any], settings: tuple[Any, Any], out: NDArray) -> NDArray:
    """In pieces, since draws are float64. That gives the same numbers as one call does."""
    if not isinstance(out, NDArray) or any(map(np.ndim, settings)):
        out[:] = distribution(*settings, out.shape)
        return out
    for start in range(0, out.size, _PIECE_ELEMENTS):
        piece = out._view(out._data.reshape(-1)[start : start + _PIECE_ELEMENTS])
        piece[:] = distribution(*settings, piece.size)
    return out


def _deliver(
    draws: Any, dtype: DTypeLike | None, ctx: Context | None, out: NDArray | None
) -> NDArray:
    if out is None:
        return array(draws, ctx, dtype)
    out[:] = draws
    return out


def _next_seed() -> int:
    """The seed of one forward pass."""
    return int(_generator.bit_generator.random_raw())
