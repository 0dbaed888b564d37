"""A bump allocator for the temporaries of one instruction."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeVar

from backends.devices import ALIGNMENT_BYTES
from backends.dtypes import item_bytes
from backends.sizes import Shape, capacities, round_up
from backends.views import View, dense_strides

T = TypeVar("T")


@dataclass
class Scratch:
    """What is reserved may depend on shapes alone, since its size is planned before any strides."""

    buffer: str
    dtype: str  # the instruction's
    start_bytes: int = 0  # in the buffer
    size_bytes: int = 0  # reserved so far

    def reserve_bytes(self, size_bytes: int) -> int:
        """Gives their offset in the buffer."""
        offset_bytes = self.start_bytes + self.size_bytes
        self.size_bytes += round_up(size_bytes, ALIGNMENT_BYTES)
        return offset_bytes

    def reserve(
        self, shape: Shape, order: Sequence[int] | None = None, dtype: str | None = None
    ) -> View:
        """A dense tensor with its axes in `order`, of the instruction's type by default."""
        dtype = dtype or self.dtype
        offset_bytes = self.reserve_bytes(prod(capacities(shape)) * item_bytes(dtype))
        strides = dense_strides(shape, order)
        return View(self.buffer, offset_bytes // item_bytes(dtype), shape, strides, dtype)

    def reusing(self, steps: Iterable[T]) -> Iterator[T]:
        """Yields steps that run one after another, so that all reserve the same bytes."""
        before = peak = self.size_bytes
        for step in steps:
            self.size_bytes = before
            yield step
            peak = max(peak, self.size_bytes)
        self.size_bytes = peak
