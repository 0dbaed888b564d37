"""Launches sweeps, the kernels that work cell by cell, and lowers a Map to one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from backends.cuda.epilogues import Partials, epilogue_record, merging_record, reserve_partials
from backends.cuda.formulas import ONE_LANE, Lanes, block
from backends.cuda.launches import BUSY_BLOCKS, Template, Workshop
from backends.cuda.records import Constant, Divisor, Member, Record
from backends.instructions import Epilogue, Operand, Scalar
from backends.loops import Strides, memory_order, merged_loops, strides_of
from backends.sizes import Shape, capacities, capacity, ceiling_division, product
from backends.views import View

THREADS = 256
PLAIN = Template("Sweep<Job, Plain>", ("sweeps",))

# A block that finds itself past the end of a small batch still takes time, so blocks loop instead.
_MOST_BLOCKS = 4 * BUSY_BLOCKS
_MOST_BLOCKS_ALONG_Y = 65535
# How many cells a thread tallies: enough to be worth a part, and few enough for float32.
_LEAST_RUN, _MOST_RUN = 16, 256
_WARP = 32


class _Space(NamedTuple):
    """`order` lists the axes from outermost to innermost."""

    shape: Shape
    order: Sequence[int]
    reduced_axes: Sequence[int]
    lanes: Lanes


def lower_map(shop: Workshop, epilogue: Epilogue) -> None:
    epilogue = _along_loops(epilogue)
    last = len(epilogue.shape) - 1
    lanes = (
        ONE_LANE
        if last in epilogue.reduced_axes
        else Lanes(last, shop.lanes_for(epilogue.shape[last]))
    )
    sweep(shop, PLAIN, epilogue, range(last + 1), lanes, {})


def _along_loops(epilogue: Epilogue) -> Epilogue:
    """The same work with an axis for each loop, outermost first."""
    outputs = [replace(out, view=out.view.broadcast(out.view.shape)) for out in epilogue.outputs]
    tensors = [*epilogue.operands, *(output.view for output in outputs)]
    all_strides = [strides_of(tensor, len(epilogue.shape)) for tensor in tensors]
    loops = merged_loops(epilogue.shape, memory_order(epilogue), all_strides)
    reduced = tuple(n for n, loop in enumerate(loops) if loop.axis in epilogue.reduced_axes)
    shape = tuple(loop.extent for loop in loops)

    def steps(strides: Strides) -> Strides:
        return tuple(loop.stride(strides) for loop in loops)

    def move(view: View) -> View:
        return replace(view, shape=shape, strides=steps(view.strides))

    def convert(operand: Operand) -> Operand:
        if isinstance(operand, View):
            return move(operand)
        if isinstance(operand, Scalar):
            return operand
        return replace(operand, strides=steps(operand.strides))

    moved = tuple(replace(output, view=move(output.view)) for output in outputs)
    return Epilogue(shape, tuple(map(convert, epilogue.operands)), epilogue.formula, moved, reduced)


def copy_to_scratch(shop: Workshop, view: View, order: Sequence[int]) -> View:
    copy = shop.reserve(view.shape, order)
    lower_map(shop, Epilogue.copying(view, copy))
    return copy


def sweep(
    shop: Workshop,
    template: Template,
    epilogue: Epilogue,
    order: Sequence[int],
    lanes: Lanes,
    members: Mapping[str, Member],
) -> None:
    """`members` are those that the template's core needs."""
    kept = prod(capacities(epilogue.kept_shape))
    parts = _count_parts(kept, prod(capacities(epilogue.shape)) // kept)
    partials = reserve_partials(shop, epilogue, order, parts)
    space = _Space(epilogue.shape, order, epilogue.reduced_axes, lanes)
    _launch(shop, template, space, parts, epilogue_record(shop, epilogue, lanes, partials), members)
    merge_partials(shop, epilogue, order, partials, parts)


def merge_partials(
    shop: Workshop, epilogue: Epilogue, order: Sequence[int], partials: Partials, parts: int
) -> None:
    if partials:
        rank = len(epilogue.shape)
        space = _Space((*epilogue.kept_shape, parts), (rank, *order), (rank,), ONE_LANE)
        _launch(shop, PLAIN, space, 1, merging_record(shop, epilogue, partials, parts), {})


def _count_parts(kept: int, reduced: int) -> int:
    """Among how many blocks to share a reduction. It sets the scratch, so strides have no say."""
    members = max(THREADS // _WARP, THREADS // kept)
    to_keep_busy = min(
        ceiling_division(BUSY_BLOCKS * THREADS, kept * members), reduced // (_LEAST_RUN * members)
    )
    to_stay_precise = ceiling_division(reduced, _MOST_RUN * members)
    return min(max(to_keep_busy, to_stay_precise), _MOST_BLOCKS_ALONG_Y)


def _power_of_two_over(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _launch(
    shop: Workshop,
    template: Template,
    space: _Space,
    parts: int,
    epilogue: Record,
    core_fields: Mapping[str, Member],
) -> None:
    shape, order, reduced_axes, lanes = space
    kept_axes = [axis for axis in order if axis not in reduced_axes]
    kept = product(shape[axis] for axis in kept_axes) // lanes.width
    reduced = product(shape[axis] for axis in reduced_axes)

    # Neighbouring threads stand along the innermost axis, whether that is kept or reduced.
    members = min(_power_of_two_over(ceiling_division(capacity(reduced), parts)), THREADS)
    spacing = 1
    if order[-1] not in reduced_axes:
        # With few cells to keep, a short row of threads leaves more to share the reduction.
        row = _WARP if capacity(kept) * parts >= _WARP * BUSY_BLOCKS else _WARP // 4
        members = min(members, THREADS // min(_power_of_two_over(capacity(kept)), row))
        spacing = THREADS // members
    blocks = min(ceiling_division(capacity(kept), THREADS // members), _MOST_BLOCKS)

    divisors, method = _cell_method(space)
    job: dict[str, Member] = {
        "lanes": Constant(lanes.width),
        "reduces": Constant(bool(reduced_axes)),
        "kept_count": kept,
        "reduced_count": reduced,
        "members": members,
        "spacing": spacing,
        "epilogue": epilogue,
    }
    shop.launch(template, (blocks, parts), THREADS, {**job, **divisors, **core_fields}, method)


def _cell_method(space: _Space) -> tuple[dict[str, Member], str]:
    """The method that finds a cell from its numbers among the kept and the reduced ones."""
    divisors: dict[str, Member] = {}
    cell = f"Cell<{len(space.shape)}>"
    lines = [f"{cell} cell{{}};"]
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
                digit = f"size{axis}.take({number})"
            lines.append(f"cell[{axis}] = {digit} * {step};")
    head = f"DEVICE {cell} cell(Index kept, Index reduced) const"
    return divisors, block(head, [*lines, "return cell;"])
