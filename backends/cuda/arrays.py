"""NumPy's results from CuPy's arrays, where CuPy alone would give others.

The arrays' card has to be current.
"""

from typing import Any

import numpy as np

from backends.devices import HOST, DeviceArray, is_same_view, overlaps


def upload(cupy: Any, elements: DeviceArray) -> DeviceArray:
    """CuPy would fill an array of no axes, and it fills with +0 when it is given -0."""
    own: DeviceArray = cupy.asarray(elements.reshape(elements.shape or 1))
    return own.reshape(elements.shape)


def convertible(elements: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
    """A GPU turns a negative float into an unsigned 0, where NumPy wraps it as it would an int."""
    return elements.astype(np.int64) if _saturates(elements.dtype, dtype) else elements


def _saturates(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return source.kind == "f" and target.name in ("uint8", "uint16", "uint32")


def assign(cupy: Any, destination: DeviceArray, key: tuple[Any, ...], value: DeviceArray) -> None:
    """`destination[key] = value`. The key is on the host, and so is a value of no axes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        number = value.astype(destination.dtype)
        is_negative_zero = number == 0 and np.signbit(number)
        # A number needs no memory on the card.
        destination[key] = upload(cupy, number) if is_negative_zero else number.item()
        return
    value = convertible(value, destination.dtype)
    if value.size > 1 and any(_lists_places(part) for part in key):
        _scatter(cupy, destination, key, value)
    else:
        destination[key] = value


def _lists_places(part: Any) -> bool:
    return np.ndim(part) > 0 and np.asarray(part).dtype.kind != "b"


def _scatter(cupy: Any, destination: DeviceArray, key: tuple[Any, ...], value: DeviceArray) -> None:
    """Of several values for one element, NumPy keeps the last, and CuPy any one."""
    shape = destination.shape
    axes: tuple[DeviceArray, ...] = np.indices(shape, sparse=True)
    places = np.ravel_multi_index([np.broadcast_to(axis, shape)[key] for axis in axes], shape)
    sources = np.empty_like(places)
    sources[...] = np.arange(value.size).reshape(value.shape)
    distinct, last = np.unique(places.ravel()[::-1], return_index=True)
    if distinct.size == places.size:
        destination[key] = value
    else:
        destination.reshape(-1)[distinct] = value.reshape(-1)[sources.ravel()[::-1][last]]


def compute(
    cupy: Any, function: np.ufunc, left: Any, right: Any, out: DeviceArray | None
) -> DeviceArray:
    """Each operand is a number or an array on the card."""
    # NumPy refuses some types and numbers that CuPy takes, such as an integer to the power -1.
    dtype = function(*(x if np.isscalar(x) else np.ones(1, x.dtype) for x in (left, right))).dtype
    if function is np.power and dtype.kind == "i" and not np.isscalar(right):
        function(np.ones(1, dtype), HOST.take(right))
    result: DeviceArray
    if function is np.remainder and dtype.kind == "f":
        result = _remainder(cupy, left, right)
    elif out is None or _saturates(dtype, out.dtype) or _may_race(right, out):
        result = function(left, right)
    else:
        function(left, right, out=out, casting="unsafe")
        return out
    if out is not None:
        out[...] = convertible(result, out.dtype)
    return result if out is None else out


def _may_race(operand: Any, out: DeviceArray) -> bool:
    return not np.isscalar(operand) and overlaps(operand, [out]) and not is_same_view(operand, out)


def _remainder(cupy: Any, dividend: Any, divisor: Any) -> DeviceArray:
    """CuPy's own subtracts a rounded product, and so loses all digits of a large dividend's."""
    rest = np.fmod(dividend, divisor)
    must_shift = np.not_equal(rest, 0) * np.not_equal(np.less(rest, 0), np.less(divisor, 0))
    result: DeviceArray = np.copysign(cupy.where(must_shift, rest + divisor, rest), divisor)
    return result
