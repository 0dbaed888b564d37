"""Cuts the result's channels into panels, one core call wide, and moves weights to and from them.

A packed weight is a matrix for each panel, with a row for each term and whole vectors in a row.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.cores import ROW_MULTIPLE, Combination, cores_for
from backends.cpu.records import Address, Field, Launch, Workshop
from backends.cpu.tiling import Sweep, outer_sum
from backends.cpu.values import Pointer, Value
from backends.sizes import ceiling_division, round_up
from backends.views import View

F = TypeVar("F")

_MOST_BAND_CHANNELS = 256


class Panel(NamedTuple, Generic[F]):
    core: F
    channel: F  # the first one of the result
    channels: F
    pitch: F  # of its packed matrix
    source_channel: F  # the first one that it reads, counted from its band's first
    packed_offset: F


class Band(NamedTuple, Generic[F]):
    """Neighbouring panels, which are computed for a tile and then stored together."""

    panels: F
    panel_count: F
    channel: F
    channels: F
    source_channel: F
    source_channels: F


@dataclass(frozen=True)
class _Cut:
    core: Kernel
    channel: int
    channels: int
    pitch: int
    reads: range
    packed_offset: int


class Panels:
    """The panels of a result of `channels`, each made of `terms` terms.

    A channel-wise combination has no groups: each channel reads the one of the same number.
    """

    def __init__(
        self,
        shop: Workshop,
        combination: Combination,
        source_channels: int,
        channels: int,
        groups: int,
        taps: int,
    ) -> None:
        self._shop = shop
        self._mixes = combination is Combination.PRODUCT
        groups = groups if self._mixes else 1
        self._group_channels = channels // groups
        self.depth = source_channels // groups if self._mixes else 1
        self.terms = self.depth * taps
        self.packed_elements = 0
        self._cuts: list[_Cut] = []
        cores = cores_for(shop.target, shop.dtype, combination, self._group_channels)
        for group in range(groups):
            channel, end = group * self._group_channels, (group + 1) * self._group_channels
            for core in cores:
                pitch = core.vectors * shop.lanes
                count = min(pitch, end - channel)
                first, read = (group * self.depth, self.depth) if self._mixes else (channel, count)
                reads = range(first, first + read)
                self._cuts.append(_Cut(core, channel, count, pitch, reads, self.packed_elements))
                self.packed_elements += round_up(self.terms, ROW_MULTIPLE) * pitch
                channel += count

    def __len__(self) -> int:
        return len(self._cuts)

    def bands(self, least: int = 1, most_channels: int = _MOST_BAND_CHANNELS) -> "Bands":
        """At least `least` bands if there are that many panels, and then a multiple of that."""
        wanted = ceiling_division(sum(cut.channels for cut in self._cuts), most_channels)
        count = min(round_up(wanted, least), len(self))
        edges = [len(self) * band // count for band in range(count + 1)]
        records, width, source_width = [], 0, 0
        for start, stop in pairwise(edges):
            cuts = self._cuts[start:stop]
            first, last = cuts[0], cuts[-1]
            panels = [
                Panel[Field](
                    cut.core,
                    cut.channel,
                    cut.channels,
                    cut.pitch,
                    cut.reads.start - first.reads.start,
                    cut.packed_offset,
                )
                for cut in cuts
            ]
            channels = last.channel + last.channels - first.channel
            reads = range(first.reads.start, last.reads.stop)
            records.append(
                Band[Field](panels, len(cuts), first.channel, channels, reads.start, len(reads))
            )
            width = max(width, last.channel + last.pitch - first.channel)
            source_width = max(source_width, len(reads))
        return Bands(records, width, source_width)

    def transfer(
        self,
        weight: View,
        sweep: Sweep,
        transposed: bool,
        packed: Address,
        copies: int | None = None,
    ) -> Launch:
        """Packs the weight, or sums `copies` packed matrices into it."""
        by_filter, by_channel, by_row, by_column = weight.strides
        term_stride, column_stride = by_channel, by_filter
        group_stride = by_filter * self._group_channels
        if transposed and self._mixes:
            term_stride, column_stride, group_stride = by_filter, by_channel, by_filter * self.depth
        down, across = (np.array(walk.taps, np.int64) for walk in sweep)
        pieces = []
        for cut in self._cuts:
            group, column = divmod(cut.channel, self._group_channels)
            offset = group * group_stride + column * column_stride
            pieces.append(_Piece(offset, cut.packed_offset, cut.channels, cut.pitch))
        record = _Transfer[Field](
            Address.of(weight, self._shop.dtype),
            outer_sum(np.arange(self.depth) * term_stride, down * by_row, across * by_column),
            self.terms,
            column_stride,
            pieces,
            len(pieces),
            packed,
            copies or 1,
            self.packed_elements,
        )
        kernel = Transfer(self._shop.dtype, packs=copies is None, contiguous=column_stride == 1)
        return Launch(kernel, record, self._shop.threads_for(2 * self.packed_elements))


class Bands(NamedTuple):
    records: list[Band[Field]]
    width: int  # the most columns that the cores of one band touch
    source_width: int  # the most channels that one band reads


class _Piece(NamedTuple, Generic[F]):
    weight_offset: F
    packed_offset: F
    channels: F
    pitch: F


class _Transfer(NamedTuple, Generic[F]):
    weight: F
    terms: F
    term_count: F
    column_stride: F
    pieces: F
    piece_count: F
    packed: F
    copies: F
    copy_stride: F


@dataclass(frozen=True)
class Transfer(Kernel):
    dtype: str
    packs: bool
    contiguous: bool

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Transfer[Value], address)
        first, last = share(job.term_count, thread, threads)
        with code.loop(0, job.piece_count) as index:
            piece = code.record(_Piece[Value], job.pieces, index)
            # Terms go innermost: in the weight they are neighbours, and columns are far apart.
            with code.loop(0, piece.pitch, code.lanes) as column, code.loop(first, last) as term:
                offset = piece.weight_offset + column * job.column_stride
                cells = code.pointer(job.weight) + offset + code.words(job.terms)[term]
                packed = (
                    code.pointer(job.packed) + piece.packed_offset + term * piece.pitch + column
                )
                move = self._pack if self.packs else self._unpack
                move(code, job, cells, packed, code.first_lanes(piece.channels - column))

    def _pack(
        self, code: Builder, job: _Transfer[Value], cells: Pointer, packed: Pointer, mask: Value
    ) -> None:
        if self.contiguous:
            packed.store(cells.load(code.lanes, mask))
        else:
            packed.store(cells.gather(job.column_stride, code.lanes, mask))

    def _unpack(
        self, code: Builder, job: _Transfer[Value], cells: Pointer, packed: Pointer, mask: Value
    ) -> None:
        total = code.variable(packed.load(code.lanes))
        with code.loop(1, job.copies) as copy:
            total.value += (packed + copy * job.copy_stride).load(code.lanes)
        if self.contiguous:
            cells.store(total.value, mask)
        else:
            cells.scatter(job.column_stride, total.value, mask)
