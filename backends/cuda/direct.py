"""Launches the direct kernel of kernels/direct.cuh, and lowers a Map to it.

That kernel computes each element on its own. A long reduction is split among blocks, which store
partial results in scratch for a second launch to merge.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from backends.cuda.epilogues import Partials, epilogue_struct, merging_struct, reserve_partials
from backends.cuda.formulas import ONE_LANE, Lanes, block
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext, Template
from backends.cuda.params import Constant, Divisor, Member, Struct
from backends.instructions import Convolve, Epilogue, Prologue
from backends.loops import coalesce
from backends.sizes import Shape, Size, capacities, capacity, ceiling_division, product
from backends.views import View

_THREADS = 256
_EPILOGUE_ONLY = Template("Direct<Params, EpilogueOnly>", ("direct",))

# A block past the end of a small batch still takes time, so the grid is bounded and blocks loop.
_MAX_BLOCKS = 4 * BUSY_BLOCKS
MAX_BLOCKS_ALONG_Y = 65535
# How many elements one thread accumulates: enough to pay for a split, and few enough that a sum in
# float32 stays precise.
_MIN_TERMS, MAX_TERMS = 16, 256
_WARP = 32


class IterationSpace(NamedTuple):
    """`order` lists the axes from outermost to innermost."""

    shape: Shape
    order: Sequence[int]
    reduced_axes: Sequence[int]
    lanes: Lanes


def lower_map(context: LoweringContext, epilogue: Epilogue) -> None:
    epilogue = coalesce(epilogue)
    last = len(epilogue.shape) - 1
    lanes = ONE_LANE if last in epilogue.reduced_axes else widest_lanes(context, last, epilogue)
    launch_direct(context, _EPILOGUE_ONLY, epilogue, range(last + 1), lanes, {})


def widest_lanes(
    context: LoweringContext, axis: int, epilogue: Epilogue, *prologues: Prologue
) -> Lanes:
    """In float32, as many as fill an access to bfloat16 if any view has that type."""
    operands = [*epilogue.operands, *(x for prologue in prologues for x in prologue.operands)]
    views = [x for x in operands if isinstance(x, View)] + [x.view for x in epilogue.outputs]
    is_narrow = context.dtype == "float32" and any(x.dtype == "bfloat16" for x in views)
    dtype = "bfloat16" if is_narrow else context.dtype
    return Lanes(axis, context.vector_width(epilogue.shape[axis], dtype=dtype))


def pack_weight(
    context: LoweringContext, instruction: Convolve, weight: View, order: Sequence[int]
) -> View:
    """A copy of a view of the weight. Rounding it here spares each block that loads it."""
    dtype = "bfloat16" if instruction.rounds_operands else context.dtype
    copy = (context.packs or context.scratch).reserve(weight.shape, order, dtype)
    lower_packing(context, Epilogue.copying(weight, copy))
    return copy


def lower_packing(context: LoweringContext, copying: Epilogue) -> None:
    """A copy into the packs runs at the start of the routine, and one into scratch runs now."""
    if context.packs:
        context = replace(context, launches=context.packing.setdefault(copying, []))
    lower_map(context, copying)


def launch_direct(
    context: LoweringContext,
    template: Template,
    epilogue: Epilogue,
    order: Sequence[int],
    lanes: Lanes,
    members: Mapping[str, Member],
) -> None:
    """`members` are those that the template's Op reads from Params."""
    kept = prod(capacities(epilogue.kept_shape))
    splits = _count_splits(kept, prod(capacities(epilogue.shape)) // kept)
    partials = reserve_partials(context, epilogue, order, splits)
    space = IterationSpace(epilogue.shape, order, epilogue.reduced_axes, lanes)
    _launch(
        context,
        template,
        space,
        splits,
        epilogue_struct(context, epilogue, lanes, partials),
        members,
    )
    merge_partials(context, epilogue, order, partials, splits)


def launch_grid_stride(
    context: LoweringContext, template: Template, count: Size, members: Mapping[str, Member]
) -> None:
    """For a kernel that is a `grid_stride_loop` over `count` items."""
    blocks = min(ceiling_division(capacity(count), _THREADS), _MAX_BLOCKS)
    context.launch(template, (blocks, 1), _THREADS, members)


def merge_partials(
    context: LoweringContext,
    epilogue: Epilogue,
    order: Sequence[int],
    partials: Partials,
    splits: int,
) -> None:
    if partials:
        rank = len(epilogue.shape)
        space = IterationSpace((*epilogue.kept_shape, splits), (rank, *order), (rank,), ONE_LANE)
        _launch(
            context,
            _EPILOGUE_ONLY,
            space,
            1,
            merging_struct(context, epilogue, partials, splits),
            {},
        )


def _count_splits(kept: int, reduced: int) -> int:
    """Among how many blocks to share a reduction. It sizes scratch, so it ignores strides."""
    group_size = max(_THREADS // _WARP, _THREADS // kept)
    to_keep_busy = min(
        ceiling_division(BUSY_BLOCKS * _THREADS, kept * group_size),
        reduced // (_MIN_TERMS * group_size),
    )
    to_stay_precise = ceiling_division(reduced, MAX_TERMS * group_size)
    return min(max(to_keep_busy, to_stay_precise), MAX_BLOCKS_ALONG_Y)


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _launch(
    context: LoweringContext,
    template: Template,
    space: IterationSpace,
    splits: int,
    epilogue: Struct,
    op_members: Mapping[str, Member],
) -> None:
    shape, order, reduced_axes, lanes = space
    kept_axes = [axis for axis in order if axis not in reduced_axes]
    kept = product(shape[axis] for axis in kept_axes) // lanes.width
    reduced = product(shape[axis] for axis in reduced_axes)

    # Neighbouring threads run along the innermost axis, kept or reduced, so that loads coalesce.
    group_size = min(_next_power_of_two(ceiling_division(capacity(reduced), splits)), _THREADS)
    group_stride = 1
    if order[-1] not in reduced_axes:
        # With few elements to keep, a short row of threads leaves more to share the reduction.
        row = _WARP if capacity(kept) * splits >= _WARP * BUSY_BLOCKS else _WARP // 4
        group_size = min(group_size, _THREADS // min(_next_power_of_two(capacity(kept)), row))
        group_stride = _THREADS // group_size
    blocks = min(ceiling_division(capacity(kept), _THREADS // group_size), _MAX_BLOCKS)

    divisors, method = coords_method(space)
    params: dict[str, Member] = {
        "lanes": Constant(lanes.width),
        "reduces": Constant(bool(reduced_axes)),
        "kept_count": kept,
        "reduced_count": reduced,
        "group_size": group_size,
        "group_stride": group_stride,
        "epilogue": epilogue,
    }
    context.launch(
        template, (blocks, splits), _THREADS, {**params, **divisors, **op_members}, method
    )


def coords_method(space: IterationSpace) -> tuple[dict[str, Member], str]:
    """The method that unravels a linear index of the kept axes and one of the reduced axes."""
    divisors: dict[str, Member] = {}
    coords = f"Coords<{len(space.shape)}>"
    lines = [f"{coords} coords{{}};"]
    for number, is_reduced in ("kept", False), ("reduced", True):
        axes = [
            axis
            for axis in space.order
            if (axis in space.reduced_axes) == is_reduced and space.shape[axis] != 1
        ]
        for axis in reversed(axes):
            step, digit = space.lanes.width if axis == space.lanes.axis else 1, number
            if axis != axes[0]:
                size = space.shape[axis]
                assert isinstance(size, int), "the axis that varies is outermost"
                divisors[f"size{axis}"] = Divisor(size // step)
                digit = f"size{axis}.divmod({number})"
            lines.append(f"coords[{axis}] = {digit} * {step};")
    head = f"DEVICE {coords} coords(Index kept, Index reduced) const"
    return divisors, block(head, [*lines, "return coords;"])
