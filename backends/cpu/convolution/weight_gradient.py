"""Lowers a convolution's weight gradient.

One operand is staged under the window and the other pixel by pixel. Cores then sum over a tile's
pixels into packed matrices. Threads split the pixels, each with its own copy of those matrices,
or split the columns when copies would be too large.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Field, Launch, Stage
from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.convolution import winograd
from backends.cpu.convolution.blocking import Problem, block_weight_gradient
from backends.cpu.convolution.buffers import Buffer
from backends.cpu.convolution.convolve import convolution_kind, count_tensors
from backends.cpu.convolution.grids import Grid, count_tiles, grid_record, tile_bounds
from backends.cpu.convolution.inputs import Input, InputEmitter
from backends.cpu.convolution.microkernels import MicrokernelArguments, Operation
from backends.cpu.convolution.panels import ChunkRecord, PanelLayout, PanelRecord
from backends.cpu.convolution.prefetch import PrefetchList, list_bytes, list_capacity
from backends.cpu.convolution.tiling import TileLayout, phases_of
from backends.cpu.convolution.weight_packing import unpack
from backends.cpu.convolution.winograd import TransformKind
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import Int
from backends.instructions import WeightGradient
from backends.sizes import capacities, round_up

F = TypeVar("F")


def lower_weight_gradient(context: LoweringContext, instruction: WeightGradient) -> list[Stage]:
    resources, a, b = context.resources, instruction.data, instruction.gradient
    channels, filters = capacities((a.shape[1], b.shape[1]))
    operation, groups = convolution_kind(channels, filters, instruction.groups)
    transposed = operation is Operation.GEMM and _suits_transposing(context, instruction)
    if transposed:
        a, b, channels, filters = b, a, filters, channels
    images, _, *image_size = capacities(b.shape)
    (phase,) = phases_of(instruction.window, tuple(image_size), transposed=transposed)
    tensors = count_tensors(a.operands), count_tensors(b.operands)
    problem = Problem(operation, phase, images, channels, filters, groups, tensors)
    blocking = winograd_m, tile, *_ = block_weight_gradient(resources, problem)
    panels = PanelLayout(resources, problem, blocking, is_gradient=True)

    patches = winograd.patches(phase, winograd_m)
    layouts = (
        TileLayout.of(
            resources, patches, tile, panels.input_width, problem.may_be_planar(winograd_m)
        ),
        TileLayout.of(resources, winograd.blocks(phase, winograd_m), tile, panels.width),
    )
    a_buffer = Buffer(resources, layouts[0], winograd_m, TransformKind.INPUT, 0)
    b_buffer = Buffer(
        resources, layouts[1], winograd_m, TransformKind.OUTPUT_GRADIENT, a_buffer.end
    )
    inputs = (
        Input(context.dtype, a, a_buffer, is_read_by_element=problem.is_gemm),
        Input(context.dtype, b, b_buffer, is_read_by_element=False),
    )
    prefetch_capacity = list_capacity(resources, tensors, [layout.elements for layout in layouts])
    thread_bytes = b_buffer.end * context.item_bytes + list_bytes(prefetch_capacity)
    packed_bytes = panels.packed_elements * context.item_bytes
    packed = context.reserve(blocking.copies * packed_bytes)
    record = _WeightGradientRecord[Field](
        grid=grid_record(b.shape[0], patches, tile),
        inputs=[each.record() for each in inputs],
        chunks=panels.chunks(),
        chunk_count=blocking.chunks,
        points=panels.points,
        pixel_offsets=inputs[0].pixel_offsets(),
        window_offsets=inputs[0].term_offsets(problem.depth),
        term_count=panels.terms,
        packed=packed,
        packed_bytes=packed_bytes,
        copies=blocking.copies,
        scratch=context.reserve(blocking.threads * thread_bytes),
        thread_bytes=thread_bytes,
        list_offset_bytes=b_buffer.end * context.item_bytes,
        prefetch_capacity=prefetch_capacity,
    )
    weight = instruction.destination
    return [
        [Launch(WeightGradientTiles(context.dtype), record, blocking.threads)],
        *unpack(context, panels, weight, packed, blocking.copies, transposed=transposed),
    ]


def _suits_transposing(context: LoweringContext, instruction: WeightGradient) -> bool:
    """Whether to slide the window over the gradient, so that the data's channels fill the lanes."""
    if instruction.window.stride != (1, 1):
        return False

    def lanes_spent(shape: tuple[int, ...]) -> float:
        channels = shape[1] // instruction.groups
        return shape[2] * shape[3] * round_up(channels, context.lanes) / channels

    data, gradient = capacities(instruction.data.shape), capacities(instruction.gradient.shape)
    return lanes_spent(data) <= lanes_spent(gradient)


