"""Lowers convolution and its gradients to the implicit GEMMs of kernels/convolution.cuh."""

from dataclasses import replace
from math import prod

from backends.cuda.direct import lower_map, merge_partials, pack_weight
from backends.cuda.epilogues import epilogue_struct, reserve_partials
from backends.cuda.formulas import ONE_LANE, Lanes, as_prologue
from backends.cuda.gemm import Gemm, GemmShape, reduce_split_k
from backends.cuda.launches import LoweringContext
from backends.cuda.operands import GemmOperand
from backends.cuda.params import Constant, Divisor, Member
from backends.cuda.windows import window_members
from backends.formula import IDENTITY
from backends.instructions import (
    Convolve,
    Epilogue,
    Output,
    Reduction,
    WeightGradient,
    channels_last,
    spatial_axes,
)
from backends.sizes import capacities, capacity, ceiling_division
from backends.stride_phases import phases_by_axis
from backends.views import View

_FILES = ("taps", "convolution")
_PIXELS_TO_PACK = 1024  # with fewer, too few blocks load each weight to pay for a copy


def lower_convolution(context: LoweringContext, instruction: Convolve) -> None:
    data, gemm = instruction.data, Gemm(context, instruction)
    epilogue, window = instruction.epilogue, instruction.window
    groups, transposed = instruction.groups, instruction.transposed
    weight = _weight_by_group(instruction)
    _, channels, input_channels, *taps = capacities(weight.shape)
    rank, sides = len(epilogue.shape), capacities(epilogue.shape[2:])
    by_axis = phases_by_axis(window, sides, transposed=transposed)
    phases = [len(along) for along in by_axis]
    largest = [along[0] for along in by_axis]  # every phase gets the grid of the largest
    pixels_per_image = prod(along.positions for along in largest)
    pixels = epilogue.shape[0] * pixels_per_image
    # Along a side, a phase has the most taps, one fewer, or none. With both as divisors, a block
    # need not divide by a number that only the kernel knows.
    most_taps = [max(len(phase.taps) for phase in along) for along in by_axis]

    is_k_major = not transposed if prod(taps) == 1 else gemm.prefers_k_major(input_channels)
    weight = _packed(context, instruction, weight, capacity(pixels), is_k_major=is_k_major)
    left = GemmOperand(data, gemm.lanes(1, input_channels), is_k_major=True)
    right = GemmOperand(
        as_prologue(weight),
        gemm.lanes(2, input_channels) if is_k_major else gemm.lanes(1, channels),
        is_k_major,
        k_axes=(*range(3, rank + 1), 2) if prod(window.stride) == 1 or not transposed else (),
    )

    gemm_count, k_size = groups * prod(phases), input_channels * prod(taps) // prod(phases)
    widths = left.lanes.width, right.lanes.width
    tiling = gemm.tiling(GemmShape(capacity(pixels), channels, k_size, gemm_count, *widths))
    blocks, splits = tiling.tiles * gemm_count, tiling.splits
    lanes = Lanes(1, context.vector_width(channels))

    order = _split_outermost(rank)
    partial_sums = context.scratch.reserve((*epilogue.shape, splits), order) if splits > 1 else None
    tile_epilogue = Epilogue.storing(partial_sums) if partial_sums else _with_split_axis(epilogue)

    # Starting a tile at each image adds blocks. The tile and the splits were chosen without them,
    # so that the bits of the result do not depend on the epilogue.
    reduces_each_image = tile_epilogue.reduced_axes == spatial_axes(rank)
    pixel_tiles = tiling.tiles_m * prod(phases)  # that one reduction runs over
    by_image: dict[str, Member] = {}
    if reduces_each_image:
        pixel_tiles = ceiling_division(pixels_per_image, tiling.tile_m) * prod(phases)
        blocks = capacity(epilogue.shape[0]) * pixel_tiles * tiling.tiles_n * groups
        by_image = {"tiles_per_image": Divisor(pixel_tiles), "pixels_per_image": pixels_per_image}
    partials = reserve_partials(context, tile_epilogue, order, pixel_tiles)
    members: dict[str, Member] = {
        **gemm.members(tiling, left, right),
        **window_members(
            window,
            data,
            transposed=transposed,
            output_size=sides,
            phases=[Divisor(count) for count in phases],
            positions=[Divisor(along.positions) for along in largest],
            most_taps=[Divisor(max(count, 1)) for count in most_taps],
            fewer_taps=[Divisor(max(count - 1, 1)) for count in most_taps],
        ),
        **by_image,
        "reduces_each_image": Constant(reduces_each_image),
        "groups": Divisor(groups),
        "pixels": pixels,
        "channels": channels,
        "input_channels": Divisor(input_channels),
        "has_one_tap": Constant(prod(taps) == 1),
        "epilogue": epilogue_struct(context, tile_epilogue, lanes, partials),
    }
    template, threads = gemm.template("Convolve", *_FILES), gemm.threads(tiling, left, right)
    context.launch(template, (blocks * splits, 1), threads, members)
    merge_partials(context, tile_epilogue, order, partials, pixel_tiles)
    if partial_sums:
        reduce_split_k(context, partial_sums, epilogue, channels_last(rank), lanes)


