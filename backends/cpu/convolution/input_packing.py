"""Packs the input under a tile into a buffer, through the prologue and with its padding.

    for each rectangle of input pixels that the tile's windows cover:
        clip it to the image
        call the elementwise kernel, with the prologue's formula, from there into the buffer
        fill the rest of the rectangle with the padding value

There is usually one rectangle. A large stride or dilation gives one for each tap instead.
"""

from dataclasses import dataclass
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Field
from backends.cpu.builder import Builder, Kernel
from backends.cpu.convolution.grids import TileBounds
from backends.cpu.convolution.prefetch import prefetch_call
from backends.cpu.convolution.tiling import TileLayout
from backends.cpu.elementwise import (
    TILE,
    Span,
    call_elementwise,
    elementwise_call,
    operand_descriptor,
)
from backends.cpu.values import DOUBLE, Float, Int, Pointer
from backends.instructions import CHANNELS_LAST, Prologue

F = TypeVar("F")


class _Axis(NamedTuple, Generic[F]):
    """The image's size, and the fields of these names from `PhaseAxis` and `PackedAxis`."""

    size: F
    input_step: F
    position_step: F
    window_extent: F
    step: F


class _Rectangle(NamedTuple, Generic[F]):
    row: F
    column: F
    tile_offset: F


class _PackRecord(NamedTuple, Generic[F]):
    elementwise: F
    descriptors: F
    axes: F
    rectangles: F
    rectangle_count: F
    image_stride: F
    channel_stride: F
    row_stride: F
    pitch: F
    padding: F


class InputPacker(NamedTuple, Generic[F]):
    """A kernel that packs a tile, and one that lists the cache lines which that will read.

    Each takes its record, the buffer or the prefetch list, a range of channels and a tile's bounds.
    """

    kernel: F
    record: F
    prefetch: F
    prefetch_record: F


def input_packer(
    dtype: str, prologue: Prologue, layout: TileLayout, padding: float
) -> InputPacker[Field]:
    in_loop_order = prologue if layout.is_planar else prologue.with_axes(*CHANNELS_LAST)
    inputs = [operand_descriptor(operand, 4) for operand in in_loop_order.operands]
    down, across = layout.packed_axes
    rectangles = [
        _Rectangle(row, column, tile_row * layout.row_stride + tile_column * layout.pitch)
        for (row, tile_row), (column, tile_column) in product(down.segments, across.segments)
    ]
    axes = [
        _Axis(size, axis.input_step, packed.position_step, packed.window_extent, packed.step)
        for size, axis, packed in zip(
            prologue.shape[2:], layout.phase, layout.packed_axes, strict=True
        )
    ]
    strides = layout.image_stride, layout.channel_stride, layout.row_stride, layout.pitch
    geometry = axes, rectangles, len(rectangles), *strides, padding
    return InputPacker(
        PackInput(dtype, layout.is_planar, only_prefetches=False),
        _PackRecord[Field](*elementwise_call(dtype, prologue.formula, inputs, [TILE]), *geometry),
        PackInput(dtype, layout.is_planar, only_prefetches=True),
        _PackRecord[Field](*prefetch_call(dtype, inputs), *geometry),
    )


class _Clipped(NamedTuple):
    """One axis of a rectangle. Of its `length` pixels, [start, stop) lie in the image."""

    length: Int
    start: Int
    stop: Int
    span: Span


def _clip(axis: _Axis[Int], first: Int, count: Int, offset: Int, stride: Int) -> _Clipped:
    origin = first * axis.input_step + offset
    length = (count - 1) * axis.position_step + axis.window_extent
    start, stop = (
        distance.maximum(0).ceiling_division(axis.step).minimum(length)
        for distance in (-origin, axis.size - origin)
    )
    return _Clipped(
        length, start, stop, Span(origin + start * axis.step, stop - start, axis.step, stride)
    )


@dataclass(frozen=True)
class PackInput(Kernel):
    """With `only_prefetches` it gets a prefetch list in place of the buffer, and adds to that."""

    dtype: str
    is_planar: bool
    only_prefetches: bool
    arity = 4 + len(TileBounds._fields)

    def emit(self, code: Builder) -> None:
        address, tile, first_channel, channels, *words = code.arguments
        args, bounds = code.record(_PackRecord[Int], address), TileBounds(*words)
        down, across = (code.record(_Axis[Int], args.axes, index) for index in range(2))
        with code.loop(0, args.rectangle_count) as index:
            rectangle = code.record(_Rectangle[Int], args.rectangles, index)
            corner = code.pointer(tile) + rectangle.tile_offset
            rows = _clip(down, bounds.row, bounds.height, rectangle.row, args.row_stride)
            columns = _clip(across, bounds.column, bounds.width, rectangle.column, args.pitch)
            spans = [
                Span(bounds.image, bounds.images, 1, args.image_stride),
                Span(first_channel, channels, 1, args.channel_stride),
                rows.span,
                columns.span,
            ]
            if not self.is_planar:
                spans = [spans[axis] for axis in CHANNELS_LAST]
            inner = corner + rows.start * args.row_stride + columns.start * args.pitch
            target = tile if self.only_prefetches else inner.address
            call_elementwise(
                code, args.elementwise, args.descriptors, spans, copy=code.word(0), tile=target
            )
            # Padding comes last, since the elementwise kernel's whole vectors may spill into it.
            if not self.only_prefetches:
                planes = channels if self.is_planar else code.word(1)
                with code.loop(0, bounds.images) as image, code.loop(0, planes) as plane:
                    start = corner + image * args.image_stride + plane * args.channel_stride
                    _pad(code, args, start, rows, columns)


def _pad(
    code: Builder, args: _PackRecord[Int], corner: Pointer[Float], rows: _Clipped, columns: _Clipped
) -> None:
    padding = args.padding.reinterpret(DOUBLE).to(code.element).splat(code.lanes)

    def fill(line: Pointer[Float], pixels: Int) -> None:
        code.for_vectors(pixels * args.pitch, lambda at, mask: (line + at).store(padding, mask))

    with code.loop(0, rows.length) as row:
        line, inside = corner + row * args.row_stride, (row >= rows.start) & (row < rows.stop)
        fill(line, inside.choose(columns.start, columns.stop))
        fill(line + columns.stop * args.pitch, columns.length - columns.stop)
