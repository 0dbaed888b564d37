"""Lowers convolution and its gradients to the implicit GEMMs of kernels/convolution.cuh."""

from dataclasses import replace
from math import prod

from backends.cuda.direct import copy_to_scratch, lower_map, merge_partials
from backends.cuda.epilogues import epilogue_struct, reserve_partials
from backends.cuda.formulas import ONE_LANE, Lanes, prologue_struct
from backends.cuda.gemm import (
    THREADS,
    choose_tiling,
    count_splits,
    gemm_template,
    reduce_split_k,
    tiling_to_fill,
)
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext
from backends.cuda.params import Divisor, Member
from backends.cuda.windows import window_structs
from backends.formula import IDENTITY
from backends.instructions import (
    CHANNELS_LAST,
    Convolve,
    Epilogue,
    Output,
    Reduction,
    WeightGradient,
)
from backends.sizes import capacities, capacity
from backends.stride_phases import phases_by_axis
from backends.views import View

_FILES = ("taps", "convolution")
# The order in memory of partial sums, which have the split as a fifth axis.
_SPLIT_OUTERMOST = (4, *CHANNELS_LAST)


def lower_convolution(context: LoweringContext, instruction: Convolve) -> None:
    data, epilogue, window = instruction.data, instruction.epilogue, instruction.window
    groups, transposed = instruction.groups, instruction.transposed
    weight = _weight_by_group(instruction)
    _, channels, input_channels, *taps = capacities(weight.shape)
    height, width = capacities(epilogue.shape[2:])
    by_axis = phases_by_axis(window, (height, width), transposed=transposed)
    phases = [len(along) for along in by_axis]
    down, across = (along[0] for along in by_axis)  # every phase gets the grid of the largest
    pixels = epilogue.shape[0] * down.positions * across.positions

    gemm_count = groups * prod(phases)
    tiling = tiling_to_fill(context, capacity(pixels), channels, gemm_count)
    blocks = tiling.tiles_m * tiling.tiles_n * gemm_count
    # Splitting costs a launch and a pass over the output, so it aims at fewer blocks than in a
    # weight gradient, whose output is small.
    splits = count_splits(blocks, input_channels * prod(taps) // prod(phases), BUSY_BLOCKS // 2)

    lanes = Lanes(1, context.vector_width(channels))
    input_lanes = Lanes(1, context.vector_width(input_channels))
    # A bound weight has its taps innermost, and vector loads need the channels there.
    if prod(taps) > 1:
        weight = copy_to_scratch(context, weight, (0, 3, 4, 2, 1))
    is_k_major = prod(taps) == 1 and not transposed
    weight_lanes = input_lanes._replace(axis=2) if is_k_major else lanes

    partial_sums = (
        context.scratch.reserve((*epilogue.shape, splits), _SPLIT_OUTERMOST) if splits > 1 else None
    )
    tile_epilogue = Epilogue.storing(partial_sums) if partial_sums else _with_split_axis(epilogue)
    pixel_tiles = tiling.tiles_m * prod(phases)
    partials = reserve_partials(context, tile_epilogue, _SPLIT_OUTERMOST, pixel_tiles)
    members: dict[str, Member] = {
        **tiling.members,
        **window_structs(window, data, transposed=transposed),
        "groups": Divisor(groups),
        "split_count": Divisor(splits),
        "pixels": pixels,
        "height": height,
        "width": width,
        "channels": channels,
        "input_channels": Divisor(input_channels),
        "phases_down": Divisor(phases[0]),
        "phases_across": Divisor(phases[1]),
        "pixels_down": Divisor(down.positions),
        "pixels_across": Divisor(across.positions),
        "input_step_down": down.input_step,
        "input_step_across": across.input_step,
        "left": prologue_struct(context, data, input_lanes, is_k_major=True),
        "right": prologue_struct(context, weight, weight_lanes, is_k_major=is_k_major),
        "epilogue": epilogue_struct(context, tile_epilogue, lanes, partials),
    }
    context.launch(
        gemm_template(context, "Convolve", *_FILES), (blocks * splits, 1), THREADS, members
    )
    merge_partials(context, tile_epilogue, _SPLIT_OUTERMOST, partials, pixel_tiles)
    if partial_sums:
        reduce_split_k(context, partial_sums, epilogue, CHANNELS_LAST, lanes)


def _weight_by_group(instruction: Convolve) -> View:
    """With the axes (group, output channel, input channel, tap row, tap column)."""
    weight, groups = instruction.weight, instruction.groups
    filters = capacity(weight.shape[0]) // groups
    grouped = replace(
        weight,
        shape=(groups, filters, *weight.shape[1:]),
        strides=(filters * weight.strides[0], *weight.strides),
    )
    return grouped.with_axes(0, 2, 1, 3, 4) if instruction.transposed else grouped


def _with_split_axis(epilogue: Epilogue) -> Epilogue:
    """The kernels always pass the split as a last coordinate. This epilogue ignores it."""
    return replace(epilogue, shape=(*epilogue.shape, 1))


def lower_weight_gradient(context: LoweringContext, instruction: WeightGradient) -> None:
    data, gradient = instruction.data, instruction.gradient
    groups, destination = instruction.groups, instruction.destination
    all_filters, channels, *taps = capacities(destination.shape)
    filters, rows = all_filters // groups, channels * prod(taps)
    down, across = capacities(gradient.shape[2:])
    pixels = gradient.shape[0] * down * across

    # Tiles have 128 rows, unless there are few of them and the last would be half empty.
    tiling = choose_tiling(context, rows, filters, is_tall=rows > 512 or (rows - 1) % 128 >= 64)
    blocks = tiling.tiles_m * tiling.tiles_n * groups
    splits = count_splits(blocks, capacity(pixels), BUSY_BLOCKS)
    total = destination.with_axes(0, 1, 2, 3, None)
    partial_sums = (
        context.scratch.reserve((*destination.shape, splits), _SPLIT_OUTERMOST)
        if splits > 1
        else total
    )
    lanes, filter_lanes = (
        Lanes(1, context.vector_width(channels)),
        Lanes(1, context.vector_width(filters)),
    )
    members: dict[str, Member] = {
        **tiling.members,
        **window_structs(instruction.window, data, transposed=False),
        "tiles_m": Divisor(tiling.tiles_m),
        "groups": Divisor(groups),
        "split_count": Divisor(splits),
        "pixels": pixels,
        "channels": Divisor(channels),
        "filters": filters,
        "pixels_down": Divisor(down),
        "pixels_across": Divisor(across),
        "left": prologue_struct(context, data, lanes, is_k_major=False),
        "right": prologue_struct(context, gradient, filter_lanes, is_k_major=False),
        "epilogue": epilogue_struct(context, Epilogue.storing(partial_sums), ONE_LANE, {}),
    }
    context.launch(
        gemm_template(context, "WeightGradient", *_FILES), (blocks * splits, 1), THREADS, members
    )
    if splits > 1:
        by_split, result = (
            partial_sums.with_axes(4, 0, 1, 2, 3),
            destination.with_axes(None, 0, 1, 2, 3),
        )
        adding = Epilogue(
            by_split.shape, (by_split,), IDENTITY, (Output(result, Reduction.SUM),), (0,)
        )
        lower_map(context, adding)
