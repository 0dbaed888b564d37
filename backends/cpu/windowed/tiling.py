"""The geometry of sliding windows: phases, cache-sized tiles, and the offsets that cores follow.

Every windowed instruction comes down to sweeps. In a sweep each output pixel combines source
pixels at fixed offsets. A convolution is one sweep. Its transpose is one for each phase of the
stride, over just the taps that reach that phase.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.records import Resources
from backends.cpu.target import CACHE_LINE_BYTES
from backends.forking import cached_property
from backends.instructions import Window
from backends.sizes import ceiling_division, round_up

_MOST_PIXELS = 1024

Table = NDArray[np.int64]


class Walk(NamedTuple):
    """One image axis of a sweep.

    Iota p is the output's cell `first + p * step`, and reads the source's cells
    `p * advance + offset`, with the offsets in rising order.
    """

    positions: int
    first: int
    step: int
    advance: int
    taps: tuple[int, ...]
    offsets: tuple[int, ...]


Sweep = tuple[Walk, Walk]


def sweeps_of(window: Window, output: tuple[int, ...], *, transposed: bool) -> list[Sweep]:
    """`output` is the height and width of what the sweeps write."""
    axes = zip(output, window.kernel, window.stride, window.padding, window.dilation, strict=True)
    down, across = (_walks(*axis, transposed=transposed) for axis in axes)
    return list(product(down, across))


def _walks(
    size: int, kernel: int, stride: int, padding: int, dilation: int, *, transposed: bool
) -> list[Walk]:
    reaches = [tap * dilation - padding for tap in range(kernel)]
    if not transposed:
        return [Walk(size, 0, 1, stride, tuple(range(kernel)), tuple(reaches))]
    walks = []
    for phase in range(min(stride, size)):
        taps = tuple(tap for tap in reversed(range(kernel)) if (phase - reaches[tap]) % stride == 0)
        offsets = tuple((phase - reaches[tap]) // stride for tap in taps)
        walks.append(Walk(ceiling_division(size - phase, stride), phase, stride, 1, taps, offsets))
    return walks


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

    def how_many(self, images: int, sweep: Sweep) -> int:
        extents = images, sweep[0].positions, sweep[1].positions
        deep, down, across = map(ceiling_division, extents, self)
        return deep * down * across


@lru_cache(maxsize=256)
def candidate_tiles(images: int, sweep: Sweep) -> Tile:
    """Tiles that cut an axis about evenly, as one tile whose extents are arrays."""
    height, width = (walk.positions for walk in sweep)

    def pieces(extent: int, pixels_each: int) -> list[int]:
        most = min(extent, _MOST_PIXELS // pixels_each)
        return sorted(
            {ceiling_division(extent, ceiling_division(extent, n + 1)) for n in range(most)}
        )

    tiles = [(1, 1, n) for n in pieces(width, 1)]
    tiles += [(1, n, width) for n in pieces(height, width)[1:]]
    tiles += [(n, height, width) for n in pieces(images, height * width)[1:]]
    return Tile(*np.array(tiles).T)


def staged_pixels(sweep: Sweep, tile: Tile) -> Any:
    """How many source pixels a tile holds, for extents that may be arrays."""
    down, across = (
        np.minimum((positions - 1) * walk.advance + _reach(walk), len(walk.taps) * positions)
        for walk, positions in zip(sweep, tile[1:], strict=True)
    )
    return tile.images * down * across


def _reach(walk: Walk) -> int:
    return walk.offsets[-1] - walk.offsets[0] + 1 if walk.offsets else 1


class Strip(NamedTuple):
    """How one axis of a source lies in a tile: as one patch, or one patch for each tap.

    For n positions a patch has `(n - 1) * spread + reach` cells, `step` apart in the source.
    """

    spread: int
    reach: int
    step: int
    patches: tuple[tuple[int, int], ...]  # (source offset, cell of the tile)
    tap_cells: tuple[int, ...]
    length: int


def _strip(walk: Walk, positions: int) -> Strip:
    lowest, reach = min(walk.offsets, default=0), _reach(walk)
    length = (positions - 1) * walk.advance + reach
    # With a large stride or dilation, most of one patch would be cells that no tap reads.
    if length > len(walk.taps) * positions:
        cells = tuple(range(0, len(walk.taps) * positions, positions))
        patches = tuple(zip(walk.offsets, cells, strict=True))
        return Strip(1, 1, walk.advance, patches, cells, len(cells) * positions)
    cells = tuple(offset - lowest for offset in walk.offsets)
    return Strip(walk.advance, reach, 1, ((lowest, 0),), cells, length)


@dataclass(frozen=True)
class StagedLayout:
    """Where the source cells of a tile lie in scratch: channels last, `pitch` elements a pixel.

    The few channels of a network's input would leave most lanes idle that way. They get `planes`
    instead, one for each, and are staged along their rows.
    """

    sweep: Sweep
    tile: Tile
    pitch: int
    planes: int = 1
    spare_columns: int = 0  # for the rest of a row's last vector

    @staticmethod
    def of(
        resources: Resources, sweep: Sweep, tile: Tile, channels: int, may_be_planar: bool = False
    ) -> "StagedLayout":
        across, lanes = _strip(sweep[1], tile.width), resources.lanes
        if may_be_planar and 2 * channels <= lanes <= across.length and across.step == 1:
            return StagedLayout(sweep, tile, 1, channels, lanes)
        return StagedLayout(sweep, tile, pitch_for(channels, resources.item_bytes))

    @property
    def is_planar(self) -> bool:
        return self.pitch == 1

    @cached_property
    def strips(self) -> tuple[Strip, Strip]:
        return _strip(self.sweep[0], self.tile.height), _strip(self.sweep[1], self.tile.width)

    @property
    def row_stride(self) -> int:
        return (self.strips[1].length + self.spare_columns) * self.pitch

    @property
    def channel_stride(self) -> int:
        return self.strips[0].length * self.row_stride if self.is_planar else 1

    @property
    def image_stride(self) -> int:
        return self.planes * self.strips[0].length * self.row_stride

    @property
    def elements(self) -> int:
        """Whole cache lines, whatever the type."""
        return round_up(self.tile.images * self.image_stride, CACHE_LINE_BYTES // 4)

    def pixel_offsets(self) -> Table:
        down, across = self.strips
        strides = self.image_stride, down.spread * self.row_stride, across.spread * self.pitch
        return self.tile.offsets(strides)

    def term_offsets(self, channels: int) -> Table:
        """By channel and then by tap, which is the order of a weight's own cells."""
        down, across = (np.array(strip.tap_cells, np.int64) for strip in self.strips)
        by_channel = np.arange(channels) * self.channel_stride
        return outer_sum(by_channel, down * self.row_stride, across * self.pitch)


def outer_sum(first: Table, second: Table, third: Table) -> Table:
    return (first[:, None, None] + second[:, None] + third).ravel()
