"""Lowers a convolution's weight gradient.

One operand is staged under the window and the other pixel by pixel. Cores then sum over a tile's
pixels into packed matrices. Threads split the pixels, each with its own copy of those matrices,
or split the columns when copies would be too large.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.values import Value
from backends.cpu.windowed import winograd
from backends.cpu.windowed.blocking import Work, block_correlation
from backends.cpu.windowed.buffers import Buffer
from backends.cpu.windowed.cores import Combination, CoreCall
from backends.cpu.windowed.feeds import Feed, LiveFeed
from backends.cpu.windowed.grids import Grid, count_tiles, grid_record, tile_box
from backends.cpu.windowed.lookahead import LineList, list_bytes, list_capacity
from backends.cpu.windowed.panels import Band, Panel, Panels
from backends.cpu.windowed.sweeps import convolution_kind, count_tensors
from backends.cpu.windowed.tiling import StagedLayout, sweeps_of
from backends.cpu.windowed.weights import unpack
from backends.cpu.windowed.winograd import Change
from backends.instructions import WeightGradient
from backends.sizes import capacities, round_up

F = TypeVar("F")


def lower_correlation(shop: Workshop, instruction: WeightGradient) -> list[Stage]:
    resources, windowed, plain = shop.resources, instruction.data, instruction.gradient
    channels, filters = capacities((windowed.shape[1], plain.shape[1]))
    combination, groups = convolution_kind(channels, filters, instruction.groups)
    transposed = combination is Combination.PRODUCT and _suits_transposing(shop, instruction)
    if transposed:
        windowed, plain, channels, filters = plain, windowed, filters, channels
    images, _, *sides = capacities(plain.shape)
    (sweep,) = sweeps_of(instruction.window, tuple(sides), transposed=transposed)
    tensors = count_tensors(windowed.operands), count_tensors(plain.operands)
    work = Work(combination, sweep, images, channels, filters, groups, tensors)
    blocking = side, tile, *_ = block_correlation(resources, work)
    panels = Panels(resources, work, blocking, is_summed=True)

    patches = winograd.patches(sweep, side)
    layouts = (
        StagedLayout.of(resources, patches, tile, panels.source_width, work.may_be_planar(side)),
        StagedLayout.of(resources, winograd.blocks(sweep, side), tile, panels.width),
    )
    cells = Buffer(resources, layouts[0], side, Change.FROM_PATCH, 0)
    factors = Buffer(resources, layouts[1], side, Change.FROM_BLOCK, cells.end)
    feeds = (
        Feed(windowed, cells, is_read_by_cell=work.mixes),
        Feed(plain, factors, is_read_by_cell=False),
    )
    line_capacity = list_capacity(resources, tensors, [layout.elements for layout in layouts])
    thread_bytes = factors.end * shop.item_bytes + list_bytes(line_capacity)
    packed_bytes = panels.packed_elements * shop.item_bytes
    packed = shop.reserve(blocking.copies * packed_bytes)
    record = _Correlating[Field](
        grid=grid_record(plain.shape[0], patches, tile),
        feeds=[feed.record(shop.dtype) for feed in feeds],
        bands=panels.bands(),
        band_count=blocking.bands,
        points=panels.points,
        pixels=feeds[0].pixel_offsets(),
        terms=feeds[0].term_offsets(work.depth),
        term_count=panels.terms,
        packed=packed,
        packed_bytes=packed_bytes,
        copies=blocking.copies,
        scratch=shop.reserve(blocking.threads * thread_bytes),
        thread_bytes=thread_bytes,
        list_offset_bytes=factors.end * shop.item_bytes,
        line_capacity=line_capacity,
    )
    weight = instruction.destination
    return [
        [Launch(CorrelateTiles(shop.dtype), record, blocking.threads)],
        *unpack(shop, panels, weight, packed, blocking.copies, transposed=transposed),
    ]


def _suits_transposing(shop: Workshop, instruction: WeightGradient) -> bool:
    """Whether to slide the window over the gradient, so that the data's channels fill the lanes."""
    if instruction.window.stride != (1, 1):
        return False

    def lanes_spent(shape: tuple[int, ...]) -> float:
        channels = shape[1] // instruction.groups
        return shape[2] * shape[3] * round_up(channels, shop.lanes) / channels

    data, gradient = capacities(instruction.data.shape), capacities(instruction.gradient.shape)
    return lanes_spent(data) <= lanes_spent(gradient)


class _Correlating(NamedTuple, Generic[F]):
    grid: F
    feeds: F  # the operand under the window, and the plain one
    bands: F
    band_count: F
    points: F
    pixels: F
    terms: F
    term_count: F
    packed: F
    packed_bytes: F
    copies: F
    scratch: F
    thread_bytes: F
    list_offset_bytes: F
    line_capacity: F


@dataclass(frozen=True)
class CorrelateTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Correlating[Value], address)
        grid, scratch = code.record(Grid[Value], job.grid), job.scratch + thread * job.thread_bytes
        windowed, plain = (LiveFeed(code, job.feeds, index, scratch) for index in range(2))
        lines = LineList(code, scratch + job.list_offset_bytes)
        copy, team = thread % job.copies, thread // job.copies
        packed = code.pointer(job.packed + copy * job.packed_bytes)
        first, last = share(count_tiles(grid), copy, job.copies)
        with code.loop(*share(job.band_count, team, threads // job.copies)) as band_number:
            band = code.record(Band[Value], job.bands, band_number)
            reads = (
                (windowed, band.source_channel, band.source_channels),
                (plain, band.channel, band.channels),
            )
            # A thread that gets no tile still makes one pass, over no pixels, to zero its copy.
            with code.loop(first, last.maximum(first + 1)) as number:
                box = tile_box(grid, number)
                box = box._replace(images=(number < last).choose(box.images, 0))
                lines.clear(job.line_capacity)
                for feed, *channels in reads:
                    feed.fill(box, *channels)
                    with code.when(number + 1 < last):
                        feed.forecast(lines, tile_box(grid, number + 1), *channels)
                lines.spread_over(box.pixels * job.term_count * band.vectors * job.points)

                with code.loop(0, job.points) as point, code.loop(0, band.panel_count) as index:
                    panel = code.record(Panel[Value], band.panels, index)
                    cells = windowed.cells(box, band.source_channel, point)
                    call = CoreCall(
                        cells=(cells + panel.source_channel).address,
                        rows=job.terms,
                        row_count=job.term_count,
                        terms=job.pixels,
                        term_count=box.pixels,
                        factors=(plain.buffer.at_point(point) + panel.channel).address,
                        factor_pitch=plain.buffer.record.pitch,
                        factors_continue=code.word(0),
                        result=(packed + panel.packed_offset + point * panel.point_stride).address,
                        result_pitch=panel.pitch,
                        accumulate=number - first,
                        companions=code.word(0),
                        lines=lines.address,
                        outlet=code.word(0),
                        origin=code.word(0),
                        channel=code.word(0),
                    )
                    code.call(panel.core, *call)
