"""Byte counts as people write them."""

import re
from fractions import Fraction

_UNITS = {
    "": 1,
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
    # As Docker, Slurm and the JVM write them, and with the "i" as Kubernetes does.
    **{prefix: 1024**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def parse_bytes(text: str) -> int | None:
    """None unless it is a number with at most a unit, such as "1.5 GiB", "512MB" or "8G"."""
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z]*)\s*", text.lower(), re.ASCII)
    return int(Fraction(match[1]) * _UNITS[match[2]]) if match and match[2] in _UNITS else None


def format_bytes(count: int) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.{2 if size >= 2**30 else 1}f} {unit}"
    return f"{count} B"


def exact_bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({format_bytes(count)})" if count >= 2**10 else "")
