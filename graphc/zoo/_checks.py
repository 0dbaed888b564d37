"""Checks the zoo's arguments, so that an error names the argument and not some layer."""

from collections.abc import Sequence
from numbers import Integral


def checked_count(network: str, name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{network}: {name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{network}: {name} must be at least {least}, not {value}")
    return int(value)


def checked_spatial_dims(network: str, value: object) -> int:
    count = checked_count(network, "spatial_dims", value)
    if count > 3:
        raise ValueError(f"{network}: spatial_dims must be 1, 2 or 3, not {value}")
    return count


def checked_widths(network: str, widths: object, *, fewest: int) -> list[int]:
    if not isinstance(widths, Sequence):
        raise TypeError(f"{network}: widths must be a sequence of integers, not {widths!r}")
    if len(widths) < fewest:
        raise ValueError(f"{network}: widths must have {fewest} or more entries, not {widths!r}")
    return [checked_count(network, "each of widths", width) for width in widths]
