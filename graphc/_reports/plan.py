"""The public face of a plan."""

from graphc._compiler.graph import Phase
from graphc._reports.figures import ConcatCopy, Region, gather_figures
from graphc._reports.listing import list_instructions
from graphc._reports.text import describe
from graphc._runtime.blueprint import Blueprint


class MemoryPlan:
    """Where every byte of a step goes. Get one from `Symbol.plan` or `Executor.memory_plan`."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._figures = gather_figures(blueprint)
        self._program, self._backend = blueprint.compiled(blueprint.largest_mode), blueprint.backend

    @property
    def arena_bytes(self) -> int:
        """The arena: every intermediate, saved value and kernel scratch."""
        return self._figures.arena_bytes

    @property
    def total_bytes(self) -> int:
        """All that an executor holds: the arena, arguments, gradients, states and outputs."""
        return self._figures.total_bytes

    @property
    def lower_bound_bytes(self) -> int:
        """The most bytes of regions that are live at once. No choice of offsets needs fewer."""
        return self._figures.lower_bound_bytes

    @property
    def naive_bytes(self) -> int:
        """The arena if each operator's result, and its gradient, had a buffer of its own."""
        return self._figures.naive_bytes

    @property
    def concat_copied_bytes(self) -> int:
        """The bytes that concats still copy on each step."""
        return sum(copy.size_bytes for copy in self.concat_copies)

    @property
    def concat_copies(self) -> tuple[ConcatCopy, ...]:
        """Each of those copies, with its `source`, `concat`, `size_bytes` and `reason`."""
        return self._figures.copies

    @property
    def regions(self) -> tuple[Region, ...]:
        """Each has `offset_bytes`, `size_bytes`, `lifetime` and `members`."""
        return self._figures.regions

    def stage(self, name: str) -> str:
        """The program after one stage of the compiler, as text to read and not to parse.

        The stages are "primitives", "shared", "gradients", "fused", "instructions" and "kernels".
        """
        program = self._program
        if name == "instructions":
            return list_instructions(program)
        if name == "kernels":
            return self._backend.listing(program.tasks(*Phase))
        if name not in program.stages:
            raise ValueError(
                f"{name!r} is not one of {[*program.stages, 'instructions', 'kernels']}"
            )
        return str(program.stages[name])

    def __str__(self) -> str:
        return describe(self._figures)

    __repr__ = __str__
