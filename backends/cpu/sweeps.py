"""Lowers convolutions, poolings and their transposes.

For each tile a thread stages the source into its own scratch, runs cores over it into a second
tile, and hands that to the sink. Both tiles stay in cache, so formulas cost no trip to memory.
"""

import math
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from backends.cpu.blocks import Span, call_block
from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.cores import ROW_MULTIPLE, Combination, CoreCall
from backends.cpu.maps import finish_statistics
from backends.cpu.panels import Band, Panel, Panels
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.sinks import LoweredSink
from backends.cpu.staging import (
    CHANNELS_LAST,
    Box,
    Grid,
    Stager,
    channels_last,
    count_tiles,
    grid_record,
    stage,
    stager,
    tile_box,
)
from backends.cpu.tiling import StagedLayout, Sweep, as_rows, choose_tile, pitch_for, sweeps_of
from backends.cpu.values import Value
from backends.instructions import Convolve, Pool, Pooling, Sink, Source, Unpool, Window
from backends.sizes import capacities, ceiling_division, round_up
from backends.views import View

F = TypeVar("F")

_POOLINGS = {
    Pooling.SUM: Combination.SUM,
    Pooling.MAXIMUM: Combination.MAXIMUM,
    Pooling.CHOICE: Combination.CHOICE,
}


@dataclass(frozen=True)
class _Problem:
    sources: tuple[Source, ...]
    window: Window
    transposed: bool
    combination: Combination
    sink: Sink
    weight: View | None = None
    groups: int = 1


def convolution_combination(channels: int, filters: int, groups: int) -> Combination:
    return Combination.DEPTHWISE if channels == filters == groups > 1 else Combination.PRODUCT


def _problem(instruction: Convolve | Pool | Unpool) -> _Problem:
    source, window, sink = instruction.source, instruction.window, instruction.sink
    match instruction:
        case Convolve(weight=weight, groups=groups, transposed=transposed):
            channels, filters = capacities((source.shape[1], sink.shape[1]))
            combination = convolution_combination(channels, filters, groups)
            return _Problem((source,), window, transposed, combination, sink, weight, groups)
        case Pool(pooling=pooling):
            return _Problem((source,), window, False, _POOLINGS[pooling], sink)
        case Unpool(choice=choice):
            if choice is None:
                return _Problem((source,), window, True, Combination.SUM, sink)
            return _Problem((source, choice), window, True, Combination.CHOSEN, sink)


def lower_sweeps(shop: Workshop, instruction: Convolve | Pool | Unpool) -> list[Stage]:
    problem = _problem(instruction)
    shape = capacities(problem.sink.shape)
    sweeps = sweeps_of(problem.window, shape[2:], transposed=problem.transposed)
    plans = [_SweepPlan(shop, problem, sweep) for sweep in sweeps]
    threads = max(plan.threads for plan in plans)
    sink = LoweredSink(shop, problem.sink, CHANNELS_LAST, copies=threads)
    store = sink.call(channels_last, from_tile=True)
    thread_bytes = max(plan.thread_elements for plan in plans) * shop.item_bytes
    scratch = shop.reserve(threads * thread_bytes)

    prepare, launches = list(sink.prepare), []
    for plan in plans:
        down, across = plan.sweep
        factors: Field = 0
        if problem.weight:
            factors = packed = shop.reserve(plan.panels.packed_elements * shop.item_bytes)
            prepare.append(
                plan.panels.transfer(problem.weight, plan.sweep, problem.transposed, packed)
            )
        elif problem.combination is Combination.CHOSEN:
            kernel_width = problem.window.kernel[1]
            numbers = [row * kernel_width + column for row in down.taps for column in across.taps]
            factors = np.array(numbers, shop.dtype)
        padding = 0.0 if problem.combination not in _IGNORE_PADDING else -math.inf
        record = _Sweeping[Field](
            grid=grid_record(problem.sink.shape[0], plan.sweep, plan.tile),
            stagers=[
                stager(shop.dtype, source, plan.layout, number * plan.layout.elements, padding)
                for number, source in enumerate(problem.sources)
            ],
            stager_count=len(problem.sources),
            companions=plan.layout.elements,
            bands=plan.bands.records,
            band_count=len(plan.bands.records),
            rows=as_rows(plan.layout.pixel_offsets()),
            terms=plan.layout.term_offsets(plan.panels.depth),
            term_count=plan.panels.terms,
            factors=factors,
            is_packed=int(problem.weight is not None),
            scratch=scratch,
            thread_bytes=thread_bytes,
            result_offset=plan.result_offset,
            result_pitch=plan.result_pitch,
            store_block=store.kernel,
            store_ports=store.ports,
            first_row=down.first,
            row_step=down.step,
            first_column=across.first,
            column_step=across.step,
        )
        launches.append(Launch(SweepTiles(shop.dtype), record, plan.threads))
    return [prepare, launches, *finish_statistics(shop, sink)]


