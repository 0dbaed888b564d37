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

from backends.cpu.convolution import winograd
from backends.cpu.convolution.microkernels import Operation, max_panel_vectors, microkernels_for
from backends.cpu.convolution.tiling import Phase, Tile, candidate_tiles, packed_pixels
from backends.cpu.lowering import Resources
from backends.sizes import ceiling_division, round_up

# For each vector:
_PACKING = 5
_STORING = 6
_TRANSFORMING = 5  # and each point of a block
_STORING_ACCUMULATORS = 3
_RELOADING = 1  # of weights from the second-level cache
_SPILLING = 3  # of what does not fit there
_REMOTE_ACCESS = 40  # of what is in the cache of another core
_STREAMING = 20  # of weights from memory

_WORK_ITEM = 1000
_MAX_CHUNK_CHANNELS = 256
_MAX_GRADIENT_CHUNK_CHANNELS = 1024
_MAX_TRANSFORMED_WEIGHT_BYTES = 24 * 2**20
_MIN_WINOGRAD_CHANNELS = 8
_MIN_PIXELS_PER_COPY = 64


@dataclass(frozen=True)
class Problem:
    """The shapes of one sweep. Only a product has groups."""

    operation: Operation
    phase: Phase
    images: int
    input_channels: int
    channels: int
    groups: int
    tensors: tuple[int, int]  # how many are in memory, on the source's side and on the result's

    @property
    def is_gemm(self) -> bool:
        """Whether a channel reads all of its group, and not just the one of the same number."""
        return self.operation is Operation.GEMM

    @property
    def depth(self) -> int:
        return self.input_channels // self.groups if self.is_gemm else 1

    @property
    def taps(self) -> int:
        return len(self.phase[0].taps) * len(self.phase[1].taps)

    @property
    def pixels(self) -> int:
        return self.images * self.phase[0].positions * self.phase[1].positions

    def may_be_planar(self, winograd_m: int) -> bool:
        """Only cores that read single cells, from channel 0 on, can follow planes."""
        return self.is_gemm and self.groups == winograd_m == 1

    def terms(self, winograd_m: int) -> int:
        """Of one sum of a core."""
        return self.depth * (self.taps if winograd_m == 1 else 1)


class Blocking(NamedTuple):
    winograd_m: int  # of a Winograd block, which then takes the place of a pixel in the tile
    tile: Tile
    panel_vectors: int  # the most that a panel has
    chunks: int
    threads: int
    copies: int = 1  # of a weight's gradient, each summed over its own share of the tiles


@lru_cache(maxsize=4096)
def block_convolution(resources: Resources, problem: Problem) -> Blocking:
    """The side and the strip set how sums are rounded, so the epilogue has no say in those two."""
    one_store = replace(problem, tensors=(problem.tensors[0], 1))
    if problem == one_store:
        return min(_convolution_blockings(resources, problem, _winograd_sizes(resources, problem)))[
            1
        ]
    winograd_m, _, panel_vectors, *_ = block_convolution(resources, one_store)
    candidates = _convolution_blockings(resources, problem, [winograd_m])
    return min(
        candidate for candidate in candidates if candidate[1].panel_vectors == panel_vectors
    )[1]


@lru_cache(maxsize=4096)
def block_weight_gradient(resources: Resources, problem: Problem) -> Blocking:
    return min(_weight_gradient_blockings(resources, problem))[1]


def _convolution_blockings(
    resources: Resources, problem: Problem, winograd_sizes: Iterable[int]
) -> Iterator[tuple[float, Blocking]]:
    threads = _threads(resources, problem)
    min_chunks = ceiling_division(problem.channels, _MAX_CHUNK_CHANNELS)
    widest = max_panel_vectors(resources.target, problem.operation)
    for winograd_m in winograd_sizes:
        tiles = _Tiles(problem, winograd_m)
        few = tiles.count[tiles.count < 2 * threads].tolist()
        multiples = {1, threads, *(ceiling_division(threads, count) for count in few)}
        candidates = {
            _ChannelSplit.of(resources, problem, widest, round_up(min_chunks, n)) for n in multiples
        }
        for split in candidates:
            times = _convolution_time(resources, problem, tiles, split, threads)
            # Whole rows of memory are read faster, if there are enough tiles to share.
            if split.chunks > min_chunks:
                times[tiles.count >= 4 * threads] = np.inf
            best = int(times.argmin())
            used = min(threads, int(tiles.count[best]) * split.chunks)
            yield times[best], Blocking(winograd_m, tiles.at(best), *split[:2], used)


