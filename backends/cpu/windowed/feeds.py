"""How a source reaches the cores: through a buffer, or straight from where it lies."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from backends.cpu.builder import Builder
from backends.cpu.records import Address, Field
from backends.cpu.values import Pointer, Value
from backends.cpu.windowed.buffers import Buffer, LiveBuffer
from backends.cpu.windowed.grids import Box
from backends.cpu.windowed.lookahead import LineList
from backends.cpu.windowed.staging import Stager, stager
from backends.cpu.windowed.tiling import Table, outer_sum
from backends.formula import IDENTITY
from backends.instructions import Prologue
from backends.sizes import capacities
from backends.views import View

F = TypeVar("F")


class _Feeding(NamedTuple, Generic[F]):
    stager: F
    buffer: F
    view: F  # its address if it is read where it lies, else 0
    by_image: F
    by_row: F
    by_column: F


class Feed:
    def __init__(self, source: Prologue, buffer: Buffer, *, is_read_by_cell: bool) -> None:
        """Whole vectors could reach past a view's end, so only single cells are read in place."""
        self._source, self._buffer, self._sweep = source, buffer, buffer.layout.sweep
        self._view = self._plain_view() if is_read_by_cell and buffer.side == 1 else None

    def _plain_view(self) -> View | None:
        """The source, if it needs no formula and no padding, and its channels are neighbours."""
        view, *_ = self._source.operands
        if self._source.formula != IDENTITY or not isinstance(view, View) or view.strides[1] != 1:
            return None
        is_inside = all(
            0 <= offset < size - (walk.positions - 1) * walk.advance
            for walk, size in zip(self._sweep, capacities(view.shape[2:]), strict=True)
            for offset in walk.offsets
        )
        return view if is_inside else None

    def _strides(self, view: View) -> tuple[int, int, int]:
        """From one position of the sweep to the next."""
        (by_image, _, by_row, by_column), (down, across) = view.strides, self._sweep
        return by_image, by_row * down.advance, by_column * across.advance

    def pixel_offsets(self) -> Table:
        if self._view is None:
            return self._buffer.pixel_offsets()
        return self._buffer.layout.tile.offsets(self._strides(self._view))

    def term_offsets(self, depth: int) -> Table:
        if self._view is None:
            return self._buffer.term_offsets(depth)
        down, across = (
            np.array(walk.offsets, np.int64) * stride
            for walk, stride in zip(self._sweep, self._view.strides[2:], strict=True)
        )
        return outer_sum(np.arange(depth), down, across)

    def record(self, dtype: str, padding: float = 0.0) -> _Feeding[Field]:
        staging = stager(dtype, self._source, self._buffer.layout, padding), self._buffer.record()
        if self._view is None:
            return _Feeding(*staging, 0, 0, 0, 0)
        return _Feeding(*staging, Address.of(self._view, dtype), *self._strides(self._view))


class LiveFeed:
    """A feed inside a kernel. Its methods take a tile's box, and a range of channels."""

    def __init__(self, code: Builder, feeds: Value, index: Value | int, scratch: Value) -> None:
        self._code, self._feed = code, code.record(_Feeding[Value], feeds, index)
        self._stager = code.record(Stager[Value], self._feed.stager)
        self.buffer = LiveBuffer(code, self._feed.buffer, scratch)

    def fill(self, box: Box, first: Value, channels: Value) -> None:
        kernel, record, _, _ = self._stager
        with self._code.when(self._feed.view.equals(0)):
            self._code.call(kernel, record, self.buffer.pixels.address, first, channels, *box)
            self.buffer.transform(box, channels, to_points=True)

    def forecast(self, lines: LineList, box: Box, first: Value, channels: Value) -> None:
        _, _, kernel, record = self._stager
        self._code.call(kernel, record, lines.address, first, channels, *box)

    def cells(self, box: Box, first: Value, point: Value) -> Pointer:
        """Where the offsets of pixels and terms count from."""
        code, feed = self._code, self._feed
        offset = box.image * feed.by_image + box.row * feed.by_row + box.column * feed.by_column
        in_place, staged = code.pointer(feed.view) + offset + first, self.buffer.at_point(point)
        return code.pointer(feed.view.equals(0).choose(staged.address, in_place.address))
