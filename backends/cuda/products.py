"""Lowers convolution and its gradients to tiled matrix products.

Tiles follow from shapes alone. Where they are too few to keep the GPU busy, the depth is cut into
parts whose sums meet in scratch.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from backends.cuda.epilogues import epilogue_record, reserve_partials
from backends.cuda.formulas import ONE_LANE, Lanes, source_record
from backends.cuda.launches import BUSY_BLOCKS, Template, Workshop
from backends.cuda.records import Constant, Divisor, Member
from backends.cuda.sweeps import copy_to_scratch, lower_map, merge_partials, sweep
from backends.cuda.windows import axis_records
from backends.formula import IDENTITY
from backends.instructions import (
    CHANNELS_LAST,
    Convolve,
    Epilogue,
    Output,
    Reduction,
    WeightGradient,
)
from backends.sizes import capacities, capacity, ceiling_division
from backends.views import View

_THREADS = 128
_LEAST_DEPTH_OF_A_PART = 128
_PART_BY_PART = (4, *CHANNELS_LAST)  # the order of sums that have the part as a fifth axis
_ADD_PARTS = Template("Sweep<Job, AddParts>", ("sweeps",))


class _Tiling(NamedTuple):
    rows: int
    columns: int
    row_tiles: int
    column_tiles: int

    @property
    def members(self) -> dict[str, Member]:
        return {
            "rows": Constant(self.rows),
            "columns": Constant(self.columns),
            "column_tiles": Divisor(self.column_tiles),
        }


def _tiling(shop: Workshop, rows: int, columns: int, *, is_tall: bool) -> _Tiling:
    """A tile of float64 is smaller, since it has to fit the same registers and shared memory."""
    is_single = shop.dtype == "float32"
    height = 128 if is_tall and is_single else 64
    width = 16 if columns <= 16 else 64 if columns > 32 and is_single else 32
    height, width = shop.tile or (height, width)
    return _Tiling(height, width, ceiling_division(rows, height), ceiling_division(columns, width))


def _count_parts(blocks: int, depth: int, wanted_blocks: int) -> int:
    return max(1, min(wanted_blocks // blocks, depth // _LEAST_DEPTH_OF_A_PART))


def _template(shop: Workshop, name: str) -> Template:
    core = "TensorCore" if shop.uses_tensor_cores and shop.dtype == "float32" else "ScalarCore"
    return Template(f"{name}<Job, {core}>", ("walks", "cores", "tiles", "products"))


def lower_convolution(shop: Workshop, instruction: Convolve) -> None:
    source, epilogue, window = instruction.data, instruction.epilogue, instruction.window
    groups, transposed = instruction.groups, instruction.transposed
    weight = _weight_by_group(instruction)
    _, channels, source_channels, *taps = capacities(weight.shape)
    height, width = capacities(epilogue.shape[2:])
    phases = (min(window.stride[0], height), min(window.stride[1], width)) if transposed else (1, 1)
    source_steps = (1, 1) if transposed else window.stride
    down, across = ceiling_division(height, phases[0]), ceiling_division(width, phases[1])
    pixels = epilogue.shape[0] * down * across

    copies = groups * prod(phases)
    tiling = _tiling(shop, capacity(pixels), channels, is_tall=True)
    if tiling.row_tiles * tiling.column_tiles * copies < BUSY_BLOCKS // 2:
        tiling = _tiling(shop, capacity(pixels), channels, is_tall=False)
    blocks = tiling.row_tiles * tiling.column_tiles * copies
    # Parts cost a launch more, so they have to gain more here than in a correlation.
    parts = _count_parts(blocks, source_channels * prod(taps) // prod(phases), BUSY_BLOCKS // 2)

    lanes = Lanes(1, shop.lanes_for(channels))
    source_lanes = Lanes(1, shop.lanes_for(source_channels))
    if prod(taps) > 1:  # as it is bound, such a weight has neither kind of channel contiguous
        weight = copy_to_scratch(shop, weight, (0, 3, 4, 2, 1))
    is_along_depth = prod(taps) == 1 and not transposed
    weight_lanes = source_lanes._replace(axis=2) if is_along_depth else lanes

    sums = shop.reserve((*epilogue.shape, parts), _PART_BY_PART) if parts > 1 else None
    own_epilogue = Epilogue.storing(sums) if sums else _with_part_axis(epilogue)
    pixel_tiles = tiling.row_tiles * prod(phases)
    partials = reserve_partials(shop, own_epilogue, _PART_BY_PART, pixel_tiles)
    members: dict[str, Member] = {
        **tiling.members,
        **axis_records(window, source, transposed=transposed),
        "groups": Divisor(groups),
        "part_count": Divisor(parts),
        "pixels": pixels,
        "height": height,
        "width": width,
        "channels": channels,
        "source_channels": Divisor(source_channels),
        "phases_down": Divisor(phases[0]),
        "phases_across": Divisor(phases[1]),
        "pixels_down": Divisor(down),
        "pixels_across": Divisor(across),
        "source_step_down": source_steps[0],
        "source_step_across": source_steps[1],
        "left": source_record(shop, source, source_lanes, is_along_depth=True),
        "right": source_record(shop, weight, weight_lanes, is_along_depth=is_along_depth),
        "epilogue": epilogue_record(shop, own_epilogue, lanes, partials),
    }
    shop.launch(_template(shop, "Convolve"), (blocks * parts, 1), _THREADS, members)
    merge_partials(shop, own_epilogue, _PART_BY_PART, partials, pixel_tiles)
    if sums:
        members = {"part_count": parts, "parts": source_record(shop, sums, lanes)}
        sweep(shop, _ADD_PARTS, epilogue, CHANNELS_LAST, lanes, members)


def _weight_by_group(instruction: Convolve) -> View:
    """With the axes (group, result's channel, source's channel, tap row, tap column)."""
    weight, groups = instruction.weight, instruction.groups
    filters = capacity(weight.shape[0]) // groups
    grouped = replace(
        weight,
        shape=(groups, filters, *weight.shape[1:]),
        strides=(filters * weight.strides[0], *weight.strides),
    )
    return grouped.with_axes(0, 2, 1, 3, 4) if instruction.transposed else grouped


def _with_part_axis(epilogue: Epilogue) -> Epilogue:
    """The kernels give every cell a part, whether or not the epilogue has a use for it."""
    return replace(epilogue, shape=(*epilogue.shape, 1))


def lower_correlation(shop: Workshop, instruction: WeightGradient) -> None:
    data, gradient = instruction.data, instruction.gradient
    groups, destination = instruction.groups, instruction.destination
    all_filters, channels, *taps = capacities(destination.shape)
    filters, rows = all_filters // groups, channels * prod(taps)
    down, across = capacities(gradient.shape[2:])
    pixels = gradient.shape[0] * down * across

    # Tall tiles, unless the last would be half empty and is one of few.
    tiling = _tiling(shop, rows, filters, is_tall=rows > 512 or (rows - 1) % 128 >= 64)
    blocks = tiling.row_tiles * tiling.column_tiles * groups
    parts = _count_parts(blocks, capacity(pixels), BUSY_BLOCKS)
    total = destination.with_axes(0, 1, 2, 3, None)
    sums = shop.reserve((*destination.shape, parts), _PART_BY_PART) if parts > 1 else total
    lanes, filter_lanes = Lanes(1, shop.lanes_for(channels)), Lanes(1, shop.lanes_for(filters))
    members: dict[str, Member] = {
        **tiling.members,
        **axis_records(instruction.window, data, transposed=False),
        "row_tiles": Divisor(tiling.row_tiles),
        "groups": Divisor(groups),
        "part_count": Divisor(parts),
        "pixels": pixels,
        "channels": Divisor(channels),
        "filters": filters,
        "pixels_down": Divisor(down),
        "pixels_across": Divisor(across),
        "left": source_record(shop, data, lanes, is_along_depth=False),
        "right": source_record(shop, gradient, filter_lanes, is_along_depth=False),
        "epilogue": epilogue_record(shop, Epilogue.storing(sums), ONE_LANE, {}),
    }
    shop.launch(_template(shop, "WeightGradient"), (blocks * parts, 1), _THREADS, members)
    if parts > 1:
        by_part, result = sums.with_axes(4, 0, 1, 2, 3), destination.with_axes(None, 0, 1, 2, 3)
        adding = Epilogue(
            by_part.shape, (by_part,), IDENTITY, (Output(result, Reduction.SUM),), (0,)
        )
        lower_map(shop, adding)
