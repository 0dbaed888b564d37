"""The primitives that become an instruction of their own, with elementwise work fused around it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from backends.instructions import Epilogue, Instruction, Prologue
from backends.views import View
from graphc._ir.graph import Node, Primitive
from graphc.base import MXNetError

Count = tuple[str, int, int]  # what is counted, how many there are, and how many there may be


@dataclass(frozen=True)
class FusionRoot(Primitive, ABC):
    """By default it fuses nothing: it reads its inputs from memory, and stores a dense result."""

    def prologue_count(self, node: Node) -> int:
        """How many inputs, from the first, can be computed as they are loaded."""
        return 0

    def packs_weight(self, node: Node) -> bool:
        """Whether its second input is a weight, which may be any float: packing converts it."""
        return False

    @property
    def has_epilogue(self) -> bool:
        """If not, the epilogue that `instruction` gets only says where the result goes."""
        return False

    @property
    def converts_views(self) -> bool:
        """Whether its inputs and its result may be stored in another type than it computes in."""
        return self.has_epilogue

    @property
    def is_product(self) -> bool:
        """Whether it sums products of its two inputs, which mixed precision rounds."""
        return False

    def reduction_axes(self, node: Node) -> Sequence[tuple[int, ...]]:
        """The sets of axes that its epilogue can reduce. One kernel reduces only one of them."""
        return ()

    @property
    def is_channels_last(self) -> bool:
        """Whether its result is an image, to be stored that way. Others are row-major."""
        return False

    @property
    def keeps_layout(self) -> bool:
        """Whether its result is stored as its first input is, which must have no prologue."""
        return False

    def limited_counts(self, node: Node) -> Iterator[Count]:
        """The sizes that back ends make tables for, which must not be absurd."""
        yield from ()

    def check_limits(self, node: Node) -> None:
        for what, count, most in self.limited_counts(node):
            if count > most:
                raise MXNetError(f"{node.layer!r} has {count:,} {what}, and the limit is {most:,}.")

    @abstractmethod
    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        """`views` are the inputs that come after those with a prologue."""