def _packed(
    context: LoweringContext, instruction: Convolve, weight: View, pixels: int, *, is_k_major: bool
) -> View:
    """A bound weight has its taps innermost, and vector loads need the channels there.

    One with a single tap is packed only to round it, where that costs no launch of its own.
    """
    taps = range(3, len(weight.shape))
    is_worth_rounding = instruction.rounds_operands and pixels >= _PIXELS_TO_PACK
    if prod(instruction.window.kernel) == 1 and not (is_worth_rounding and context.packs):
        return weight
    order = (0, 1, *taps, 2) if is_k_major else (0, *taps, 2, 1)
    return pack_weight(context, instruction, weight, order)


def _split_outermost(rank: int) -> tuple[int, ...]:
    """The order in memory of partial sums, which have the split after an image's `rank` axes."""
    return (rank, *channels_last(rank))


def _weight_by_group(instruction: Convolve) -> View:
    """With the axes (group, output channel, input channel, *kernel)."""
    weight, groups = instruction.weight, instruction.groups
    filters = capacity(weight.shape[0]) // groups
    grouped = replace(
        weight,
        shape=(groups, filters, *weight.shape[1:]),
        strides=(filters * weight.strides[0], *weight.strides),
    )
    taps = range(3, len(grouped.shape))
    return grouped.with_axes(0, 2, 1, *taps) if instruction.transposed else grouped


def _with_split_axis(epilogue: Epilogue) -> Epilogue:
    """The kernels always pass the split as a last coordinate. This epilogue ignores it."""
    return replace(epilogue, shape=(*epilogue.shape, 1))


def lower_weight_gradient(context: LoweringContext, instruction: WeightGradient) -> None:
    data, gradient, gemm = instruction.data, instruction.gradient, Gemm(context, instruction)
    groups, destination = instruction.groups, instruction.destination
    all_filters, channels, *taps = capacities(destination.shape)
    filters, rows = all_filters // groups, channels * prod(taps)
    rank, sides = len(gradient.shape), capacities(gradient.shape[2:])
    pixels = gradient.shape[0] * prod(sides)

    pixel_axes = 0, *spatial_axes(rank)
    has_same_pixels = instruction.window.is_pointwise and data.shape[2:] == gradient.shape[2:]
    left = GemmOperand(data, gemm.lanes(1, channels), False, pixel_axes if has_same_pixels else ())
    right = GemmOperand(gradient, gemm.lanes(1, filters), False, pixel_axes)
    widths = left.lanes.width, right.lanes.width
    tiling = gemm.tiling_of_long_sums(GemmShape(rows, filters, capacity(pixels), groups, *widths))
    blocks, splits = tiling.tiles * groups, tiling.splits
    total = destination.with_axes(*range(rank), None)
    partial_sums = (
        context.scratch.reserve((*destination.shape, splits), _split_outermost(rank))
        if splits > 1
        else total
    )
    members: dict[str, Member] = {
        **gemm.members(tiling, left, right),
        **window_members(
            instruction.window, data, transposed=False, positions=[Divisor(side) for side in sides]
        ),
        "tiles_m": Divisor(tiling.tiles_m),
        "groups": Divisor(groups),
        "pixels": pixels,
        "channels": Divisor(channels),
        "filters": filters,
        "images": gradient.shape[0],
        "epilogue": epilogue_struct(context, Epilogue.storing(partial_sums), ONE_LANE, {}),
    }
    template, threads = gemm.template("WeightGradient", *_FILES), gemm.threads(tiling, left, right)
    context.launch(template, (blocks * splits, 1), threads, members)
    if splits > 1:
        by_split, result = (
            partial_sums.with_axes(rank, *range(rank)),
            destination.with_axes(None, *range(rank)),
        )
        adding = Epilogue(
            by_split.shape, (by_split,), IDENTITY, (Output(result, Reduction.SUM),), (0,)
        )
        lower_map(context, adding)
