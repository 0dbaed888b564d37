"""What users may give as a memory budget, and what they are told when it cannot be met."""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Literal

from graphc._compiler.pipeline import Compiled
from graphc._compiler.primitives.boundary import Array
from graphc._units import format_bytes, parse_bytes
from graphc.base import MemoryBudgetError

GivenBudget = int | float | str | None
Budget = int | Literal["min"] | None

_MOST_REGIONS = 5


def checked_budget(budget: object) -> Budget:
    if budget is None:
        return None
    forms = 'a positive number of bytes, a size such as "512MiB" or "1.5GB", or "min"'
    if isinstance(budget, str):
        if budget == "min":
            return "min"
        count = parse_bytes(budget)
    elif isinstance(budget, Real) and not isinstance(budget, bool):
        count = int(float(budget)) if math.isfinite(budget) else None
    else:
        raise TypeError(f"memory_budget must be {forms}, not {budget!r}")
    if count is None or count < 1:
        raise ValueError(f"memory_budget must be {forms}, not {budget!r}")
    return count


def exact_bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({format_bytes(count)})" if count >= 2**10 else "")


def shortage(
    problem: str,
    available_bytes: int,
    array_bytes: Mapping[Array, int],
    smallest: Compiled,
    *,
    is_device: bool = False,
) -> MemoryBudgetError:
    """States the problem, and then what fills the smallest plan."""
    layout = smallest.layout
    total = sum(array_bytes.values()) + layout.arena_bytes
    rows = []
    for role in dict.fromkeys(array.role for array in array_bytes):
        sizes = Counter({x.name: size for x, size in array_bytes.items() if x.role is role})
        ((name, size),) = sizes.most_common(1)
        detail = f", the largest {name!r} at {format_bytes(size)}" if len(sizes) > 1 else ""
        rows.append((sizes.total(), f"{role.value}s{detail}"))
    peak = smallest.lowered.jobs[layout.peak_step].step.label
    rows.append((layout.arena_bytes, f"arena, fullest at {peak!r}, with:"))
    live = [x for x in layout.regions.values() if x.start <= layout.peak_step < x.end]
    for region in sorted(live, key=lambda region: -region.size_bytes)[:_MOST_REGIONS]:
        largest = max(region.members, key=lambda member: member.size_bytes)
        rows.append((region.size_bytes, f"  {largest.name!r}"))
    advice = "Even the smallest plan, the least memory_budget that works on a larger device, is"
    if total <= available_bytes or not is_device:
        advice = "The smallest memory_budget that works is"
    lines = [
        f"{problem} {advice} {exact_bytes(total)}, which holds:",
        *(f"{format_bytes(size):>12}  {text}" for size, text in rows),
    ]
    return MemoryBudgetError("\n".join(lines), available_bytes, total)
