"""The kernel that takes a thread through its share of the jobs of some sweeps.

For each job it stages the source into its own scratch, runs cores over that into a second tile,
and hands that to the epilogue. Both tiles stay in cache, so formulas cost no trip to memory.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.convolution.buffers import BufferEmitter
from backends.cpu.convolution.grids import Grid, TileBounds, count_tiles, tile_bounds
from backends.cpu.convolution.inputs import InputEmitter
from backends.cpu.convolution.microkernels import MicrokernelArguments
from backends.cpu.convolution.panels import ChunkRecord, PanelRecord
from backends.cpu.convolution.prefetch import PrefetchList
from backends.cpu.convolution.register_epilogue import tile_origin
from backends.cpu.elementwise import ElementwiseCall, Span, call_elementwise
from backends.cpu.values import WORD, Int, Mask

F = TypeVar("F")


class ConvolveRecord(NamedTuple, Generic[F]):
    phases: F
    phase_count: F
    rounds: F  # sweeps of one image share cache lines, so they take turns at a few tiles
    scratch: F
    thread_bytes: F


class PhaseRecord(NamedTuple, Generic[F]):
    grid: F
    inputs: F
    input_count: F
    argmax_offset: F
    chunks: F
    chunk_count: F
    points: F
    pixel_offsets: F
    window_offsets: F
    term_count: F
    b: F
    is_packed: F  # whether the factors are a packed weight, or one number for each term
    list_offset_bytes: F
    prefetch_capacity: F
    result: F
    epilogue_calls: F  # its block, and the forecast of that
    register_epilogue: F  # 0 unless the cores do the work of that block
    axes: F


class AxisRecord(NamedTuple, Generic[F]):
    positions: F
    first: F
    step: F


@dataclass(frozen=True)
class ConvolveTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        args = code.record(ConvolveRecord[Int], address)
        scratch = args.scratch + thread * args.thread_bytes
        with code.loop(0, args.rounds) as turn, code.loop(0, args.phase_count) as index:
            phase = code.record(PhaseRecord[Int], args.phases, index)
            grid = code.record(Grid[Int], phase.grid)
            start, stop = thread_range(count_tiles(grid) * phase.chunk_count, thread, threads)
            first, last = (start + edge for edge in thread_range(stop - start, turn, args.rounds))
            with code.loop(first, last) as number:
                _emit_work_item(
                    code, phase, grid, number, (number > first, number + 1 < stop), thread, scratch
                )


def _emit_work_item(
    code: Builder,
    phase: PhaseRecord[Int],
    grid: Grid[Int],
    number: Int,
    neighbours: tuple[Mask, Mask],
    thread: Int,
    scratch: Int,
) -> None:
    """`neighbours` says if this thread has just done the job before, and will do the one after."""
    follows, is_followed = neighbours
    store, prefetch = (
        code.record(ElementwiseCall[Int], phase.epilogue_calls, index) for index in range(2)
    )
    prefetches = PrefetchList(code, scratch + phase.list_offset_bytes)
    result = BufferEmitter(code, phase.result, scratch)
    bounds, chunk, is_new = _work_item(code, phase, grid, number)
    with code.when(is_new | ~follows), code.loop(0, phase.input_count) as index:
        InputEmitter(code, phase.inputs, index, scratch).pack(
            bounds, chunk.input_channel, chunk.input_channels
        )

    prefetches.clear(phase.prefetch_capacity)
    # An outlet stores while the cores run, so its lines are fetched a job earlier.
    stored_bounds, stored_chunk, _ = _work_item(
        code, phase, grid, number + ((phase.register_epilogue > 0) & is_followed).to(WORD)
    )
    spans = _result_spans(code, phase, result, stored_bounds, stored_chunk)
    call_elementwise(code, *prefetch, spans, copy=thread, tile=prefetches.address)
    next_bounds, next_chunk, is_new = _work_item(code, phase, grid, number + 1)
    with code.when(is_new & is_followed), code.loop(0, phase.input_count) as index:
        reader = InputEmitter(code, phase.inputs, index, scratch)
        reader.prefetch(
            prefetches, next_bounds, next_chunk.input_channel, next_chunk.input_channels
        )
    prefetches.spread_over(bounds.pixels * phase.term_count * chunk.vectors * phase.points)

    _call_microkernels(
        code, phase, InputEmitter(code, phase.inputs, 0, scratch), result, bounds, chunk, prefetches
    )
    with code.when(phase.register_epilogue.equals(0)):
        result.transform(bounds, chunk.channels, to_points=False)
        call_elementwise(code, *store, spans, copy=thread, tile=result.pixels.address)


def _work_item(
    code: Builder, phase: PhaseRecord[Int], grid: Grid[Int], number: Int
) -> tuple[TileBounds, ChunkRecord[Int], Mask]:
    """Its tile and band, and whether it reads anything that the job before it did not."""
    index = number % phase.chunk_count
    chunk, earlier = (
        code.record(ChunkRecord[Int], phase.chunks, n) for n in (index, (index - 1).maximum(0))
    )
    is_reused = (index > 0) & earlier.input_channel.equals(chunk.input_channel)
    is_reused &= earlier.input_channels >= chunk.input_channels
    return tile_bounds(grid, number // phase.chunk_count), chunk, ~is_reused


def _call_microkernels(
    code: Builder,
    phase: PhaseRecord[Int],
    reader: InputEmitter,
    result: BufferEmitter,
    bounds: TileBounds,
    chunk: ChunkRecord[Int],
    prefetches: PrefetchList,
) -> None:
    origin = code.variable(code.word(0))
    with code.when(phase.register_epilogue > 0):
        origin.value = tile_origin(code, phase.register_epilogue, bounds)
    with code.loop(0, chunk.panel_count) as index, code.loop(0, phase.points) as point:
        panel = code.record(PanelRecord[Int], chunk.panels, index)
        matrix = (panel.packed_offset + point * panel.point_stride) * phase.is_packed
        call = MicrokernelArguments(
            a=(reader.base(bounds, chunk.input_channel, point) + panel.input_channel).address,
            row_offsets=phase.pixel_offsets,
            row_count=bounds.pixels,
            term_offsets=phase.window_offsets,
            term_count=phase.term_count,
            b=(code.pointer(phase.b) + matrix).address,
            b_pitch=(phase.is_packed > 0).choose(panel.pitch, 1),
            b_continues=phase.is_packed,
            result=(result.at_point(point) + panel.channel).address,
            result_pitch=result.record.pitch,
            accumulate=code.word(0),
            argmax_offset=phase.argmax_offset,
            prefetches=prefetches.address,
            register_epilogue=phase.register_epilogue,
            origin=origin.value,
            channel=chunk.channel + panel.channel,
        )
        code.call(panel.microkernel, *call)


def _result_spans(
    code: Builder,
    phase: PhaseRecord[Int],
    result: BufferEmitter,
    bounds: TileBounds,
    chunk: ChunkRecord[Int],
) -> list[Span]:
    """A block that hangs over the image's edge is cut short."""
    winograd_m = result.record.winograd_m

    def span(index: int, origin: Int, blocks: Int, stride: Int) -> Span:
        axis = code.record(AxisRecord[Int], phase.axes, index)
        extent = (blocks * winograd_m).minimum(axis.positions - origin * winograd_m)
        return Span(axis.first + origin * winograd_m * axis.step, extent, axis.step, stride)

    return [
        Span(bounds.image, bounds.images, 1, result.record.image_stride),
        span(0, bounds.row, bounds.height, result.record.row_stride),
        span(1, bounds.column, bounds.width, result.record.pitch),
        Span(chunk.channel, chunk.channels),
    ]
