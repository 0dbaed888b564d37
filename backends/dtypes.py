"""The element types: those that kernels compute in, and those that they only load and store.

A kernel converts each element that it loads to its instruction's type, and each that it stores to
its view's type. `convert` defines those conversions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

COMPUTE_DTYPES = ("float32", "float64")
STORAGE_DTYPES = (*COMPUTE_DTYPES, "float16", "int8", "uint8", "int32", "int64", "bool")


def conversion_dtype(source: str, destination: str) -> str:
    """The type of an instruction that converts between these two with a single rounding."""
    for dtype in destination, source:
        if dtype in COMPUTE_DTYPES:
            return dtype
    return "float32" if "float16" in (source, destination) else "int64"


def convert(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Floats round to nearest even, integers wrap, and a bool is whether a value is not 0.

    C leaves a float that is too large for an integer undefined, so this follows x86, as MXNet's
    users know it. The float is truncated to int64, or to int32 for any narrower type. NaN and
    values out of that range give its minimum.
    """
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo("int64" if dtype == "int64" else "int32")
        is_in_range = np.abs(values) < np.float64(-limits.min)
        values = np.where(is_in_range, values, np.float64(limits.min)).astype(limits.dtype)
    return values.astype(dtype, copy=False)
