"""The primitives that become an instruction of their own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from backends.instructions import PER_CHANNEL, Instruction, Sink, Source
from backends.views import View
from graphc._compiler.graph import Node, Primitive


@dataclass(frozen=True)
class Anchored(Primitive, ABC):
    """Elementwise work can join one as it loads its sources, and as it stores through its sink."""

    # How many inputs, from the first, can be computed as they are loaded. The rest need memory.
    source_count: ClassVar[int] = 1
    # Without a sink, the one that `instruction` gets only says where the result goes.
    has_sink: ClassVar[bool] = True
    # The axes that its sink can reduce, if any.
    statistic_axes: ClassVar[tuple[int, ...]] = PER_CHANNEL
    # Images are stored channels last, and weights as they are bound.
    makes_image: ClassVar[bool] = True

    def check_limits(self, node: Node) -> None:
        """Raises MXNetError if the node is too large to plan."""
        return

    @abstractmethod
    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction: ...
