"""What CuPy's own kernels compute, on NumPy arrays. Each departure from NumPy is in its source."""

import numpy as np


def _flushed(value):
    """CuPy compiles with -ftz=true."""
    if getattr(value, "dtype", None) != np.float32:
        return value
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.copysign(0, value), value)


def converted(values, dtype):
    """A GPU's conversion of a float to an unsigned integer saturates."""
    if values.dtype.kind == "f" and dtype.kind == "u":
        values = np.maximum(values, 0)
    return values.astype(dtype)


def filling(number):
    """`fill` uses memset for whatever equals 0."""
    return np.zeros_like(number) if number == 0 else number


def assign(array, key, value):
    if np.isscalar(value):
        array[key] = filling(np.asarray(value, array.dtype))
        return
    value, parts = converted(value, array.dtype), key if isinstance(key, tuple) else (key,)
    if all(np.ndim(part) == 0 for part in parts):
        array[key] = value
        return
    # Any of several values for one element may win. Here the first does, and in NumPy the last.
    places = np.arange(array.size).reshape(array.shape)[key]
    values = np.empty(places.shape, array.dtype)
    values[...] = value
    array.flat[places.ravel()[::-1]] = values.ravel()[::-1]


def apply(ufunc, operands):
    operands = [*map(_flushed, operands)]
    kind = np.result_type(*operands).kind
    if ufunc is np.power and kind == "i":
        base, exponent = operands
        result = np.power(base, abs(exponent)) * ((exponent >= 0) | (abs(base) == 1))
    elif ufunc is np.remainder and kind == "f":
        dividend, divisor = operands
        result = dividend - np.floor(dividend / divisor) * divisor
    else:
        result = ufunc(*operands)
    return np.asarray(_flushed(result))
