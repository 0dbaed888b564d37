"""The geometry of sliding windows: phases, cache-sized tiles, and the offsets that cores follow.

Every windowed instruction comes down to sweeps. In a sweep each output pixel combines source
pixels at fixed offsets. A convolution is one sweep. Its transpose is one for each phase of the
stride, over just the taps that reach that phase.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.cores import ROW_MULTIPLE
from backends.instructions import Window
from backends.sizes import ceiling_division, round_up

_CACHE_LINE_BYTES = 64
_TILE_BYTES = 320 * 1024  # source and result together, to leave room for weights in an L2 cache
_LEAST_PIXELS = 96  # below this, loading the weights costs more than using them
_MOST_PIXELS = 768

Table = NDArray[np.int64]


class Walk(NamedTuple):
    """One image axis of a sweep.

    Position p is the output's cell `first + p * step`, and reads the source's cells
    `p * advance + offset`.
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
        taps = tuple(tap for tap, reach in enumerate(reaches) if (phase - reach) % stride == 0)
        offsets = tuple((phase - reaches[tap]) // stride for tap in taps)
        walks.append(Walk(ceiling_division(size - phase, stride), phase, stride, 1, taps, offsets))
    return walks


def pointwise(sweep: Sweep) -> Sweep:
    """The sweep that reads each of this one's output pixels, and nothing around it."""
    down, across = (Walk(walk.positions, 0, 1, 1, (0,), (0,)) for walk in sweep)
    return down, across


def pitch_for(channels: int, item_bytes: int) -> int:
    """An odd number of cache lines, so that a tile's pixels do not compete for a few cache sets."""
    lines = ceiling_division(channels * item_bytes, _CACHE_LINE_BYTES) | 1
    return lines * _CACHE_LINE_BYTES // item_bytes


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

    def how_many(self, images: int, sweep: Sweep) -> int:
        extents = images, sweep[0].positions, sweep[1].positions
        down, across, deep = map(ceiling_division, extents, self)
        return down * across * deep


def choose_tile(images: int, sweep: Sweep, pixel_bytes: int, threads: int) -> Tile:
    """`pixel_bytes` is the scratch that each output pixel takes."""
    height, width = (walk.positions for walk in sweep)
    fitting = min(_TILE_BYTES // pixel_bytes, _MOST_PIXELS, images * height * width // threads)
    pixels = max(fitting, _LEAST_PIXELS)

    def even(extent: int, most: int, others: int) -> int:
        """The size of equal pieces, in a number that the threads can share."""
        pieces = ceiling_division(extent, most)
        if pieces > 1 and others % threads:
            pieces = round_up(pieces, threads) if pieces > threads else pieces
        return ceiling_division(extent, pieces)

    if pixels >= height * width:
        return Tile(even(images, ceiling_division(pixels, height * width), 1), height, width)
    if pixels >= width:
        return Tile(1, even(height, ceiling_division(pixels, width), images), width)
    return Tile(1, 1, even(width, pixels, images * height))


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
    lowest = min(walk.offsets, default=0)
    reach = max(walk.offsets, default=0) - lowest + 1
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
    """Where the source cells of a tile lie in scratch: channels last, `pitch` elements a pixel."""

    sweep: Sweep
    tile: Tile
    pitch: int

    @cached_property
    def strips(self) -> tuple[Strip, Strip]:
        return _strip(self.sweep[0], self.tile.height), _strip(self.sweep[1], self.tile.width)

    @property
    def row_stride(self) -> int:
        return self.strips[1].length * self.pitch

    @property
    def image_stride(self) -> int:
        return self.strips[0].length * self.row_stride

    @property
    def elements(self) -> int:
        return self.tile.images * self.image_stride

    def pixel_offsets(self) -> Table:
        down, across = self.strips
        strides = self.image_stride, down.spread * self.row_stride, across.spread * self.pitch
        return outer_sum(*(np.arange(n) * step for n, step in zip(self.tile, strides, strict=True)))

    def term_offsets(self, channels: int) -> Table:
        """By channel and then by tap, which is the order of a weight's own cells."""
        down, across = (np.array(strip.tap_cells, np.int64) for strip in self.strips)
        return outer_sum(np.arange(channels), down * self.row_stride, across * self.pitch)


def outer_sum(first: Table, second: Table, third: Table) -> Table:
    return (first[:, None, None] + second[:, None] + third).ravel()


def as_rows(offsets: Table) -> Table:
    """A table that a core may read past the end of."""
    padded = np.zeros(round_up(len(offsets), ROW_MULTIPLE), np.int64)
    padded[: len(offsets)] = offsets
    return padded
