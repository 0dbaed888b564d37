"""Chooses the tiles of kernels/stencil.cuh, from shapes and types alone, and launches it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from backends.cuda.direct import MAX_BLOCKS_ALONG_Y, MAX_TERMS, merge_partials
from backends.cuda.epilogues import epilogue_struct, reserve_partials
from backends.cuda.formulas import Lanes, block, prologue_struct
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext, Template
from backends.cuda.params import CPP_TYPES, Constant, Divisor, Member, Struct
from backends.dtypes import item_bytes
from backends.instructions import Epilogue, Prologue, Window, channels_last
from backends.sizes import Shape, capacities, capacity, ceiling_division

_THREADS = 256
# Each window has a kernel of its own, which a smaller layer's time would not repay.
_MIN_ELEMENTS = 2**16
# These bound a thread's registers, and the length of its unrolled loops.
_MAX_TAPS, _MAX_PATCH, _MAX_SLOTS = 49, 8, 6
_SHARED_BYTES = 48 * 2**10
_MIN_VECTORS = 4  # of neighbouring channels in a block, so that its loads fill their sectors


class Side(NamedTuple):
    """One side of a tile, which has `patches` of `patch` outputs each."""

    taps: int
    stride: int
    dilation: int
    padding: int
    patch: int
    step: int  # the inputs from one patch to the next
    first: int  # the first input of the first patch
    patches: int
    extent: int  # the inputs that the tile reads


class Tiling(NamedTuple):
    sides: tuple[Side, ...]
    tiles: tuple[int, ...]  # along each side of an image
    vectors: int  # of channels in a block

    @property
    def slots(self) -> int:
        """How many vectors each thread stages."""
        return ceiling_division(prod(x.extent for x in self.sides) * self.vectors, _THREADS)

    @property
    def patch_size(self) -> int:
        return prod(side.patch for side in self.sides)


class Stencil(NamedTuple):
    """A window that slides over `staged` tensors, by their names in Params, to cover `output`."""

    window: Window
    transposed: bool
    staged: Mapping[str, Prologue]
    output: Shape
    lanes: Lanes
    rounds_operands: bool = False

    def staged_dtype(self, context: LoweringContext, prologue: Prologue) -> str:
        """A thread stages whole words of shared memory, so one lane is never narrowed."""
        is_narrow = self.rounds_operands or (prologue.view and prologue.view.dtype == "bfloat16")
        return "bfloat16" if is_narrow and self.lanes.width > 1 else context.dtype


def choose_tiling(context: LoweringContext, stencil: Stencil) -> Tiling | None:
    """None if the direct kernel has to do, or does as well."""
    shapes = stencil.output, stencil.staged["data"].shape
    if max(prod(capacities(shape)) for shape in shapes) < _MIN_ELEMENTS:
        return None
    taps, width = prod(stencil.window.kernel), stencil.lanes.width
    if not 1 < taps <= _MAX_TAPS:
        return None
    staged_bytes = sum(
        item_bytes(stencil.staged_dtype(context, x)) for x in stencil.staged.values()
    )
    _, channels, *sizes = capacities(stencil.output)
    return _cheapest_tiling(
        _one_patch(stencil.window, transposed=stencil.transposed),
        tuple(sizes),
        channels // width,
        slot_bytes=_THREADS * width * staged_bytes,
        weight_bytes=taps * width * item_bytes(context.dtype),
    )


def _one_patch(window: Window, *, transposed: bool) -> tuple[Side, ...]:
    """A transposed patch spans the stride, so that every patch meets the same taps."""
    patches = list(window.stride) if transposed else [1] * len(window.stride)
    for axis in reversed(range(len(patches))):
        if window.stride[axis] == 1 and window.kernel[axis] > 1 and prod(patches) <= 2:
            patches[axis] = 2
    sides = []
    axes = zip(window.kernel, window.stride, window.dilation, window.padding, patches, strict=True)
    for taps, stride, dilation, padding, patch in axes:
        pairs = [(x, tap * dilation - padding) for x in range(patch) for tap in range(taps)]
        if transposed:
            inputs = [(x - reach) // stride for x, reach in pairs if (x - reach) % stride == 0]
        else:
            inputs = [x * stride + reach for x, reach in pairs]
        step = patch // stride if transposed else patch * stride
        extent = max(inputs) - min(inputs) + 1
        sides.append(Side(taps, stride, dilation, padding, patch, step, min(inputs), 1, extent))
    return tuple(sides)


@cache
def _cheapest_tiling(
    patch: tuple[Side, ...],
    sizes: tuple[int, ...],
    vector_count: int,
    *,
    slot_bytes: int,
    weight_bytes: int,
) -> Tiling | None:
    """The one that stages and computes the fewest vectors, counting those of idle threads."""

    def cost(tiling: Tiling) -> tuple[int, int]:
        tiles = prod(tiling.tiles) * ceiling_division(vector_count, tiling.vectors)
        staged = tiling.vectors * prod(side.extent for side in tiling.sides)
        return tiles * (tiling.slots + tiling.patch_size), tiles * staged

    def tilings() -> Iterator[Tiling]:
        for vectors in (2**n for n in range(_THREADS.bit_length())):
            if min(_MIN_VECTORS, vector_count) <= vectors < 2 * vector_count:
                for sides in _tile_sides(patch, sizes, _THREADS // vectors):
                    spans = (side.patch * side.patches for side in sides)
                    yield Tiling(sides, tuple(map(ceiling_division, sizes, spans)), vectors)

    fitting = (
        x
        for x in tilings()
        if x.slots <= _MAX_SLOTS
        and x.patch_size <= _MAX_PATCH
        and x.slots * slot_bytes + x.vectors * weight_bytes <= _SHARED_BYTES
    )
    best = min(fitting, key=cost, default=None)
    loads_by_tap = prod(sizes) * vector_count * (prod(side.taps for side in patch) + 1)
    return best if best and cost(best)[0] * _THREADS <= 2 * loads_by_tap else None


def _tile_sides(
    patch: Sequence[Side], sizes: Sequence[int], most_patches: int
) -> Iterator[tuple[Side, ...]]:
    if not patch:
        yield ()
        return
    side = patch[0]
    for count in range(1, min(most_patches, ceiling_division(sizes[0], side.patch)) + 1):
        grown = side._replace(patches=count, extent=side.extent + (count - 1) * side.step)
        for rest in _tile_sides(patch[1:], sizes[1:], most_patches // count):
            yield grown, *rest


def launch_stencil(
    context: LoweringContext,
    kernel_type: str,
    stencil: Stencil,
    tiling: Tiling,
    epilogue: Epilogue,
    members: Mapping[str, Member],
) -> None:
    images, channels, *sizes = stencil.output
    channel_blocks = ceiling_division(capacity(channels), stencil.lanes.width * tiling.vectors)
    reduces_each_image = bool(epilogue.reduced_axes) and 0 not in epilogue.reduced_axes
    blocks = channel_blocks * (capacity(images) if reduces_each_image else 1)
    tile_count = prod(tiling.tiles) * (1 if reduces_each_image else images)
    splits = _count_splits(blocks, capacity(tile_count), tiling.patch_size)
    order = channels_last(len(epilogue.shape))
    partials = reserve_partials(context, epilogue, order, splits)
    axes = zip(stencil.staged["data"].shape[2:], sizes, tiling.tiles, strict=True)
    params: dict[str, Member] = {
        "lanes": Constant(stencil.lanes.width),
        "vectors": Constant(tiling.vectors),
        "slots": Constant(tiling.slots),
        "patch_size": Constant(tiling.patch_size),
        "taps": Constant(prod(stencil.window.kernel)),
        "transposed": Constant(stencil.transposed),
        "spatial_rank": Constant(len(sizes)),
        **{
            f"{name}{axis}": Constant(value)
            for axis, side in enumerate(tiling.sides)
            for name, value in side._asdict().items()
        },
        "images": images,
        "channels": channels,
        "channel_blocks": Divisor(channel_blocks),
        "tile_count": tile_count,
        "axes": tuple(
            Struct({"input_size": read, "output_size": written, "tiles": Divisor(tiles)})
            for read, written, tiles in axes
        ),
        **{name: _staged_struct(context, stencil, x) for name, x in stencil.staged.items()},
        "epilogue": epilogue_struct(context, epilogue, stencil.lanes, partials),
        **members,
    }
    template = Template(kernel_type, ("stencil",))
    context.launch(template, (blocks, splits), _THREADS, params, _side_method(len(sizes)))
    merge_partials(context, epilogue, order, partials, splits)


def _count_splits(blocks: int, tiles: int, patch_size: int) -> int:
    """Few blocks fit a multiprocessor, and each needs several tiles to overlap its loads."""
    to_keep_busy = min(max(1, BUSY_BLOCKS // 2 // blocks), tiles)
    to_stay_precise = ceiling_division(tiles * patch_size, MAX_TERMS)
    return min(to_keep_busy * ceiling_division(to_stay_precise, to_keep_busy), MAX_BLOCKS_ALONG_Y)


def _staged_struct(context: LoweringContext, stencil: Stencil, prologue: Prologue) -> Struct:
    dtype = stencil.staged_dtype(context, prologue)
    if stencil.rounds_operands and dtype != "bfloat16":  # or else staging rounds it
        prologue = prologue.rounded()
    as_stored = bool(prologue.view and prologue.view.dtype == dtype)
    struct = prologue_struct(context, prologue, stencil.lanes, is_staged_as_stored=as_stored)
    return Struct(struct.members, f"using Staged = {CPP_TYPES[dtype]};\n{struct.methods}")


def _side_method(rank: int) -> str:
    """Gathers the constants of one side."""
    names = (", ".join(f"{name}{axis}" for name in Side._fields) for axis in range(rank))
    *outer, last = (f"return {{{each}}};" for each in names)
    lines = [f"if (axis == {axis}) {line}" for axis, line in enumerate(outer)]
    method = block("DEVICE static Side side(int axis)", [*lines, last])
    return f"struct Side {{ int {', '.join(Side._fields)}; }};\n{method}"
