"""What lowering one instruction may use, and what it has reserved."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from backends.cpu.arguments import PACK, SCRATCH, Address, Stage
from backends.cpu.target import Target
from backends.devices import ALIGNMENT_BYTES
from backends.forking import cached_property
from backends.instructions import Prologue
from backends.scratch import Scratch
from backends.sizes import round_up

MIN_ELEMENTS_PER_THREAD = 8192


@dataclass(frozen=True)
class Resources:
    """What an instruction may use. It is hashable, so choices that follow from it are cached."""

    target: Target
    threads: int
    dtype: str
    uses_winograd: bool
    min_elements_per_thread: int = MIN_ELEMENTS_PER_THREAD
    rounds_operands: bool = False

    @cached_property
    def lanes(self) -> int:
        return self.target.lanes(self.dtype)

    @cached_property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def multiplies_pairs(self) -> bool:
        """Whether a product may use the dot product of bfloat16, or must widen its operands."""
        return self.rounds_operands and self.target.has_fast_dot_product

    @property
    def may_use_amx(self) -> bool:
        return self.rounds_operands and self.target.has_amx

    def for_buffer(self, prologue: Prologue, dtype: str) -> Prologue:
        """What to evaluate to pack an operand as `dtype`. A store to bfloat16 rounds by itself."""
        return prologue.rounded() if self.rounds_operands and dtype != "bfloat16" else prologue

    def threads_for(self, elements: int) -> int:
        """How many threads are worth a barrier, for work like that of copying so many elements."""
        return max(1, min(self.threads, elements // self.min_elements_per_thread))


class LoweringContext:
    """Allocates one instruction's scratch, and the lasting memory for its packed weight."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self.threads_for = resources, resources.threads_for
        self.dtype, self.lanes = resources.dtype, resources.lanes
        self.item_bytes = resources.item_bytes
        self.scratch, self.pack_bytes = Scratch(SCRATCH, self.dtype), 0
        self.packing: list[Stage] = []  # the stages that fill the memory from `keep`
        self.pack_orders: list[Hashable] = []

    def reserve(self, size_bytes: int) -> Address:
        return Address(SCRATCH, self.scratch.reserve_bytes(size_bytes))

    def keep(self, size_bytes: int, order: Hashable) -> Address:
        """Memory for a packed constant weight. Equal `order`s must mean equal layouts."""
        self.pack_orders.append(order)
        address = Address(PACK, self.pack_bytes)
        self.pack_bytes += round_up(size_bytes, ALIGNMENT_BYTES)
        return address
