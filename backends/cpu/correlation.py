"""Lowers a convolution's weight gradient.

One operand is staged under the window and the other pixel by pixel. Cores then sum over a tile's
pixels into packed matrices. Threads split the pixels, each with its own copy of those matrices,
or split the columns when copies would be too large.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.builder import Builder, Kernel, share
from backends.cpu.cores import Combination, CoreCall
from backends.cpu.panels import Band, Panel, Panels
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.staging import Grid, Stager, count_tiles, grid_record, stage, stager, tile_box
from backends.cpu.sweeps import convolution_combination
from backends.cpu.tiling import StagedLayout, as_rows, choose_tile, pitch_for, pointwise, sweeps_of
from backends.cpu.values import Value
from backends.instructions import Correlate
from backends.sizes import capacities, round_up

F = TypeVar("F")

_MOST_COPY_BYTES = 1024 * 1024
_MOST_BAND_CHANNELS = 1024


def lower_correlation(shop: Workshop, instruction: Correlate) -> list[Stage]:
    groups = instruction.groups
    channels, filters = capacities((instruction.data.shape[1], instruction.gradient.shape[1]))
    combination = convolution_combination(channels, filters, groups)
    transposed = combination is Combination.PRODUCT and _suits_transposing(shop, instruction)
    windowed, plain = instruction.data, instruction.gradient
    if transposed:
        windowed, plain, channels, filters = plain, windowed, filters, channels
    images, _, *sides = capacities(plain.shape)
    (sweep,) = sweeps_of(instruction.window, tuple(sides), transposed=transposed)
    down, across = sweep

    panels = Panels(shop, combination, channels, filters, groups, len(down.taps) * len(across.taps))
    packed_bytes = panels.packed_elements * shop.item_bytes
    pixels = images * down.positions * across.positions
    threads = shop.threads_for(pixels * filters * (1 + panels.terms // 16))
    copies = min(threads, max(1, pixels // 64))
    if packed_bytes > _MOST_COPY_BYTES:
        copies = max(1, min(copies, threads // len(panels)))
    teams = min(threads // copies, len(panels))
    bands = panels.bands(least=teams, most_channels=_MOST_BAND_CHANNELS)

    staged = (
        bands.source_width
        * min(down.advance, len(down.taps))
        * min(across.advance, len(across.taps))
    )
    tile = choose_tile(images, sweep, (staged + bands.width) * shop.item_bytes, copies)
    window_layout = StagedLayout(sweep, tile, pitch_for(bands.source_width, shop.item_bytes))
    plain_layout = StagedLayout(pointwise(sweep), tile, pitch_for(bands.width, shop.item_bytes))
    thread_bytes = (window_layout.elements + plain_layout.elements) * shop.item_bytes
    packed = shop.reserve(copies * packed_bytes)
    record = _Correlating[Field](
        grid=grid_record(plain.shape[0], sweep, tile),
        windowed=stager(shop.dtype, windowed, window_layout, 0),
        plain=stager(shop.dtype, plain, plain_layout, window_layout.elements),
        plain_pitch=plain_layout.pitch,
        bands=bands.records,
        band_count=len(bands.records),
        pixels=window_layout.pixel_offsets(),
        terms=as_rows(window_layout.term_offsets(panels.depth)),
        term_count=panels.terms,
        packed=packed,
        packed_bytes=packed_bytes,
        copies=copies,
        scratch=shop.reserve(copies * teams * thread_bytes),
        thread_bytes=thread_bytes,
    )
    return [
        [Launch(CorrelateTiles(shop.dtype), record, copies * teams)],
        [panels.transfer(instruction.destination, sweep, transposed, packed, copies)],
    ]


def _suits_transposing(shop: Workshop, instruction: Correlate) -> bool:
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
    windowed: F
    plain: F
    plain_pitch: F
    bands: F
    band_count: F
    pixels: F
    terms: F
    term_count: F
    packed: F
    packed_bytes: F
    copies: F
    scratch: F
    thread_bytes: F


@dataclass(frozen=True)
class CorrelateTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        job = code.record(_Correlating[Value], address)
        grid = code.record(Grid[Value], job.grid)
        windowed, plain = (code.record(Stager[Value], each) for each in (job.windowed, job.plain))
        scratch = job.scratch + thread * job.thread_bytes
        copy, team = thread % job.copies, thread // job.copies
        packed = code.pointer(job.packed + copy * job.packed_bytes)
        first, last = share(count_tiles(grid), copy, job.copies)
        with code.loop(*share(job.band_count, team, threads // job.copies)) as band_number:
            band = code.record(Band[Value], job.bands, band_number)
            # A thread that gets no tile still makes one pass, over no pixels, to zero its copy.
            with code.loop(first, last.maximum(first + 1)) as number:
                box = tile_box(grid, number)
                box = box._replace(images=(number < last).choose(box.images, 0))
                cells = stage(
                    code, windowed, scratch, box, band.source_channel, band.source_channels
                )
                factors = stage(code, plain, scratch, box, band.channel, band.channels)
                with code.loop(0, band.panel_count) as index:
                    panel = code.record(Panel[Value], band.panels, index)
                    call = CoreCall(
                        cells=(code.pointer(cells) + panel.source_channel).address,
                        rows=job.terms,
                        row_count=job.term_count,
                        terms=job.pixels,
                        term_count=box.pixels,
                        factors=(code.pointer(factors) + (panel.channel - band.channel)).address,
                        factor_pitch=job.plain_pitch,
                        result=(packed + panel.packed_offset).address,
                        result_pitch=panel.pitch,
                        accumulate=number - first,
                        companions=code.word(0),
                    )
                    code.call(panel.core, *call)