_IGNORE_PADDING = (Combination.MAXIMUM, Combination.CHOICE)


class _SweepPlan:
    """How one sweep is cut into tiles and bands, from its shapes alone."""

    def __init__(self, shop: Workshop, problem: _Problem, sweep: Sweep) -> None:
        self.sweep = down, across = sweep
        images, channels = capacities(problem.sink.shape[:2])
        (source_channels,) = capacities(problem.sources[0].shape[1:2])
        taps = len(down.taps) * len(across.taps)
        self.panels = Panels(
            shop, problem.combination, source_channels, channels, problem.groups, taps
        )
        cells = images * down.positions * across.positions * channels
        self.threads = shop.threads_for(cells * (1 + self.panels.terms // 16))

        self.bands = self.panels.bands()
        staged = self.bands.source_width * len(problem.sources)
        staged *= min(down.advance, len(down.taps)) * min(across.advance, len(across.taps))
        pixel_bytes = (staged + self.bands.width) * shop.item_bytes
        self.tile = choose_tile(images, sweep, pixel_bytes, self.threads)
        tiles = self.tile.how_many(images, sweep)
        if tiles < 4 * self.threads and tiles % self.threads:
            self.bands = self.panels.bands(
                least=ceiling_division(self.threads, math.gcd(tiles, self.threads))
            )

        self.layout = StagedLayout(
            sweep, self.tile, pitch_for(self.bands.source_width, shop.item_bytes)
        )
        self.result_offset = len(problem.sources) * self.layout.elements
        self.result_pitch = pitch_for(self.bands.width, shop.item_bytes)
        result_rows = round_up(self.tile.pixels, ROW_MULTIPLE)
        self.thread_elements = self.result_offset + result_rows * self.result_pitch


class _Sweeping(NamedTuple, Generic[F]):
    grid: F
    stagers: F
    stager_count: F
    companions: F
    bands: F
    band_count: F
    rows: F
    terms: F
    term_count: F
    factors: F
    is_packed: F  # whether the factors are a packed weight, or one number for each term
    scratch: F
    thread_bytes: F
    result_offset: F
    result_pitch: F
    store_block: F
    store_ports: F
    first_row: F
    row_step: F
    first_column: F
    column_step: F


@dataclass(frozen=True)
class SweepTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Sweeping[Value], address)
        grid = code.record(Grid[Value], job.grid)
        scratch = job.scratch + thread * job.thread_bytes
        result = code.pointer(scratch) + job.result_offset
        first, last = share(count_tiles(grid) * job.band_count, thread, threads)
        with code.loop(first, last) as number:
            box, band_number = tile_box(grid, number // job.band_count), number % job.band_count
            band = code.record(Band[Value], job.bands, band_number)
            earlier = code.record(Band[Value], job.bands, (band_number - 1).maximum(0))
            is_staged = (number > first) & (band_number > 0)
            is_staged &= earlier.source_channel.equals(band.source_channel)
            is_staged &= earlier.source_channels >= band.source_channels
            with code.when(~is_staged), code.loop(0, job.stager_count) as index:
                source = code.record(Stager[Value], job.stagers, index)
                stage(code, source, scratch, box, band.source_channel, band.source_channels)

            with code.loop(0, band.panel_count) as index:
                panel = code.record(Panel[Value], band.panels, index)
                call = CoreCall(
                    cells=(code.pointer(scratch) + panel.source_channel).address,
                    rows=job.rows,
                    row_count=box.pixels,
                    terms=job.terms,
                    term_count=job.term_count,
                    factors=(
                        code.pointer(job.factors) + panel.packed_offset * job.is_packed
                    ).address,
                    factor_pitch=(job.is_packed > 0).choose(panel.pitch, 1),
                    result=(result + (panel.channel - band.channel)).address,
                    result_pitch=job.result_pitch,
                    accumulate=code.word(0),
                    companions=job.companions,
                )
                code.call(panel.core, *call)

            spans = _result_spans(job, box, band)
            call_block(
                code, job.store_block, job.store_ports, spans, copy=thread, tile=result.address
            )


def _result_spans(job: _Sweeping[Value], box: Box, band: Band[Value]) -> list[Span]:
    row_stride = box.width * job.result_pitch
    return [
        Span(box.image, box.images, 1, box.height * row_stride),
        Span(job.first_row + box.row * job.row_step, box.height, job.row_step, row_stride),
        Span(
            job.first_column + box.column * job.column_step,
            box.width,
            job.column_step,
            job.result_pitch,
        ),
        Span(band.channel, band.channels),
    ]
