"""Keeps executables, so that shapes which come again are not planned again."""

from collections.abc import Callable

from backends.backend import Backend
from graphc._compiler import pipeline
from graphc._compiler.budget_pass import meet_budget
from graphc._compiler.executable import Executable
from graphc._compiler.pipeline import CompileOptions
from graphc._ir.program import Program
from graphc._support.cache import LruCache

# An executable's memory grows with its operations, by about 6 KiB each.
_MOST_OPERATIONS = 24_000
_MOST_EXECUTABLES = 64


def _size(executable: Executable) -> int:
    return max(len(executable.lowered.operations), _MOST_OPERATIONS // _MOST_EXECUTABLES)


class ExecutableCache:
    def __init__(self) -> None:
        self._executables = LruCache(_MOST_OPERATIONS, _size)

    def compile(
        self, key: object, build: Callable[[], Program], target: Backend, options: CompileOptions
    ) -> Executable:
        """What `compile(build(), target, options)` gives. Equal keys must mean equal programs.

        The budget pass is cached apart, so all the budgets for one program share the other passes.
        """
        budget, unlimited = options.budget, CompileOptions(options.optimizations)
        whole_key = key, target, options.optimizations
        plain = self._executables.get(
            whole_key, lambda: pipeline.compile(build(), target, unlimited)
        )
        if budget.admits(plain):
            return plain
        limits = budget.working_bytes(plain), budget.shared_arena_bytes
        return self._executables.get((whole_key, limits), lambda: meet_budget(plain, budget))
