"""Memory budgets: what users may give, what that leaves a program, and the error if too little."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

from graphc._compiler.executable import Executable
from graphc._ir.primitives.boundary import ArrayKey
from graphc._support.units import exact_bytes, format_bytes, parse_bytes
from graphc.base import MemoryBudgetError

GivenBudget = int | float | str | None
Limit = int | Literal["min"] | None

_MAX_REGIONS = 5


@dataclass(frozen=True)
class Budget:
    """A limit on the bound arrays plus the working memory, which is the arena and the packs."""

    limit: Limit = None
    # Arrays that count at these sizes or more, whether or not a program uses them.
    arrays: Mapping[ArrayKey, int] = field(default_factory=dict)
    # Other executables make the shared arena this large, so shrinking below it saves nothing.
    shared_arena_bytes: int = 0

    @property
    def limit_bytes(self) -> int | None:
        return self.limit if isinstance(self.limit, int) else None

    def beside(self, *others: Executable) -> Budget:
        """For an executable that shares its arena and its arrays with these."""
        arena_bytes = max([self.shared_arena_bytes, *(x.arena_bytes for x in others)])
        return Budget(self.limit, self.array_bytes(*others), arena_bytes)

    def array_bytes(self, *executables: Executable) -> dict[ArrayKey, int]:
        sizes = dict(self.arrays)
        for executable in executables:
            for key, size_bytes in executable.signature.array_bytes.items():
                sizes[key] = max(sizes.get(key, 0), size_bytes)
        return sizes

    def spare_bytes(self, *executables: Executable) -> int:
        """What the arrays leave of the limit, if that is a number."""
        if self.limit_bytes is None:
            return sys.maxsize
        return self.limit_bytes - sum(self.array_bytes(*executables).values())

    def allowance_bytes(self, executable: Executable) -> int:
        """How much working memory the compiler should aim for.

        "min" aims at none, so the search fails to fit and returns the smallest plan that it found.
        """
        spare_bytes = 0 if self.limit == "min" else self.spare_bytes(executable)
        return max(spare_bytes, self.shared_arena_bytes)

    def admits(self, executable: Executable) -> bool:
        arena_bytes = max(executable.arena_bytes, self.shared_arena_bytes)
        return arena_bytes + executable.pack_bytes <= self.allowance_bytes(executable)

    def check(self, *executables: Executable) -> None:
        """Raises MemoryBudgetError unless these fit together. Packs do not count: they can go."""
        largest = max(executables, key=lambda executable: executable.arena_bytes)
        if self.limit_bytes and largest.arena_bytes > self.spare_bytes(*executables):
            problem = f"The plan does not fit memory_budget, {exact_bytes(self.limit_bytes)}."
            raise shortage(problem, self.limit_bytes, self.array_bytes(*executables), largest)


def checked_budget(budget: object) -> Limit:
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


def shortage(
    problem: str,
    available_bytes: int,
    array_bytes: Mapping[ArrayKey, int],
    smallest: Executable,
    *,
    is_device: bool = False,
) -> MemoryBudgetError:
    """States the problem, and then what fills the smallest plan."""
    assignment = smallest.assignment
    array_bytes = smallest.without_placed(array_bytes)
    total = sum(array_bytes.values()) + assignment.arena_bytes
    rows = []
    for role in dict.fromkeys(array.role for array in array_bytes):
        sizes = Counter({x.name: size for x, size in array_bytes.items() if x.role is role})
        ((name, size),) = sizes.most_common(1)
        detail = f", the largest {name!r} at {format_bytes(size)}" if len(sizes) > 1 else ""
        rows.append((sizes.total(), f"{role.value}s{detail}"))
    peak = smallest.lowered.operations[assignment.peak_step].step.label
    rows.append((assignment.arena_bytes, f"arena, fullest at {peak!r}, with:"))
    live = [x for x in assignment.regions.values() if x.start <= assignment.peak_step < x.end]
    contents, by_tensor = smallest.lowered.storage.contents, Counter[tuple[str, object]]()
    for region in live:
        largest = max(region.members, key=lambda member: member.size_bytes)
        split = contents[largest].split if largest in contents else None
        by_tensor[largest.name, split or largest] += region.size_bytes
    rows += [(size, f"  {name!r}") for (name, _), size in by_tensor.most_common(_MAX_REGIONS)]
    advice = "Even the smallest plan, the least memory_budget that works on a larger device, is"
    if total <= available_bytes or not is_device:
        advice = "The smallest memory_budget that works is"
    if (obstacle := smallest.obstacle) and 4 * obstacle.size_bytes > assignment.arena_bytes:
        needed = format_bytes(obstacle.size_bytes)
        problem += f" {obstacle.layer!r} needs {needed} at once, which cannot be split into tiles."
    lines = [
        f"{problem} {advice} {exact_bytes(total)}, which holds:",
        *(f"{format_bytes(size):>12}  {text}" for size, text in rows),
    ]
    return MemoryBudgetError("\n".join(lines), available_bytes, total)
