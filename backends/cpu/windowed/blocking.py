"""Chooses how a windowed instruction is cut into jobs, by estimating the time of each way.

A job is a tile of pixels by a band of channels. Times are in vector multiply-adds, and need be
right only where two ways differ by much. Every candidate tile is priced at once, as an array.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from backends.cpu.records import Resources
from backends.cpu.windowed import winograd
from backends.cpu.windowed.cores import Combination, cores_for, widest_strip
from backends.cpu.windowed.tiling import Sweep, Tile, candidate_tiles, staged_pixels
from backends.sizes import ceiling_division, round_up

# For each vector:
_STAGING = 5
_STORING = 6
_TRANSFORMING = 5  # and each point of a block
_LEAVING_REGISTERS = 3
_RELOADING = 1  # of weights from the second-level cache
_SPILLING = 3  # of what does not fit there
_CROSSING = 40  # of what is in the cache of another core
_STREAMING = 20  # of weights from memory

_JOB = 1000
_MOST_BAND_CHANNELS = 256
_MOST_SUMMED_BAND_CHANNELS = 1024
_MOST_TRANSFORMED_WEIGHT_BYTES = 24 * 2**20
_LEAST_WINOGRAD_CHANNELS = 8
_LEAST_PIXELS_OF_A_COPY = 64


@dataclass(frozen=True)
class Work:
    """The shapes of one sweep. Only a product has groups."""

    combination: Combination
    sweep: Sweep
    images: int
    source_channels: int
    channels: int
    groups: int
    tensors: tuple[int, int]  # how many are in memory, on the source's side and on the result's

    @property
    def mixes(self) -> bool:
        """Whether a channel reads all of its group, and not just the one of the same number."""
        return self.combination is Combination.PRODUCT

    @property
    def depth(self) -> int:
        return self.source_channels // self.groups if self.mixes else 1

    @property
    def taps(self) -> int:
        return len(self.sweep[0].taps) * len(self.sweep[1].taps)

    @property
    def pixels(self) -> int:
        return self.images * self.sweep[0].positions * self.sweep[1].positions

    def may_be_planar(self, side: int) -> bool:
        """Only cores that read single cells, from channel 0 on, can follow planes."""
        return self.mixes and self.groups == side == 1

    def terms(self, side: int) -> int:
        """Of one sum of a core."""
        return self.depth * (self.taps if side == 1 else 1)


class Blocking(NamedTuple):
    side: int  # of a Winograd block, which then takes the place of a pixel in the tile
    tile: Tile
    strip_vectors: int  # the most that a panel has
    bands: int
    threads: int
    copies: int = 1  # of a weight's gradient, each summed over its own share of the tiles


@lru_cache(maxsize=4096)
def block_sweep(resources: Resources, work: Work) -> Blocking:
    """The side and the strip set how sums are rounded, so the epilogue has no say in those two."""
    one_store = replace(work, tensors=(work.tensors[0], 1))
    if work == one_store:
        return min(_sweep_blockings(resources, work, _sides(resources, work)))[1]
    side, _, strip_vectors, *_ = block_sweep(resources, one_store)
    ways = _sweep_blockings(resources, work, [side])
    return min(way for way in ways if way[1].strip_vectors == strip_vectors)[1]


@lru_cache(maxsize=4096)
def block_correlation(resources: Resources, work: Work) -> Blocking:
    return min(_correlation_blockings(resources, work))[1]


def _sweep_blockings(
    resources: Resources, work: Work, sides: Iterable[int]
) -> Iterator[tuple[float, Blocking]]:
    threads = _threads(resources, work)
    least_bands = ceiling_division(work.channels, _MOST_BAND_CHANNELS)
    widest = widest_strip(resources.target, work.combination)
    for side in sides:
        tiles = _Tiles(work, side)
        few = tiles.count[tiles.count < 2 * threads].tolist()
        factors = {1, threads, *(ceiling_division(threads, count) for count in few)}
        ways = {_Split.of(resources, work, widest, round_up(least_bands, n)) for n in factors}
        for split in ways:
            times = _time_sweep(resources, work, tiles, split, threads)
            # Whole rows of memory are read faster, if there are enough tiles to share.
            if split.bands > least_bands:
                times[tiles.count >= 4 * threads] = np.inf
            best = int(times.argmin())
            used = min(threads, int(tiles.count[best]) * split.bands)
            yield times[best], Blocking(side, tiles.at(best), *split[:2], used)


def _correlation_blockings(resources: Resources, work: Work) -> Iterator[tuple[float, Blocking]]:
    threads, widest = _threads(resources, work), widest_strip(resources.target, work.combination)
    least_bands = ceiling_division(work.channels, _MOST_SUMMED_BAND_CHANNELS)
    cache_bytes = resources.target.cache_bytes
    for side in _sides(resources, work):
        tiles = _Tiles(work, side)
        # Narrower panels make more teams, and so need fewer copies.
        for whole in {_Split.of(resources, work, width, 1) for width in (widest, 2, 1)}:
            copies = min(threads, max(1, work.pixels // _LEAST_PIXELS_OF_A_COPY))
            copy_bytes = _weight_bytes(resources, work, side, whole)
            if copy_bytes > cache_bytes:
                copies = max(1, min(copies, threads // whole.panels))
            teams = min(threads // copies, whole.panels)
            split = _Split.of(resources, work, whole.strip_vectors, round_up(least_bands, teams))
            times = _time_correlation(resources, work, tiles, split, copies, teams)
            # A byte past this limit counts as a unit of time, which all but rules it out.
            times += max((copies - 1) * copy_bytes - threads * cache_bytes, 0)
            best = int(times.argmin())
            yield times[best], Blocking(side, tiles.at(best), *split[:2], copies * teams, copies)


def _threads(resources: Resources, work: Work) -> int:
    return resources.threads_for(work.pixels * work.channels * (1 + work.terms(1) // 16))


def _sides(resources: Resources, work: Work) -> Iterator[int]:
    narrowest = min(work.depth, work.channels // work.groups)
    may_transform = resources.uses_winograd and narrowest >= _LEAST_WINOGRAD_CHANNELS
    for side in winograd.sides_for(work.sweep) if may_transform else (1,):
        weights = winograd.point_count(side) * work.depth * work.channels
        if side == 1 or weights * resources.item_bytes <= _MOST_TRANSFORMED_WEIGHT_BYTES:
            yield side


class _Tiles:
    """The candidates for one side of block."""

    def __init__(self, work: Work, side: int) -> None:
        sweep = winograd.patches(work.sweep, side)
        self.side, self.points = side, winograd.point_count(side)
        self._shapes = shapes = candidate_tiles(work.images, sweep)
        self.blocks = shapes.pixels
        self.count: Any = shapes.how_many(work.images, sweep)
        self.staged = staged_pixels(sweep, shapes)
        self.pixels = self.blocks * side**2
        self.transformed = self.blocks * self.points * (side > 1)

    def at(self, index: int) -> Tile:
        return Tile(*(int(np.asarray(extents)[index]) for extents in self._shapes))


class _Split(NamedTuple):
    """A way to cut the channels into bands."""

    strip_vectors: int
    bands: int
    panels: int
    vectors: int  # of the widest band
    source_vectors: int
    row_multiple: int

    @staticmethod
    def of(resources: Resources, work: Work, widest: int, bands: int) -> "_Split":
        """Narrows the panels if there are too few for so many bands."""
        columns, lanes = work.channels // work.groups, resources.lanes
        vectors = ceiling_division(columns, lanes)
        strip_vectors = min(widest, ceiling_division(work.groups * vectors, bands))
        cores = cores_for(
            resources.target, resources.dtype, work.combination, columns, strip_vectors
        )
        panels = work.groups * len(cores)
        bands = min(bands, panels)
        band_vectors = ceiling_division(ceiling_division(panels, bands) * vectors, len(cores))
        read = ceiling_division(work.depth * ceiling_division(work.groups, bands), lanes)
        source_vectors = read if work.mixes else band_vectors
        core = cores[0]
        return _Split(core.vectors, bands, panels, band_vectors, source_vectors, core.row_multiple)


def _weight_vectors(work: Work, side: int, split: _Split) -> int:
    """Of one band."""
    factors = split.vectors, winograd.point_count(side), work.terms(side)
    return prod(factors) * work.combination.has_weights


def _weight_bytes(resources: Resources, work: Work, side: int, split: _Split) -> int:
    return _weight_vectors(work, side, split) * split.bands * resources.target.vector_bytes


def _product_time(work: Work, split: _Split) -> float:
    """With a load for each product, loads set the pace."""
    return {1: 1.25, 2: 1.03}.get(split.strip_vectors, 1.0) if work.mixes else 2.0


def _spill_time(resources: Resources, work: Work, tiles: _Tiles, split: _Split) -> Any:
    """A tile should leave half the cache to weights. It includes what is being fetched ahead."""
    sources, results = work.tensors
    vectors = (tiles.staged * (1 + sources) + tiles.transformed) * split.source_vectors
    vectors = vectors + (tiles.pixels * (1 + results) + tiles.transformed) * split.vectors
    room = resources.target.cache_bytes // resources.target.vector_bytes // 2
    too_many = np.maximum(vectors - 3 * room, 0)  # which would make scratch show in the plan
    return np.maximum(vectors - room, 0) * _SPILLING + too_many * 100.0


def _time_sweep(
    resources: Resources, work: Work, tiles: _Tiles, split: _Split, threads: int
) -> Any:
    filling = (tiles.staged * _STAGING + tiles.transformed * _TRANSFORMING) * split.source_vectors
    emptying = (tiles.pixels * _STORING + tiles.transformed * _TRANSFORMING) * split.vectors
    sums = round_up(tiles.blocks, split.row_multiple) * tiles.points * split.vectors
    products = sums * (work.terms(tiles.side) * _product_time(work, split) + _LEAVING_REGISTERS)

    weights = _weight_vectors(work, tiles.side, split)
    stay = _weight_bytes(resources, work, tiles.side, split) <= resources.target.cache_bytes // 2
    job = products + emptying + weights * (_RELOADING if stay else _SPILLING) + _JOB
    job = job + _spill_time(resources, work, tiles, split)
    jobs = ceiling_division(tiles.count * split.bands, threads)
    # A thread's bands of one tile share the staged source, if they read the same channels.
    fills = ceiling_division(jobs, split.bands) if work.mixes and work.groups == 1 else jobs
    # Threads that share a tile read what other cores wrote, and write what other cores will read.
    crossing = (tiles.count < threads) * tiles.staged * split.source_vectors * _CROSSING
    streaming = weights * np.minimum(jobs, split.bands) * _STREAMING
    return jobs * job + fills * filling + crossing + streaming


def _time_correlation(
    resources: Resources, work: Work, tiles: _Tiles, split: _Split, copies: int, teams: int
) -> Any:
    filling = (tiles.staged * _STAGING + tiles.transformed * _TRANSFORMING) * split.source_vectors
    filling = (
        filling + (tiles.pixels * _STAGING + tiles.transformed * _TRANSFORMING) * split.vectors
    )
    sums = _weight_vectors(work, tiles.side, split)
    stay = sums * resources.target.vector_bytes <= resources.target.cache_bytes // 2
    adding = _LEAVING_REGISTERS + (_RELOADING if stay else 2 * _SPILLING)
    job = filling + sums * (tiles.blocks * _product_time(work, split) + adding) + _JOB
    job = job + _spill_time(resources, work, tiles, split)
    bands = ceiling_division(split.bands, teams)
    return bands * (ceiling_division(tiles.count, copies) * job + 2 * sums * _STREAMING)
