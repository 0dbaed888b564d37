"""Fills a tile from a source: the formula where the image is, and padding around it."""

from dataclasses import dataclass
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import TILE, Span, block_call, call_block, operand_port
from backends.cpu.builder import Builder, Kernel
from backends.cpu.records import Field
from backends.cpu.tiling import StagedLayout, Sweep, Tile
from backends.cpu.values import DOUBLE, Value
from backends.instructions import Source
from backends.loops import Strides, strides_of
from backends.sizes import Size

F = TypeVar("F")

CHANNELS_LAST = (0, 2, 3, 1)


def channels_last(strides: Strides) -> Strides:
    return tuple(strides[axis] for axis in CHANNELS_LAST)


class Grid(NamedTuple, Generic[F]):
    """The pixels of a sweep, and the tile that they are cut into."""

    images: F
    height: F
    width: F
    tile_images: F
    tile_height: F
    tile_width: F


def grid_record(images: Size, sweep: Sweep, tile: Tile) -> Grid[Field]:
    return Grid(images, sweep[0].positions, sweep[1].positions, *tile)


class Box(NamedTuple):
    """The pixels of one tile."""

    image: Value
    row: Value
    column: Value
    images: Value
    height: Value
    width: Value

    @property
    def pixels(self) -> Value:
        return self.images * self.height * self.width


def count_tiles(grid: Grid[Value]) -> Value:
    deep, down, across = map(Value.ceiling_division, grid[:3], grid[3:])
    return deep * down * across


def tile_box(grid: Grid[Value], number: Value) -> Box:
    _, down, across = map(Value.ceiling_division, grid[:3], grid[3:])
    indices = number // (down * across), number // across % down, number % across
    origins = [index * size for index, size in zip(indices, grid[3:], strict=True)]
    extents = [
        (whole - origin).minimum(size)
        for whole, origin, size in zip(grid[:3], origins, grid[3:], strict=True)
    ]
    return Box(*origins, *extents)


class _Axis(NamedTuple, Generic[F]):
    size: F
    advance: F
    spread: F
    reach: F
    step: F


class _Patch(NamedTuple, Generic[F]):
    row: F
    column: F
    tile_offset: F


class _Staging(NamedTuple, Generic[F]):
    block: F
    ports: F
    axes: F
    patches: F
    patch_count: F
    image_stride: F
    row_stride: F
    pitch: F
    padding: F


class Stager(NamedTuple, Generic[F]):
    kernel: F
    record: F
    offset: F  # of the tile in the thread's scratch, in elements


def stager(
    dtype: str, source: Source, layout: StagedLayout, offset: int, padding: float = 0.0
) -> Stager[Field]:
    inputs = [
        operand_port(operand, channels_last(strides_of(operand, 4)), dtype)
        for operand in source.operands
    ]
    down, across = layout.strips
    patches = [
        _Patch(row, column, tile_row * layout.row_stride + tile_column * layout.pitch)
        for (row, tile_row), (column, tile_column) in product(down.patches, across.patches)
    ]
    axes = [
        _Axis(size, walk.advance, strip.spread, strip.reach, strip.step)
        for size, walk, strip in zip(source.shape[2:], layout.sweep, layout.strips, strict=True)
    ]
    record = _Staging[Field](
        *block_call(dtype, source.formula, inputs, [TILE]),
        axes,
        patches,
        len(patches),
        layout.image_stride,
        layout.row_stride,
        layout.pitch,
        padding,
    )
    return Stager(Stage(dtype), record, offset)


def stage(
    code: Builder, job: Stager[Value], scratch: Value, box: Box, first: Value, channels: Value
) -> Value:
    """Stages `channels` channels from `first` on, and returns the address of the tile."""
    tile = (code.pointer(scratch) + job.offset).address
    code.call(job.kernel, job.record, tile, first, channels, *box)
    return tile


class _Clipped(NamedTuple):
    """One axis of a patch, of whose cells [start, stop) lie in the image."""

    length: Value
    start: Value
    stop: Value
    span: Span


def _clip(axis: _Axis[Value], first: Value, count: Value, offset: Value, stride: Value) -> _Clipped:
    origin = first * axis.advance + offset
    length = (count - 1) * axis.spread + axis.reach
    start, stop = (
        distance.maximum(0).ceiling_division(axis.step).minimum(length)
        for distance in (-origin, axis.size - origin)
    )
    return _Clipped(
        length, start, stop, Span(origin + start * axis.step, stop - start, axis.step, stride)
    )


@dataclass(frozen=True)
class Stage(Kernel):
    dtype: str
    arity = 4 + len(Box._fields)

    def emit(self, code: Builder) -> None:
        address, tile, first_channel, channels, *words = code.arguments
        job, box = code.record(_Staging[Value], address), Box(*words)
        down, across = (code.record(_Axis[Value], job.axes, index) for index in range(2))
        padding = job.padding.reinterpret(DOUBLE).to(code.element).splat(code.lanes)
        with code.loop(0, job.patch_count) as index:
            patch = code.record(_Patch[Value], job.patches, index)
            corner = code.pointer(tile) + patch.tile_offset
            rows = _clip(down, box.row, box.height, patch.row, job.row_stride)
            columns = _clip(across, box.column, box.width, patch.column, job.pitch)

            with code.loop(0, box.images) as image, code.loop(0, rows.length) as row:
                line = corner + image * job.image_stride + row * job.row_stride
                inside = (row >= rows.start) & (row < rows.stop)
                left = inside.choose(columns.start, columns.stop)
                for start, stop in (code.word(0), left), (columns.stop, columns.length):
                    with code.loop(start * job.pitch, stop * job.pitch, code.lanes) as cell:
                        (line + cell).store(padding)

            images = Span(box.image, box.images, 1, job.image_stride)
            spans = [images, rows.span, columns.span, Span(first_channel, channels)]
            inner = corner + rows.start * job.row_stride + columns.start * job.pitch
            call_block(code, job.block, job.ports, spans, copy=code.word(0), tile=inner.address)
