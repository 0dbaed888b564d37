"""The tile buffers that microkernels read and write, in a thread's scratch.

A buffer holds a tile's pixels. For Winograd's method it has a second part, which holds the same
tile transformed: for each point, a matrix of blocks by channels. Microkernels then use that part.

A buffer whose terms are paired holds bfloat16. Neighbouring channels are pairs as they lie.
Otherwise it holds two halves, such as two tiles, and its second part has them interleaved.

The transform works on slices, which span the last two sides. An image is one slice, and a volume is
a stack of them. A window's taps along the other sides stay taps, and reach into other slices.
"""

from functools import reduce
from math import prod
from operator import add
from typing import Generic, NamedTuple, TypeVar

from backends.cpu import bfloat16
from backends.cpu.arguments import Field
from backends.cpu.builder import Builder
from backends.cpu.convolution.grids import TileBounds
from backends.cpu.convolution.microkernels import ROW_MULTIPLE
from backends.cpu.convolution.problem import Pairing
from backends.cpu.convolution.tiling import Table, TileLayout, outer_sum, pitch_for
from backends.cpu.convolution.winograd import (
    TAPS,
    Squares,
    TransformKind,
    WinogradTransform,
    point_count,
)
from backends.cpu.lowering import Resources
from backends.cpu.target import CACHE_LINE_BYTES
from backends.cpu.values import Float, Int, Pointer
from backends.dtypes import item_bytes
from backends.sizes import round_up
from backends.views import dense_strides

F = TypeVar("F")


class BufferRecord(NamedTuple, Generic[F]):
    offset_bytes: F  # of the pixels, in the thread's scratch
    elements: F  # of one tile, or one half
    strides: F  # of the pixels, along the batch and each side
    pitch: F
    transform: F  # the Winograd kernel between the two parts, or 0 for direct convolution
    winograd_m: F
    matrix_offset_bytes: F  # of what microkernels use: the second part, or else the pixels
    point_stride: F
    slice_stride: F  # in a point's matrix
    window_slices: F  # how many slices one position spans
    slice_steps: F  # how many more each further position adds, along the axes outside a slice


def buffer_dtype(resources: Resources, pairing: Pairing) -> str:
    return resources.dtype if pairing is Pairing.NONE else "bfloat16"


