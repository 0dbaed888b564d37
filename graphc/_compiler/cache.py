"""Keeps executables, so that shapes which come again are not planned again."""

from collections.abc import Callable

from backends.backend import Backend
from graphc._compiler import pipeline
from graphc._compiler.budget_pass import meet_budget
from graphc._compiler.executable import Executable
from graphc._compiler.pipeline import CompileOptions
from graphc._ir.program import Program
from graphc._support.cache import LruCache

# An executable's memory grows with its operations, by 6 to 10 KiB each.
_MAX_OPERATIONS = 24_000
_MAX_EXECUTABLES = 32


def _size(executable: Executable) -> int:
    return max(len(executable.lowered.operations), _MAX_OPERATIONS // _MAX_EXECUTABLES)


class ExecutableCache:
    def __init__(self) -> None:
        self._executables = LruCache(_MAX_OPERATIONS, _size)

    def compile(
        self, key: object, build: Callable[[], Program], target: Backend, options: CompileOptions
    ) -> Executable:
        """What `compile(build(), target, options)` gives. Equal keys must mean equal programs."""
        budget, cache = options.budget, self._executables
        baseline_key = key, target, options.optimizations
        # Arrays' sizes affect the result only under a numeric limit, so "min" omits them.
        arrays = frozenset(budget.arrays.items()) if budget.limit_bytes else None
        fitted_key = baseline_key, budget.limit, arrays, budget.shared_arena_bytes

        def baseline() -> Executable:
            unlimited = CompileOptions(options.optimizations)
            return cache.get(baseline_key, lambda: pipeline.compile(build(), target, unlimited))

        if fitted_key in cache:  # another thread may yet evict it
            return cache.get(fitted_key, lambda: meet_budget(baseline(), budget))
        executable = baseline()
        if budget.admits(executable):
            return executable  # all such budgets share the baseline's entry
        cache.discard(baseline_key)  # whoever needs a smaller one has no memory to spare for it
        return cache.get(fitted_key, lambda: meet_budget(executable, budget))
