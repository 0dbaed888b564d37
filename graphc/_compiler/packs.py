"""Lays out the packed copies of constant weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from backends.backend import Backend, PackFormat, Repacker
from backends.instructions import Convolve
from backends.views import View
from graphc._ir.primitives.boundary import ArrayKey

FormatOf = Callable[[Convolve], PackFormat]


def packs_in_each_phase(target: Backend) -> bool:
    """Such packs are part of the arena, and serve training too."""
    return isinstance(target, Repacker)


@dataclass
class PackTable:
    size_bytes: int = 0
    weights: set[ArrayKey] = field(default_factory=set)
    _offsets: dict[tuple[View, PackFormat], int] = field(default_factory=dict)

    def add(
        self, instruction: Convolve, weight: ArrayKey, format_of: FormatOf
    ) -> tuple[Convolve, int]:
        """The instruction that reads the packed copy, and the copy's offset in bytes."""
        instruction = replace(instruction, weight_is_constant=True)
        key = instruction.weight, format_of(instruction)
        if key not in self._offsets:
            self._offsets[key] = self.size_bytes
            self.size_bytes += key[1].size_bytes
        self.weights.add(weight)
        return instruction, self._offsets[key]
