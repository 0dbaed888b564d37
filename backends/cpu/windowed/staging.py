"""Fills a tile from a source: the formula where the image is, and padding around it."""

from dataclasses import dataclass
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import TILE, Span, block_call, call_block, operand_port
from backends.cpu.builder import Builder, Kernel
from backends.cpu.records import Field
from backends.cpu.values import DOUBLE, Pointer, Value
from backends.cpu.windowed.grids import Box
from backends.cpu.windowed.lookahead import forecast_call
from backends.cpu.windowed.tiling import StagedLayout
from backends.instructions import CHANNELS_LAST, Prologue
from backends.loops import Strides, strides_of

F = TypeVar("F")


def channels_last(strides: Strides) -> Strides:
    return tuple(strides[axis] for axis in CHANNELS_LAST)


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
    channel_stride: F
    row_stride: F
    pitch: F
    padding: F


class Stager(NamedTuple, Generic[F]):
    """Both kernels take their record, a tile or a line list, a range of channels and a box."""

    kernel: F
    record: F
    forecast: F
    forecast_record: F


def stager(dtype: str, source: Prologue, layout: StagedLayout, padding: float) -> Stager[Field]:
    all_strides = (strides_of(operand, 4) for operand in source.operands)
    inputs = [
        operand_port(operand, strides if layout.is_planar else channels_last(strides), dtype)
        for operand, strides in zip(source.operands, all_strides, strict=True)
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
    strides = layout.image_stride, layout.channel_stride, layout.row_stride, layout.pitch
    geometry = axes, patches, len(patches), *strides, padding
    return Stager(
        StageTile(dtype, layout.is_planar, forecasts=False),
        _Staging[Field](*block_call(dtype, source.formula, inputs, [TILE]), *geometry),
        StageTile(dtype, layout.is_planar, forecasts=True),
        _Staging[Field](*forecast_call(dtype, inputs), *geometry),
    )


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
class StageTile(Kernel):
    """Calls a block on each patch and pads it, or calls a forecast with a line list as its tile."""

    dtype: str
    is_planar: bool
    forecasts: bool
    arity = 4 + len(Box._fields)

    def emit(self, code: Builder) -> None:
        address, tile, first_channel, channels, *words = code.arguments
        job, box = code.record(_Staging[Value], address), Box(*words)
        down, across = (code.record(_Axis[Value], job.axes, index) for index in range(2))
        with code.loop(0, job.patch_count) as index:
            patch = code.record(_Patch[Value], job.patches, index)
            corner = code.pointer(tile) + patch.tile_offset
            rows = _clip(down, box.row, box.height, patch.row, job.row_stride)
            columns = _clip(across, box.column, box.width, patch.column, job.pitch)
            spans = [
                Span(box.image, box.images, 1, job.image_stride),
                Span(first_channel, channels, 1, job.channel_stride),
                rows.span,
                columns.span,
            ]
            if not self.is_planar:
                spans = [spans[axis] for axis in CHANNELS_LAST]
            inner = corner + rows.start * job.row_stride + columns.start * job.pitch
            target = tile if self.forecasts else inner.address
            call_block(code, job.block, job.ports, spans, copy=code.word(0), tile=target)
            if not self.forecasts:  # afterwards, since the block writes whole vectors
                planes = channels if self.is_planar else code.word(1)
                with code.loop(0, box.images) as image, code.loop(0, planes) as plane:
                    start = corner + image * job.image_stride + plane * job.channel_stride
                    _pad(code, job, start, rows, columns)


def _pad(
    code: Builder, job: _Staging[Value], corner: Pointer, rows: _Clipped, columns: _Clipped
) -> None:
    padding = job.padding.reinterpret(DOUBLE).to(code.element).splat(code.lanes)

    def fill(line: Pointer, pixels: Value) -> None:
        code.for_vectors(pixels * job.pitch, lambda at, mask: (line + at).store(padding, mask))

    with code.loop(0, rows.length) as row:
        line, inside = corner + row * job.row_stride, (row >= rows.start) & (row < rows.stop)
        fill(line, inside.choose(columns.start, columns.stop))
        fill(line + columns.stop * job.pitch, columns.length - columns.stop)
