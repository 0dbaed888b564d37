"""Tiles of a stride phase's pixels, and the layout of a tile's input in scratch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.lowering import Resources
from backends.cpu.target import CACHE_LINE_BYTES
from backends.forking import cached_property
from backends.sizes import ceiling_division, round_up
from backends.stride_phases import PhaseAxis, StridePhase
from backends.views import dense_strides

_MAX_PIXELS = 1024
_CHANNEL_BLOCK_BYTES = 3 * CACHE_LINE_BYTES

Table = NDArray[np.int64]


def pitch_for(channels: int, item_bytes: int) -> int:
    """An odd number of cache lines, so that a tile's pixels do not compete for a few cache sets."""
    lines = ceiling_division(channels * item_bytes, CACHE_LINE_BYTES) | 1
    return lines * CACHE_LINE_BYTES // item_bytes


class Tile(NamedTuple):
    """A block of pixels, of which only the outermost extent above 1 can be cut short by an edge.

    So the pixels of a tile at an edge are a prefix of a full tile's, and share its offset tables.
    """

    extents: tuple[int, ...]  # along the batch and then each side

    @property
    def pixels(self) -> int:
        return prod(self.extents)

    def offsets(self, strides: Sequence[int]) -> Table:
        pairs = zip(self.extents, strides, strict=True)
        return outer_sum(*(np.arange(extent) * stride for extent, stride in pairs))

    def how_many(self, images: int, phase: StridePhase) -> int:
        wholes = images, *(axis.positions for axis in phase)
        return prod(map(ceiling_division, wholes, self.extents))


@lru_cache(maxsize=256)
def candidate_tiles(images: int, phase: StridePhase) -> Tile:
    """Tiles that cut an axis about evenly, as one tile whose extents are arrays."""
    wholes = images, *(axis.positions for axis in phase)
    tiles: list[tuple[int, ...]] = []
    for axis in reversed(range(len(wholes))):
        # Taps along a volume's depth want a deep tile, which fits the cache only if it is narrow.
        is_depth = 0 < axis < len(wholes) - 2 and len(phase[axis - 1].taps) > 1
        choices = (_divisors(whole) if is_depth else [whole] for whole in wholes[axis + 1 :])
        for inner in product(*choices):
            lengths = _even_lengths(wholes[axis], _MAX_PIXELS // prod(inner))
            tiles += [(*(1,) * axis, length, *inner) for length in lengths]
    return Tile(tuple(np.array(list(dict.fromkeys(tiles))).T))


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, min(number, _MAX_PIXELS) + 1) if number % n == 0]


def _even_lengths(whole: int, limit: int) -> list[int]:
    """The lengths up to `limit` that cut `whole` into nearly equal pieces."""
    counts = (ceiling_division(whole, length + 1) for length in range(min(whole, limit)))
    return sorted({ceiling_division(whole, count) for count in counts})


def packed_extents(phase: StridePhase, tile: Tile) -> list[Any]:
    """Those of the input that is packed for a tile, whose own extents may be arrays."""
    images, *sides = tile.extents
    return [
        images,
        *(
            np.minimum((n - 1) * axis.input_step + _window_extent(axis), len(axis.taps) * n)
            for axis, n in zip(phase, sides, strict=True)
        ),
    ]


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

    A weight gradient walks along the pixels. With many channels each step would reach another page,
    so there the channels are blocked: each plane has `pitch` of them.
    """

    phase: StridePhase
    tile: Tile
    pitch: int
    planes: int = 1
    spare_columns: int = 0  # for the rest of a row's last vector

    @staticmethod
    def of(
        resources: Resources,
        phase: StridePhase,
        tile: Tile,
        channels: int,
        may_be_planar: bool = False,
        item_bytes: int | None = None,
    ) -> "TileLayout":
        across, lanes = _packed_axis(phase[-1], tile.extents[-1]), resources.lanes
        if may_be_planar and 2 * channels <= lanes <= across.length and across.step == 1:
            return TileLayout.planar(resources, phase, tile, channels)
        return TileLayout(phase, tile, pitch_for(channels, item_bytes or resources.item_bytes))

    @staticmethod
    def planar(resources: Resources, phase: StridePhase, tile: Tile, channels: int) -> "TileLayout":
        return TileLayout(phase, tile, 1, channels, resources.lanes)

    def blocked(self, item_bytes: int) -> "TileLayout":
        pitch = min(self.pitch, _CHANNEL_BLOCK_BYTES // item_bytes)
        return replace(self, pitch=pitch, planes=self.planes * ceiling_division(self.pitch, pitch))

    @property
    def is_planar(self) -> bool:
        return self.pitch == 1

    @cached_property
    def packed_axes(self) -> tuple[PackedAxis, ...]:
        return tuple(map(_packed_axis, self.phase, self.tile.extents[1:]))

    @cached_property
    def _dense_strides(self) -> tuple[int, ...]:
        """Along (plane, image, *sides)."""
        *outer, columns = (axis.length for axis in self.packed_axes)
        shape = self.planes, self.tile.extents[0], *outer, columns + self.spare_columns
        return tuple(stride * self.pitch for stride in dense_strides(shape))

    @property
    def strides(self) -> tuple[int, ...]:
        """Along the batch and each side."""
        return self._dense_strides[1:]

    @property
    def plane_stride(self) -> int:
        return self._dense_strides[0]

    def channel_offsets(self, channels: Table) -> Table:
        return channels // self.pitch * self.plane_stride + channels % self.pitch

    @property
    def elements(self) -> int:
        """Whole cache lines, whatever the type."""
        return round_up(self.planes * self.plane_stride, CACHE_LINE_BYTES // 4)

    def position_strides(self, strides: Sequence[int]) -> list[int]:
        """From one pixel's window to the next, in a buffer with these strides."""
        steps = 1, *(axis.position_step for axis in self.packed_axes)
        return [step * stride for step, stride in zip(steps, strides, strict=True)]

    def tap_offsets(self, strides: Sequence[int]) -> list[Table]:
        """For each side, in a buffer with these strides."""
        pairs = zip(self.packed_axes, strides[1:], strict=True)
        return [np.array(axis.tap_indices, np.int64) * stride for axis, stride in pairs]


def evenly_spaced_run(tile: Tile, offsets: Table) -> int:
    """The most pixels of the tile, in whole axes, whose offsets are evenly spaced."""
    steps = np.diff(offsets)
    even = 1 + int(np.append(steps == steps[:1], False).argmin())
    runs = (prod(tile.extents[axis:]) for axis in range(len(tile.extents)))
    return max(run for run in runs if run <= even)


def outer_sum(*tables: Table) -> Table:
    """The sum of one entry from each table, for every choice, in row-major order."""
    return reduce(np.add.outer, tables).ravel()
