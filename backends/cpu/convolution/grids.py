"""How a kernel finds the bounds of a tile from its number.

Everything here has an entry for the batch and then one for each side. It counts pixels, or else
Winograd blocks.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple, Self

from backends.cpu.arguments import Field
from backends.cpu.builder import Builder
from backends.cpu.convolution.tiling import Tile
from backends.cpu.values import Int
from backends.sizes import Size
from backends.stride_phases import StridePhase


def grid_record(images: Size, phase: StridePhase, tile: Tile) -> Field:
    return images, *(axis.positions for axis in phase), *tile.extents


class TileBounds(NamedTuple):
    """A tile at an edge may be smaller than the others."""

    origins: Sequence[Int]
    extents: Sequence[Int]

    @classmethod
    def of_words(cls, words: Sequence[Int]) -> Self:
        return cls(words[: len(words) // 2], words[len(words) // 2 :])

    @property
    def words(self) -> tuple[Int, ...]:
        return *self.origins, *self.extents

    @property
    def pixels(self) -> Int:
        return reduce(mul, self.extents)

    def offset(self, code: Builder, strides: Int) -> Int:
        """Of its first pixel, given the address of a stride for each axis."""
        steps = code.load_words(strides, len(self.origins))
        return reduce(Int.__add__, map(Int.__mul__, self.origins, steps))


class Grid:
    """A `grid_record` as the kernel has loaded it."""

    def __init__(self, code: Builder, address: Int, sides: int) -> None:
        words = code.load_words(address, 2 * (1 + sides))
        self._wholes, self._tile = words[: 1 + sides], words[1 + sides :]
        self._counts = list(map(Int.ceiling_division, self._wholes, self._tile))

    @property
    def tile_count(self) -> Int:
        return reduce(mul, self._counts)

    def bounds(self, number: Int) -> TileBounds:
        """Tiles are numbered in row-major order."""
        indices = []
        for count in reversed(self._counts[1:]):
            indices.append(number % count)
            number //= count
        origins = list(map(mul, [number, *reversed(indices)], self._tile))
        axes = zip(self._wholes, origins, self._tile, strict=True)
        return TileBounds(origins, [(whole - origin).minimum(size) for whole, origin, size in axes])
