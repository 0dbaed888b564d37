"""Makes arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc._frontend.array import NDArray, _numbers, array, zeros
from graphc._runtime.buffers import Version
from graphc._runtime.devices import DeviceArray, context_of, is_shareable
from graphc.base import MXNetError
from graphc.context import Context


def full(
    shape: int | Sequence[int],
    val: float,
    ctx: Context | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """An array with `val` in every element: `out`, or a new one."""
    result = zeros(shape, ctx, dtype) if out is None else out
    result[:] = val
    return result


def ones(
    shape: int | Sequence[int],
    ctx: Context | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """An array of ones."""
    return full(shape, 1, ctx, dtype, out)


def _home(data: NDArray | DeviceArray) -> Context:
    return data.context if isinstance(data, NDArray) else context_of(data)


def zeros_like(data: NDArray | DeviceArray, out: NDArray | None = None) -> NDArray:
    """Zeros with the shape, type and device of `data`."""
    return full(data.shape, 0, _home(data), data.dtype, out)


def ones_like(data: NDArray | DeviceArray, out: NDArray | None = None) -> NDArray:
    """Ones with the shape, type and device of `data`."""
    return full(data.shape, 1, _home(data), data.dtype, out)


def from_dlpack(source: Any) -> NDArray:
    """Shares the memory of a contiguous array of NumPy, CuPy, PyTorch or the like."""
    if isinstance(source, NDArray):
        return source._view(source._data)
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack takes an array with __dlpack__, not {type(source).__name__}")
    context = context_of(source)
    data = _numbers(source if context.device_type == "gpu" else np.from_dlpack(source), "source")
    if not is_shareable(data):
        raise MXNetError("from_dlpack needs a contiguous, writable array. Use array() for a copy.")
    return NDArray(data.reshape(data.shape or 1), context, Version(is_shared=True))


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: None = None,
    ctx: Context | None = None,
    dtype: DTypeLike | None = None,
) -> NDArray:
    """Numbers from `start` up to `stop`, or from 0 up to `start`, each `repeat` times."""
    return array(np.arange(start, stop, step).repeat(repeat), ctx, dtype)
