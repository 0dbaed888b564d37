"""The element types: those that kernels compute in, and those that they only load and store.

A kernel converts each element that it loads to its instruction's type, and each that it stores to
its view's type. `convert` defines those conversions.

bfloat16 is the upper half of a float32. It is converted to and from other types by way of float32,
and a back end may flush a subnormal number to zero as it rounds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

COMPUTE_DTYPES = ("float32", "float64")
ARRAY_DTYPES = (*COMPUTE_DTYPES, "float16", "int8", "uint8", "int32", "int64", "bool")  # NumPy's
STORAGE_DTYPES = (*ARRAY_DTYPES, "bfloat16")

_BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, so a record of its bits stands for it."""
    return _BFLOAT16_BITS if dtype == "bfloat16" else np.dtype(dtype)


def item_bytes(dtype: str) -> int:
    return numpy_dtype(dtype).itemsize


def conversion_dtype(source: str, destination: str) -> str:
    """The type of an instruction that converts between these two with a single rounding."""
    for dtype in destination, source:
        if dtype in COMPUTE_DTYPES:
            return dtype
    return "float32" if {"float16", "bfloat16"} & {source, destination} else "int64"


def convert(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Floats round to nearest even, integers wrap, and a bool is whether a value is not 0.

    C leaves a float that is too large for an integer undefined, so this follows x86, as MXNet's
    users know it. The float is truncated to int64, or to int32 for any narrower type. NaN and
    values out of that range give its minimum.
    """
    if values.dtype == _BFLOAT16_BITS:
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype == "bfloat16":
        return _to_bfloat16(values.astype(np.float32, copy=False))
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo("int64" if dtype == "int64" else "int32")
        is_in_range = np.abs(values) < np.float64(-limits.min)
        values = np.where(is_in_range, values, np.float64(limits.min)).astype(limits.dtype)
    return values.astype(dtype, copy=False)


def round_to_bfloat16(values: NDArray[Any]) -> NDArray[Any]:
    """The result is float32."""
    return convert(convert(values, "bfloat16"), "float32")


def _to_bfloat16(values: NDArray[np.float32]) -> NDArray[Any]:
    bits = values.view(np.uint32)
    # Adding just under half a unit, and 1 more to an odd number, rounds to nearest even.
    rounded = bits + (0x7FFF + (bits >> 16 & 1))
    # A NaN is made quiet instead, since rounding its payload could give an infinity or a zero.
    upper = np.where(np.isnan(values), bits | 0x400000, rounded) >> 16
    return np.asarray(upper, np.uint16).view(_BFLOAT16_BITS)
