"""Strided views: how instructions name their tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from backends.dtypes import item_bytes
from backends.sizes import Shape, Size, capacities, capacity, resized

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class View:
    """Elements of a buffer. The offset and strides count elements, and a stride of 0 repeats one.

    Only the first axis may be symbolic, and it is outermost in memory, so strides are constants.
    """

    buffer: str
    offset: Size
    shape: Shape
    strides: tuple[int, ...]
    dtype: str

    @property
    def item_bytes(self) -> int:
        return item_bytes(self.dtype)

    def slice(self, axis: int, start: Size, length: Size, step: int = 1) -> View:
        shape = resized(self.shape, axis, length)
        strides = (*self.strides[:axis], self.strides[axis] * step, *self.strides[axis + 1 :])
        return View(
            self.buffer, self.offset + start * self.strides[axis], shape, strides, self.dtype
        )

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(
            0 if size == 1 else stride
            for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return View(self.buffer, self.offset, shape, strides, self.dtype)

    def with_axes(self, *axes: int | None) -> View:
        """These axes in this order, with a new one for each None. One left out has size 1."""
        shape, strides = picked(self.shape, axes, 1), picked(self.strides, axes, 0)
        return View(self.buffer, self.offset, shape, strides, self.dtype)

    def runs(self, order: Iterable[int]) -> list[tuple[int, int]]:
        """The (length, stride) of the fewest loops that visit the elements in this axis order."""
        runs: list[tuple[int, int]] = []
        for axis in order:
            length, stride = capacity(self.shape[axis]), self.strides[axis]
            if length == 1:
                continue
            if runs and runs[-1][1] == length * stride:
                length *= runs.pop()[0]
            runs.append((length, stride))
        return runs

    def is_dense(self, order: Iterable[int]) -> bool:
        return [stride for _, stride in self.runs(order)] in ([], [1])

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in row-major order under a new shape, if strides can express that."""
        runs = self.runs(range(len(self.shape)))
        strides = []
        length, stride = 1, 1
        for size in reversed(capacities(shape)):
            if length == 1 and size > 1:
                length, stride = runs.pop()
            if length % size:
                return None
            strides.append(stride)
            length, stride = length // size, stride * size
        return View(self.buffer, self.offset, shape, tuple(reversed(strides)), self.dtype)

    def __str__(self) -> str:
        axes = ", ".join(
            f"{size}:{stride}" for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return f"{self.buffer}+{self.offset}[{axes}]" + f" {self.dtype}" * (self.dtype != "float32")


def picked(by_axis: Sequence[T], axes: Iterable[int | None], filler: T) -> tuple[T, ...]:
    return tuple(filler if axis is None else by_axis[axis] for axis in axes)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides that leave no gap, with the axes in `order` from outermost to innermost."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= capacity(shape[axis])
    return tuple(strides)
