"""Tiles of a stride phase's pixels, and the layout of a tile's input in scratch."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.lowering import Resources
from backends.cpu.target import CACHE_LINE_BYTES
from backends.forking import cached_property
from backends.sizes import ceiling_division, round_up
from backends.stride_phases import Phase, PhaseAxis

_MAX_PIXELS = 1024

Table = NDArray[np.int64]


def pitch_for(channels: int, item_bytes: int) -> int:
    """An odd number of cache lines, so that a tile's pixels do not compete for a few cache sets."""
    lines = ceiling_division(channels * item_bytes, CACHE_LINE_BYTES) | 1
    return lines * CACHE_LINE_BYTES // item_bytes


class Tile(NamedTuple):
    """Whole images, whole rows of one image, or part of a row.

    So the pixels of a tile that is cut short by an edge are a prefix of a full tile's.
    """

    images: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.images * self.height * self.width

    def offsets(self, strides: tuple[int, int, int]) -> Table:
        return outer_sum(*(np.arange(n) * stride for n, stride in zip(self, strides, strict=True)))

    def how_many(self, images: int, phase: Phase) -> int:
        extents = images, phase[0].positions, phase[1].positions
        deep, down, across = map(ceiling_division, extents, self)
        return deep * down * across


@lru_cache(maxsize=256)
def candidate_tiles(images: int, phase: Phase) -> Tile:
    """Tiles that cut an axis about evenly, as one tile whose extents are arrays."""
    height, width = (axis.positions for axis in phase)

    def pieces(extent: int, pixels_each: int) -> list[int]:
        most = min(extent, _MAX_PIXELS // pixels_each)
        return sorted(
            {ceiling_division(extent, ceiling_division(extent, n + 1)) for n in range(most)}
        )

    tiles = [(1, 1, n) for n in pieces(width, 1)]
    tiles += [(1, n, width) for n in pieces(height, width)[1:]]
    tiles += [(n, height, width) for n in pieces(images, height * width)[1:]]
    return Tile(*np.array(tiles).T)


def packed_pixels(phase: Phase, tile: Tile) -> Any:
    """How many input pixels are packed for a tile, for extents that may be arrays."""
    down, across = (
        np.minimum(
            (positions - 1) * axis.input_step + _window_extent(axis), len(axis.taps) * positions
        )
        for axis, positions in zip(phase, tile[1:], strict=True)
    )
    return tile.images * down * across


def _window_extent(axis: PhaseAxis) -> int:
    return axis.offsets[-1] - axis.offsets[0] + 1 if axis.offsets else 1


class PackedAxis(NamedTuple):
    """How one axis of the input is packed: as one segment, or as one segment for each tap.

    For n positions a segment has `(n - 1) * position_step + window_extent` pixels, which are
    `step` apart in the input.
    """

    position_step: int
    window_extent: int
    step: int
    segments: tuple[tuple[int, int], ...]  # (offset in the input, index in the buffer)
    tap_indices: tuple[int, ...]  # in the buffer, of each tap of position 0
    length: int


def _packed_axis(axis: PhaseAxis, positions: int) -> PackedAxis:
    lowest, window_extent = min(axis.offsets, default=0), _window_extent(axis)
    length = (positions - 1) * axis.input_step + window_extent
    # With a large stride or dilation, most of a single segment would be pixels that no tap reads.
    if length > len(axis.taps) * positions:
        indices = tuple(range(0, len(axis.taps) * positions, positions))
        segments = tuple(zip(axis.offsets, indices, strict=True))
        return PackedAxis(1, 1, axis.input_step, segments, indices, len(indices) * positions)
    indices = tuple(offset - lowest for offset in axis.offsets)
    return PackedAxis(axis.input_step, window_extent, 1, ((lowest, 0),), indices, length)


@dataclass(frozen=True)
class TileLayout:
    """Where a tile's elements lie in its buffer: channels last, with `pitch` elements a pixel.

    Packing the few channels of a network's input that way would leave most lanes idle. Each gets a
    plane of its own instead, and the vectors run along its rows.
    """

    phase: Phase
    tile: Tile
    pitch: int
    planes: int = 1
    spare_columns: int = 0  # for the rest of a row's last vector

    @staticmethod
    def of(
        resources: Resources, phase: Phase, tile: Tile, channels: int, may_be_planar: bool = False
    ) -> "TileLayout":
        across, lanes = _packed_axis(phase[1], tile.width), resources.lanes
        if may_be_planar and 2 * channels <= lanes <= across.length and across.step == 1:
            return TileLayout(phase, tile, 1, channels, lanes)
        return TileLayout(phase, tile, pitch_for(channels, resources.item_bytes))

    @property
    def is_planar(self) -> bool:
        return self.pitch == 1

    @cached_property
    def packed_axes(self) -> tuple[PackedAxis, PackedAxis]:
        down, across = self.phase
        return _packed_axis(down, self.tile.height), _packed_axis(across, self.tile.width)

    @property
    def row_stride(self) -> int:
        return (self.packed_axes[1].length + self.spare_columns) * self.pitch

    @property
    def channel_stride(self) -> int:
        return self.packed_axes[0].length * self.row_stride if self.is_planar else 1

    @property
    def image_stride(self) -> int:
        return self.planes * self.packed_axes[0].length * self.row_stride

    @property
    def elements(self) -> int:
        """Whole cache lines, whatever the type."""
        return round_up(self.tile.images * self.image_stride, CACHE_LINE_BYTES // 4)

    def pixel_offsets(self) -> Table:
        down, across = self.packed_axes
        strides = (
            self.image_stride,
            down.position_step * self.row_stride,
            across.position_step * self.pitch,
        )
        return self.tile.offsets(strides)

    def window_offsets(self, channels: int) -> Table:
        """By channel and then by tap, which is the order of a weight's own elements."""
        down, across = (np.array(axis.tap_indices, np.int64) for axis in self.packed_axes)
        by_channel = np.arange(channels) * self.channel_stride
        return outer_sum(by_channel, down * self.row_stride, across * self.pitch)


def outer_sum(first: Table, second: Table, third: Table) -> Table:
    return (first[:, None, None] + second[:, None] + third).ravel()