class _WeightGradientRecord(NamedTuple, Generic[F]):
    grid: F
    inputs: F  # the operand under the window, and the plain one
    chunks: F
    chunk_count: F
    points: F
    pixel_offsets: F
    window_offsets: F
    term_count: F
    packed: F
    packed_bytes: F
    copies: F
    scratch: F
    thread_bytes: F
    list_offset_bytes: F
    prefetch_capacity: F


@dataclass(frozen=True)
class WeightGradientTiles(Kernel):
    dtype: str

    def emit(self, code: Builder) -> None:
        address, thread, threads = code.arguments
        args = code.record(_WeightGradientRecord[Int], address)
        grid, scratch = (
            code.record(Grid[Int], args.grid),
            args.scratch + thread * args.thread_bytes,
        )
        a, b = (InputEmitter(code, args.inputs, index, scratch) for index in range(2))
        prefetches = PrefetchList(code, scratch + args.list_offset_bytes)
        copy, team = thread % args.copies, thread // args.copies
        packed = code.pointer(args.packed + copy * args.packed_bytes)
        first, last = thread_range(count_tiles(grid), copy, args.copies)
        with code.loop(
            *thread_range(args.chunk_count, team, threads // args.copies)
        ) as chunk_number:
            chunk = code.record(ChunkRecord[Int], args.chunks, chunk_number)
            reads = (
                (a, chunk.input_channel, chunk.input_channels),
                (b, chunk.channel, chunk.channels),
            )
            # A thread that gets no tile still makes one pass, over no pixels, to zero its copy.
            with code.loop(first, last.maximum(first + 1)) as number:
                bounds = tile_bounds(grid, number)
                bounds = bounds._replace(images=(number < last).choose(bounds.images, 0))
                prefetches.clear(args.prefetch_capacity)
                for each, *channels in reads:
                    each.pack(bounds, *channels)
                    with code.when(number + 1 < last):
                        each.prefetch(prefetches, tile_bounds(grid, number + 1), *channels)
                prefetches.spread_over(
                    bounds.pixels * args.term_count * chunk.vectors * args.points
                )

                with code.loop(0, args.points) as point, code.loop(0, chunk.panel_count) as index:
                    panel = code.record(PanelRecord[Int], chunk.panels, index)
                    a_base = a.base(bounds, chunk.input_channel, point)
                    call = MicrokernelArguments(
                        a=(a_base + panel.input_channel).address,
                        row_offsets=args.window_offsets,
                        row_count=args.term_count,
                        term_offsets=args.pixel_offsets,
                        term_count=bounds.pixels,
                        b=(b.buffer.at_point(point) + panel.channel).address,
                        b_pitch=b.buffer.record.pitch,
                        b_continues=code.word(0),
                        result=(packed + panel.packed_offset + point * panel.point_stride).address,
                        result_pitch=panel.pitch,
                        accumulate=number - first,
                        argmax_offset=code.word(0),
                        prefetches=prefetches.address,
                        register_epilogue=code.word(0),
                        origin=code.word(0),
                        channel=code.word(0),
                    )
                    code.call(panel.microkernel, *call)
