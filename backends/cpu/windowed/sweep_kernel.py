"""The kernel that takes a thread through its share of the jobs of some sweeps.

For each job it stages the source into its own scratch, runs cores over that into a second tile,
and hands that to the epilogue. Both tiles stay in cache, so formulas cost no trip to memory.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.blocks import BlockCall, Span, call_block
from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.values import WORD, Value
from backends.cpu.windowed.buffers import LiveBuffer
from backends.cpu.windowed.cores import CoreCall
from backends.cpu.windowed.feeds import LiveFeed
from backends.cpu.windowed.grids import Box, Grid, count_tiles, tile_box
from backends.cpu.windowed.lookahead import LineList
from backends.cpu.windowed.outlets import box_origin
from backends.cpu.windowed.panels import Band, Panel

F = TypeVar("F")


class SweepsRecord(NamedTuple, Generic[F]):
    sweeps: F
    sweep_count: F
    rounds: F  # sweeps of one image share cache lines, so they take turns at a few tiles
    scratch: F
    thread_bytes: F


class SweepRecord(NamedTuple, Generic[F]):
    grid: F
    feeds: F
    feed_count: F
    companions: F
    bands: F
    band_count: F
    points: F
    rows: F
    terms: F
    term_count: F
    factors: F
    is_packed: F  # whether the factors are a packed weight, or one number for each term
    list_offset_bytes: F
    line_capacity: F
    result: F
    epilogue_calls: F  # its block, and the forecast of that
    outlet: F  # 0 unless the cores do the work of that block
    walks: F


class WalkRecord(NamedTuple, Generic[F]):
    positions: F
    first: F
    step: F


@dataclass(frozen=True)
class SweepTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        whole = code.record(SweepsRecord[Value], address)
        scratch = whole.scratch + thread * whole.thread_bytes
        with code.loop(0, whole.rounds) as turn, code.loop(0, whole.sweep_count) as index:
            job = code.record(SweepRecord[Value], whole.sweeps, index)
            grid = code.record(Grid[Value], job.grid)
            start, stop = share(count_tiles(grid) * job.band_count, thread, threads)
            first, last = (start + edge for edge in share(stop - start, turn, whole.rounds))
            with code.loop(first, last) as number:
                _run_job(
                    code, job, grid, number, (number > first, number + 1 < stop), thread, scratch
                )


def _run_job(
    code: Builder,
    job: SweepRecord[Value],
    grid: Grid[Value],
    number: Value,
    neighbours: tuple[Value, Value],
    thread: Value,
    scratch: Value,
) -> None:
    """`neighbours` says if this thread has just done the job before, and will do the one after."""
    follows, is_followed = neighbours
    store, forecast = (
        code.record(BlockCall[Value], job.epilogue_calls, index) for index in range(2)
    )
    lines = LineList(code, scratch + job.list_offset_bytes)
    result = LiveBuffer(code, job.result, scratch)
    box, band, is_new = _job_at(code, job, grid, number)
    with code.when(is_new | ~follows), code.loop(0, job.feed_count) as index:
        LiveFeed(code, job.feeds, index, scratch).fill(
            box, band.source_channel, band.source_channels
        )

    lines.clear(job.line_capacity)
    # An outlet stores while the cores run, so its lines are fetched a job earlier.
    stored_box, stored_band, _ = _job_at(
        code, job, grid, number + ((job.outlet > 0) & is_followed).to(WORD)
    )
    spans = _result_spans(code, job, result, stored_box, stored_band)
    call_block(code, *forecast, spans, copy=thread, tile=lines.address)
    next_box, next_band, is_new = _job_at(code, job, grid, number + 1)
    with code.when(is_new & is_followed), code.loop(0, job.feed_count) as index:
        feed = LiveFeed(code, job.feeds, index, scratch)
        feed.forecast(lines, next_box, next_band.source_channel, next_band.source_channels)
    lines.spread_over(box.pixels * job.term_count * band.vectors * job.points)

    _run_cores(code, job, LiveFeed(code, job.feeds, 0, scratch), result, box, band, lines)
    with code.when(job.outlet.equals(0)):
        result.transform(box, band.channels, to_points=False)
        call_block(code, *store, spans, copy=thread, tile=result.pixels.address)


def _job_at(
    code: Builder, job: SweepRecord[Value], grid: Grid[Value], number: Value
) -> tuple[Box, Band[Value], Value]:
    """Its tile and band, and whether it reads anything that the job before it did not."""
    index = number % job.band_count
    band, earlier = (
        code.record(Band[Value], job.bands, n) for n in (index, (index - 1).maximum(0))
    )
    is_staged = (index > 0) & earlier.source_channel.equals(band.source_channel)
    is_staged &= earlier.source_channels >= band.source_channels
    return tile_box(grid, number // job.band_count), band, ~is_staged


def _run_cores(
    code: Builder,
    job: SweepRecord[Value],
    feed: LiveFeed,
    result: LiveBuffer,
    box: Box,
    band: Band[Value],
    lines: LineList,
) -> None:
    origin = code.variable(code.word(0))
    with code.when(job.outlet > 0):
        origin.value = box_origin(code, job.outlet, box)
    with code.loop(0, band.panel_count) as index, code.loop(0, job.points) as point:
        panel = code.record(Panel[Value], band.panels, index)
        matrix = (panel.packed_offset + point * panel.point_stride) * job.is_packed
        call = CoreCall(
            cells=(feed.cells(box, band.source_channel, point) + panel.source_channel).address,
            rows=job.rows,
            row_count=box.pixels,
            terms=job.terms,
            term_count=job.term_count,
            factors=(code.pointer(job.factors) + matrix).address,
            factor_pitch=(job.is_packed > 0).choose(panel.pitch, 1),
            factors_continue=job.is_packed,
            result=(result.at_point(point) + panel.channel).address,
            result_pitch=result.record.pitch,
            accumulate=code.word(0),
            companions=job.companions,
            lines=lines.address,
            outlet=job.outlet,
            origin=origin.value,
            channel=band.channel + panel.channel,
        )
        code.call(panel.core, *call)


def _result_spans(
    code: Builder, job: SweepRecord[Value], result: LiveBuffer, box: Box, band: Band[Value]
) -> list[Span]:
    """A block that hangs over the image's edge is cut short."""
    side = result.record.side

    def span(axis: int, origin: Value, blocks: Value, stride: Value) -> Span:
        walk = code.record(WalkRecord[Value], job.walks, axis)
        extent = (blocks * side).minimum(walk.positions - origin * side)
        return Span(walk.first + origin * side * walk.step, extent, walk.step, stride)

    return [
        Span(box.image, box.images, 1, result.record.image_stride),
        span(0, box.row, box.height, result.record.row_stride),
        span(1, box.column, box.width, result.record.pitch),
        Span(band.channel, band.channels),
    ]