class Buffer:
    """Lies from `start` to `end`, in bytes. An output has spare rows, to fit register tiles."""

    def __init__(
        self,
        resources: Resources,
        layout: TileLayout,
        winograd_m: int,
        kind: TransformKind,
        start: int,
        pairing: Pairing = Pairing.NONE,
    ) -> None:
        self.layout, self.winograd_m, self._start = layout, winograd_m, start
        self.pairing, self.dtype = pairing, buffer_dtype(resources, pairing)
        # Of what microkernels read: from one channel or pixel to the next, if its stride is 1.
        self.item_bytes = item_bytes(self.dtype) * (2 if pairing.interleaves else 1)
        self._transform: Field = (
            WinogradTransform(resources.dtype, winograd_m, kind) if winograd_m > 1 else 0
        )
        rows, spare_rows = layout.tile.pixels, 0
        if kind is TransformKind.OUTPUT:
            spare_rows = round_up(rows, ROW_MULTIPLE) - rows
        images, *_, down, across = layout.tile.extents
        self._slices = images, *(axis.length for axis in layout.packed_axes[:-2])
        self._slice_stride = down * across * layout.pitch
        has_second_part = winograd_m > 1 or pairing.interleaves
        self._matrix_offset = start + has_second_part * layout.elements * self.item_bytes
        if winograd_m == 1:
            self._point_stride, elements = 0, layout.elements + spare_rows * layout.pitch
        else:
            matrix = prod(self._slices) * self._slice_stride + spare_rows * layout.pitch
            self._point_stride = pitch_for(matrix, resources.item_bytes)
            elements = point_count(winograd_m) * self._point_stride
        self.end = round_up(self._matrix_offset + elements * self.item_bytes, CACHE_LINE_BYTES)

    def _slice_steps(self) -> tuple[list[int], list[Table]]:
        """In slices: between neighbouring positions, and from a position to each of its taps."""
        strides = *dense_strides(self._slices), 0, 0
        return self.layout.position_strides(strides)[:-2], self.layout.tap_offsets(strides)[:-2]

    def pixel_offsets(self) -> Table:
        layout = self.layout
        if self.winograd_m == 1:
            return layout.tile.offsets(layout.position_strides(layout.strides))
        outer = (step * self._slice_stride for step in self._slice_steps()[0])
        return layout.tile.offsets([*outer, layout.tile.extents[-1] * layout.pitch, layout.pitch])

    def window_offsets(self, channels: Table) -> Table:
        """By channel and then by tap, which is the order of a weight's own elements."""
        layout = self.layout
        if self.winograd_m == 1:
            taps = layout.tap_offsets(layout.strides)
        else:
            taps = [slices * self._slice_stride for slices in self._slice_steps()[1]]
        return outer_sum(layout.channel_offsets(channels), *taps)

    def record(self) -> BufferRecord[Field]:
        steps, taps = self._slice_steps()
        return BufferRecord(
            offset_bytes=self._start,
            elements=self.layout.elements,
            strides=self.layout.strides,
            pitch=self.layout.pitch,
            transform=self._transform,
            winograd_m=self.winograd_m,
            matrix_offset_bytes=self._matrix_offset,
            point_stride=self._point_stride,
            slice_stride=self._slice_stride,
            window_slices=1 + sum(int(offsets.max(initial=0)) for offsets in taps),
            slice_steps=tuple(steps),
        )


class BufferEmitter:
    """Emits the code that addresses and transforms a buffer, given its record."""

    def __init__(self, code: Builder, record: Int, scratch: Int) -> None:
        self._code, self.record = code, code.record(BufferRecord[Int], record)
        self.pixels = code.pointer(scratch + self.record.offset_bytes)
        self._matrices = code.pointer(scratch + self.record.matrix_offset_bytes)

    def at_point(self, point: Int) -> Pointer[Float]:
        return self._matrices + point * self.record.point_stride

    def half(self, index: Int | int) -> Int:
        """The address of the pixels, or of their second half if they are to be interleaved."""
        return self.pixels.address + self.record.elements * bfloat16.ITEM_BYTES * index

    def clear(self, index: Int | int) -> None:
        bfloat16.clear(self._code, self.half(index), self.record.elements)

    def interleave(self) -> None:
        halves = self.half(0), self.half(1)
        bfloat16.interleave(self._code, *halves, self._matrices.address, self.record.elements)

    def transform(self, bounds: TileBounds, channels: Int, *, to_points: bool) -> None:
        """Between pixels and Winograd points. For direct convolution it does nothing."""
        code, own = self._code, self.record
        *outer, height, width = bounds.extents
        with code.when(own.transform > 0):
            *_, by_slice, by_row, _ = code.load_words(own.strides, len(bounds.extents))
            steps = zip(outer, code.load_words(own.slice_steps, len(outer)), strict=True)
            slices = reduce(add, ((extent - 1) * step for extent, step in steps), own.window_slices)
            with code.loop(0, slices) as index, code.loop(0, height) as row:
                corner = self.pixels + index * by_slice + row * own.winograd_m * by_row
                pixels = Squares(corner.address, own.winograd_m * own.pitch, by_row, own.pitch)
                first = self._matrices + index * own.slice_stride + row * width * own.pitch
                by_point_row = (own.winograd_m + TAPS - 1) * own.point_stride
                points = Squares(first.address, own.pitch, by_point_row, own.point_stride)
                source, target = (pixels, points) if to_points else (points, pixels)
                code.call(own.transform, width, channels, *source, *target)
