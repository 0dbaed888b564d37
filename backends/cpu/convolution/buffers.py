"""The tile buffers that microkernels read and write, in a thread's scratch.

A buffer holds a tile's pixels. For Winograd's method it has a second part, which holds the same
tile transformed: for each point, a matrix of blocks by channels. Microkernels then use that part.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from backends.cpu.arguments import Field
from backends.cpu.builder import Builder
from backends.cpu.convolution.grids import TileBounds
from backends.cpu.convolution.microkernels import ROW_MULTIPLE
from backends.cpu.convolution.tiling import Table, TileLayout, pitch_for
from backends.cpu.convolution.winograd import (
    TAPS,
    Squares,
    TransformKind,
    WinogradTransform,
    point_count,
)
from backends.cpu.lowering import Resources
from backends.cpu.values import Float, Int, Pointer
from backends.sizes import round_up

F = TypeVar("F")


class BufferRecord(NamedTuple, Generic[F]):
    offset: F  # of the pixels, in elements from the start of the thread's scratch
    image_stride: F
    row_stride: F
    pitch: F
    transform: F  # the Winograd kernel between the two parts, or 0 for direct convolution
    winograd_m: F
    matrix_offset: F  # of what microkernels use: the transformed part, or else the pixels
    point_stride: F


class Buffer:
    """Lies from `start` to `end`, in elements. An output has spare rows, to fit register tiles."""

    def __init__(
        self,
        resources: Resources,
        layout: TileLayout,
        winograd_m: int,
        kind: TransformKind,
        start: int,
    ) -> None:
        self.layout, self.winograd_m, self._start = layout, winograd_m, start
        self._transform: Field = (
            WinogradTransform(resources.dtype, winograd_m, kind) if winograd_m > 1 else 0
        )
        rows, spare_rows = layout.tile.pixels, 0
        if kind is TransformKind.OUTPUT:
            spare_rows = round_up(rows, ROW_MULTIPLE) - rows
        if winograd_m == 1:
            self._matrix_offset, self._point_stride = start, 0
            self.end = start + layout.elements + spare_rows * layout.pitch
        else:
            self._matrix_offset = start + layout.elements
            self._point_stride = pitch_for((rows + spare_rows) * layout.pitch, resources.item_bytes)
            self.end = self._matrix_offset + point_count(winograd_m) * self._point_stride

    def pixel_offsets(self) -> Table:
        if self.winograd_m == 1:
            return self.layout.pixel_offsets()
        return np.arange(self.layout.tile.pixels) * self.layout.pitch

    def window_offsets(self, depth: int) -> Table:
        return self.layout.window_offsets(depth) if self.winograd_m == 1 else np.arange(depth)

    def record(self) -> BufferRecord[Field]:
        strides = self.layout.image_stride, self.layout.row_stride, self.layout.pitch
        points = self._transform, self.winograd_m, self._matrix_offset, self._point_stride
        return BufferRecord(self._start, *strides, *points)


class BufferEmitter:
    """Emits the code that addresses and transforms a buffer, given its record."""

    def __init__(self, code: Builder, record: Int, scratch: Int) -> None:
        self._code, self.record = code, code.record(BufferRecord[Int], record)
        self.pixels = code.pointer(scratch) + self.record.offset
        self._matrices = code.pointer(scratch) + self.record.matrix_offset

    def at_point(self, point: Int) -> Pointer[Float]:
        return self._matrices + point * self.record.point_stride

    def transform(self, bounds: TileBounds, channels: Int, *, to_points: bool) -> None:
        """Between pixels and Winograd points. For direct convolution it does nothing."""
        code, own = self._code, self.record
        with (
            code.when(own.transform > 0),
            code.loop(0, bounds.images) as image,
            code.loop(0, bounds.height) as row,
        ):
            corner = self.pixels + image * own.image_stride + row * own.winograd_m * own.row_stride
            pixels = Squares(corner.address, own.winograd_m * own.pitch, own.row_stride, own.pitch)
            first = self._matrices + (image * bounds.height + row) * bounds.width * own.pitch
            by_row = (own.winograd_m + TAPS - 1) * own.point_stride
            points = Squares(first.address, own.pitch, by_row, own.point_stride)
            source, target = (pixels, points) if to_points else (points, pixels)
            code.call(own.transform, bounds.width, channels, *source, *target)