def _weight_gradient_blockings(
    resources: Resources, problem: Problem
) -> Iterator[tuple[float, Blocking]]:
    threads, widest = (
        _threads(resources, problem),
        max_panel_vectors(resources.target, problem.operation),
    )
    min_chunks = ceiling_division(problem.channels, _MAX_GRADIENT_CHUNK_CHANNELS)
    cache_bytes = resources.target.cache_bytes
    for winograd_m in _winograd_sizes(resources, problem):
        tiles = _Tiles(problem, winograd_m)
        # Narrower panels make more teams, and so need fewer copies.
        for whole in {_ChannelSplit.of(resources, problem, width, 1) for width in (widest, 2, 1)}:
            copies = min(threads, max(1, problem.pixels // _MIN_PIXELS_PER_COPY))
            copy_bytes = _weight_bytes(resources, problem, winograd_m, whole)
            if copy_bytes > cache_bytes:
                copies = max(1, min(copies, threads // whole.panels))
            teams = min(threads // copies, whole.panels)
            split = _ChannelSplit.of(
                resources, problem, whole.panel_vectors, round_up(min_chunks, teams)
            )
            times = _weight_gradient_time(resources, problem, tiles, split, copies, teams)
            # A byte past this limit counts as a unit of time, which all but rules it out.
            times += max((copies - 1) * copy_bytes - threads * cache_bytes, 0)
            best = int(times.argmin())
            yield (
                times[best],
                Blocking(winograd_m, tiles.at(best), *split[:2], copies * teams, copies),
            )


def _threads(resources: Resources, problem: Problem) -> int:
    return resources.threads_for(problem.pixels * problem.channels * (1 + problem.terms(1) // 16))


def _winograd_sizes(resources: Resources, problem: Problem) -> Iterator[int]:
    narrowest = min(problem.depth, problem.channels // problem.groups)
    may_transform = resources.uses_winograd and narrowest >= _MIN_WINOGRAD_CHANNELS
    for winograd_m in winograd.sizes_for(problem.phase) if may_transform else (1,):
        weights = winograd.point_count(winograd_m) * problem.depth * problem.channels
        if winograd_m == 1 or weights * resources.item_bytes <= _MAX_TRANSFORMED_WEIGHT_BYTES:
            yield winograd_m


class _Tiles:
    """The candidates for one side of block."""

    def __init__(self, problem: Problem, winograd_m: int) -> None:
        phase = winograd.patches(problem.phase, winograd_m)
        self.winograd_m, self.points = winograd_m, winograd.point_count(winograd_m)
        self._shapes = shapes = candidate_tiles(problem.images, phase)
        self.blocks = shapes.pixels
        self.count: Any = shapes.how_many(problem.images, phase)
        self.packed = packed_pixels(phase, shapes)
        self.pixels = self.blocks * winograd_m**2
        self.transformed = self.blocks * self.points * (winograd_m > 1)

    def at(self, index: int) -> Tile:
        return Tile(*(int(np.asarray(extents)[index]) for extents in self._shapes))


class _ChannelSplit(NamedTuple):
    """A way to cut the channels into bands."""

    panel_vectors: int
    chunks: int
    panels: int
    vectors: int  # of the widest band
    input_vectors: int
    row_multiple: int

    @staticmethod
    def of(resources: Resources, problem: Problem, widest: int, chunks: int) -> "_ChannelSplit":
        """Narrows the panels if there are too few for so many bands."""
        columns, lanes = problem.channels // problem.groups, resources.lanes
        vectors = ceiling_division(columns, lanes)
        panel_vectors = min(widest, ceiling_division(problem.groups * vectors, chunks))
        microkernels = microkernels_for(
            resources.target, resources.dtype, problem.operation, columns, panel_vectors
        )
        panels = problem.groups * len(microkernels)
        chunks = min(chunks, panels)
        chunk_vectors = ceiling_division(
            ceiling_division(panels, chunks) * vectors, len(microkernels)
        )
        read = ceiling_division(problem.depth * ceiling_division(problem.groups, chunks), lanes)
        input_vectors = read if problem.is_gemm else chunk_vectors
        microkernel = microkernels[0]
        return _ChannelSplit(
            microkernel.vectors,
            chunks,
            panels,
            chunk_vectors,
            input_vectors,
            microkernel.row_multiple,
        )


def _weight_vectors(problem: Problem, winograd_m: int, split: _ChannelSplit) -> int:
    """Of one band."""
    multiples = split.vectors, winograd.point_count(winograd_m), problem.terms(winograd_m)
    return prod(multiples) * problem.operation.has_weights


def _weight_bytes(
    resources: Resources, problem: Problem, winograd_m: int, split: _ChannelSplit
) -> int:
    return (
        _weight_vectors(problem, winograd_m, split) * split.chunks * resources.target.vector_bytes
    )


def _product_time(problem: Problem, split: _ChannelSplit) -> float:
    """With a load for each product, loads set the pace."""
    return {1: 1.25, 2: 1.03}.get(split.panel_vectors, 1.0) if problem.is_gemm else 2.0


def _spill_time(resources: Resources, problem: Problem, tiles: _Tiles, split: _ChannelSplit) -> Any:
    """A tile should leave half the cache to weights. It includes what is being fetched ahead."""
    inputs, results = problem.tensors
    vectors = (tiles.packed * (1 + inputs) + tiles.transformed) * split.input_vectors
    vectors = vectors + (tiles.pixels * (1 + results) + tiles.transformed) * split.vectors
    capacity = resources.target.cache_bytes // resources.target.vector_bytes // 2
    too_many = np.maximum(vectors - 3 * capacity, 0)  # which would make scratch show in the plan
    return np.maximum(vectors - capacity, 0) * _SPILLING + too_many * 100.0


def _convolution_time(
    resources: Resources, problem: Problem, tiles: _Tiles, split: _ChannelSplit, threads: int
) -> Any:
    packing = (tiles.packed * _PACKING + tiles.transformed * _TRANSFORMING) * split.input_vectors
    storing = (tiles.pixels * _STORING + tiles.transformed * _TRANSFORMING) * split.vectors
    sums = round_up(tiles.blocks, split.row_multiple) * tiles.points * split.vectors
    products = sums * (
        problem.terms(tiles.winograd_m) * _product_time(problem, split) + _STORING_ACCUMULATORS
    )

    weights = _weight_vectors(problem, tiles.winograd_m, split)
    stay_cached = (
        _weight_bytes(resources, problem, tiles.winograd_m, split)
        <= resources.target.cache_bytes // 2
    )
    item = products + storing + weights * (_RELOADING if stay_cached else _SPILLING) + _WORK_ITEM
    item = item + _spill_time(resources, problem, tiles, split)
    items = ceiling_division(tiles.count * split.chunks, threads)
    # A thread's bands of one tile share the staged source, if they read the same channels.
    packs = (
        ceiling_division(items, split.chunks) if problem.is_gemm and problem.groups == 1 else items
    )
    # Threads that share a tile read what other cores wrote, and write what other cores will read.
    remote = (tiles.count < threads) * tiles.packed * split.input_vectors * _REMOTE_ACCESS
    streaming = weights * np.minimum(items, split.chunks) * _STREAMING
    return items * item + packs * packing + remote + streaming


def _weight_gradient_time(
    resources: Resources,
    problem: Problem,
    tiles: _Tiles,
    split: _ChannelSplit,
    copies: int,
    teams: int,
) -> Any:
    packing = (tiles.packed * _PACKING + tiles.transformed * _TRANSFORMING) * split.input_vectors
    packing = (
        packing + (tiles.pixels * _PACKING + tiles.transformed * _TRANSFORMING) * split.vectors
    )
    sums = _weight_vectors(problem, tiles.winograd_m, split)
    stay_cached = sums * resources.target.vector_bytes <= resources.target.cache_bytes // 2
    adding = _STORING_ACCUMULATORS + (_RELOADING if stay_cached else 2 * _SPILLING)
    item = packing + sums * (tiles.blocks * _product_time(problem, split) + adding) + _WORK_ITEM
    item = item + _spill_time(resources, problem, tiles, split)
    chunks = ceiling_division(split.chunks, teams)
    return chunks * (ceiling_division(tiles.count, copies) * item + 2 * sums * _STREAMING)
