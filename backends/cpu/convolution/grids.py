"""How a kernel finds the bounds of a tile from its number."""

from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Field
from backends.cpu.convolution.tiling import Tile
from backends.cpu.values import Int
from backends.sizes import Size
from backends.stride_phases import Phase

F = TypeVar("F")


class Grid(NamedTuple, Generic[F]):
    """The extents of a result and of its tiles, in pixels or else in Winograd blocks."""

    images: F
    height: F
    width: F
    tile_images: F
    tile_height: F
    tile_width: F


def grid_record(images: Size, phase: Phase, tile: Tile) -> Grid[Field]:
    return Grid(images, phase[0].positions, phase[1].positions, *tile)


class TileBounds(NamedTuple):
    """One tile's origin and extents. A tile at an edge may be smaller than the others."""

    image: Int
    row: Int
    column: Int
    images: Int
    height: Int
    width: Int

    @property
    def pixels(self) -> Int:
        return self.images * self.height * self.width


def count_tiles(grid: Grid[Int]) -> Int:
    deep, down, across = map(Int.ceiling_division, grid[:3], grid[3:])
    return deep * down * across


def tile_bounds(grid: Grid[Int], number: Int) -> TileBounds:
    _, down, across = map(Int.ceiling_division, grid[:3], grid[3:])
    indices = number // (down * across), number // across % down, number % across
    origins = [index * size for index, size in zip(indices, grid[3:], strict=True)]
    extents = [
        (whole - origin).minimum(size)
        for whole, origin, size in zip(grid[:3], origins, grid[3:], strict=True)
    ]
    return TileBounds(*origins, *extents)
