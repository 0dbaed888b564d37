"""Gives stored nodes tensors, and describes views of them in the planner's terms.

Until the planner has run, a view's buffer is the key of a tensor, and its offset and strides are
those of the tensor on its own, with no gaps.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from backends.backend import ARENA
from backends.sizes import Shape, capacities, capacity
from backends.views import View, dense_strides
from graphc._ir.primitives.boundary import ArrayKey
from planner.assignment import BufferAssignment
from planner.footprint import Footprint
from planner.schedule import Part, Tensor

Order = Sequence[int]  # axes from outermost to innermost in memory


def row_major(rank: int) -> Order:
    return range(rank)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else range(rank)


def order_like(views: Iterable[View], rank: int) -> Order:
    """Channels last, unless that would mean transposing all of the views that it matters to."""
    votes = set()
    for view in views:
        spread = [
            stride for size, stride in zip(view.shape, view.strides, strict=True) if size != 1
        ]
        if rank > 2 and view.shape[1] != 1 and len(spread) > 1 + (view.shape[0] != 1):
            votes.add(abs(view.strides[1]) < abs(spread[-1]))
    return row_major(rank) if votes == {False} else channels_last(rank)


class Contents(NamedTuple):
    """What the bytes of a tensor hold, which the planner does not know and reports do."""

    shape: tuple[int, ...]  # at capacity
    dtype: str


@dataclass
class Storage:
    _tensors: dict[str, Tensor] = field(default_factory=dict)
    contents: dict[Tensor, Contents] = field(default_factory=dict)

    def new(
        self, name: str, shape: Shape, dtype: str, order: Order, *, external: bool = False
    ) -> View:
        item_bytes = np.dtype(dtype).itemsize
        key = f"t{len(self._tensors)}"
        contents = Contents(capacities(shape), dtype)
        tensor = Tensor(name, prod(contents.shape) * item_bytes, external)
        self._tensors[key], self.contents[tensor] = tensor, contents
        return View(key, 0, shape, dense_strides(shape, order), dtype)

    def bound(self, array: ArrayKey, shape: Shape, dtype: str) -> View:
        """An array that is read and then replaced gets two tensors, one for each value.

        The planner may then make the new value in the old one's place. That is sound because the
        old value is read only element by element, to make the new: see `Program`.
        """
        return self.new(str(array), shape, dtype, row_major(len(shape)), external=True)

    def tensor(self, view: View) -> Tensor:
        return self._tensors[view.buffer]

    def exact_part(self, view: View, order: Order) -> Part | None:
        """The view's bytes, if a footprint has just those and in the same order."""
        tensor, item_bytes = self.tensor(view), view.item_bytes
        runs = view.runs(order)
        width = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
        rows, pitch = runs.pop() if runs else (1, width)
        if runs or pitch < width or not isinstance(view.offset, int):
            return None
        offset_bytes, row_bytes, pitch_bytes = (n * item_bytes for n in (view.offset, width, pitch))
        return Part(tensor, Footprint.strided(offset_bytes, row_bytes, pitch_bytes, rows))

    def part(self, view: View) -> Part:
        """Bytes that include the view's."""
        order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
        return self.exact_part(view, order) or self.tensor(view).whole

    def placed(self, view: View, assignment: BufferAssignment) -> View:
        """The same elements in the arena or in a bound array."""
        tensor, item_bytes = self.tensor(view), view.item_bytes
        home = assignment.homes[tensor]
        owner, footprint = home.tensor, home.footprint
        start = footprint.offset_bytes + (
            0 if owner.external else assignment.regions[owner].offset_bytes
        )
        offset, strides = view.offset, view.strides
        if footprint.rows > 1:
            width, pitch = footprint.row_bytes // item_bytes, footprint.pitch_bytes // item_bytes
            column = capacity(offset) % width
            offset = (offset - column) // width * pitch + column
            strides = tuple(
                stride if abs(stride) < width else stride // width * pitch for stride in strides
            )
        buffer = owner.name if owner.external else ARENA
        return View(buffer, offset + start // item_bytes, view.shape, strides, view.dtype)
