"""Views, and the operators that only move elements."""

import math
from collections.abc import Sequence

from graphc._composites.activations import sigmoid
from graphc._composites.padding import PadMode, pad
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import (
    Bounds,
    Range,
    along,
    assign,
    concat,
    lengths,
    reshape,
    slice_of,
    transpose,
)
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import (
    add,
    broadcast,
    coordinates,
    greater_equal,
    multiply,
    select,
)
from graphc._ir.types import COMPUTE_DTYPES
from graphc.torch._converters.table import Site, compute_dtype, converts, require, sizes, with_rank


@converts("reshape", "expand", "detach", "clone")
def _same_elements(site: Site, x: Node, *_: object) -> Node:
    """The table gives it the result's shape, and translation stops its gradient where needed."""
    return convert(x, "float32") if x.dtype == "bool" else x


@converts("permute")
def _permute(site: Site, x: Node, axes: Sequence[int]) -> Node:
    return transpose(x, [axis % len(axes) for axis in axes] or [0])


@converts("transpose.int", "t")
def _transpose(site: Site, x: Node, first: int = 0, second: int = -1) -> Node:
    axes = list(range(len(x.shape)))
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, axes)


def _sliced(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Bounds:
    chosen = range(sizes(x)[axis])[start:stop:step]
    elements = Range(chosen.start, len(chosen), chosen.step if len(chosen) > 1 else 1)
    return along(x.shape, axis % len(x.shape), elements)


def _selected(x: Node, axis: int, index: int) -> Bounds:
    return _sliced(x, axis, index, index + 1 or None)


@converts("slice.Tensor")
def _slice(site: Site, x: Node, axis: int, start: int | None, stop: int | None, step: int) -> Node:
    return slice_of(x, _sliced(x, axis, start, stop, step))


@converts("select.int")
def _select(site: Site, x: Node, axis: int, index: int) -> Node:
    return slice_of(x, _selected(x, axis, index))


def _alike(site: Site, *parts: Node) -> list[Node]:
    return [convert(part, compute_dtype(site.result.dtype)) for part in parts]


@converts("slice_scatter")
def _slice_scatter(
    site: Site, x: Node, part: Node, axis: int, start: int | None, stop: int | None, step: int
) -> Node:
    x, part = _alike(site, x, part)
    return assign(x, _sliced(x, axis, start, stop, step), part)


@converts("select_scatter")
def _select_scatter(site: Site, x: Node, part: Node, axis: int, index: int) -> Node:
    x, part = _alike(site, x, part)
    bounds = _selected(x, axis, index)
    return assign(x, bounds, reshape(part, lengths(bounds)))


@converts("cat")
def _cat(site: Site, parts: Sequence[Node], axis: int) -> Node:
    return concat(_alike(site, *parts), axis % len(site.shape))


@converts("stack")
def _stack(site: Site, parts: Sequence[Node], axis: int) -> Node:
    axis %= len(site.shape)
    shape = (*site.shape[:axis], 1, *site.shape[axis + 1 :])
    return concat([reshape(part, shape) for part in _alike(site, *parts)], axis)


@converts("repeat")
def _repeat(site: Site, x: Node, counts: Sequence[int]) -> Node:
    require(x.dtype in COMPUTE_DTYPES, "it repeats integers")
    pairs = list(zip(counts, with_rank(x, len(counts)).shape, strict=False)) or [(1, 1)]
    once = reshape(x, tuple(n for _, size in pairs for n in (1, size)))
    return broadcast(once, tuple(n for pair in pairs for n in pair))


@converts("flip")
def _flip(site: Site, x: Node, axes: Sequence[int]) -> Node:
    for axis in axes:
        x = slice_of(x, _sliced(x, axis, None, None, -1))
    return x


@converts("roll")
def _roll(site: Site, x: Node, shifts: Sequence[int], axes: Sequence[int]) -> Node:
    x = x if axes else reshape(x, (math.prod(sizes(x)),))
    for shift, axis in zip(shifts, axes or [0], strict=True):
        if cut := -shift % sizes(x)[axis]:
            parts = _sliced(x, axis, cut, None), _sliced(x, axis, None, cut)
            x = concat([slice_of(x, bounds) for bounds in parts], axis % len(x.shape))
    return x


def _pad(site: Site, x: Node, widths: Sequence[int], mode: PadMode, number: float = 0) -> Node:
    """`widths` starts with the last axis, and a negative one crops."""
    require(x.dtype in COMPUTE_DTYPES and site.result.dtype.is_floating_point, "it pads integers")
    require(mode == "constant" or min(widths) >= 0, "it crops")
    pairs = [(0, 0)] * len(x.shape)
    for n, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        bounds = _sliced(x, -n, max(-before, 0), min(after, 0) or None)
        require(all(lengths(bounds)), "it crops all that there is")
        x, pairs[-n] = slice_of(x, bounds), (max(before, 0), max(after, 0))
    return pad(x, pairs, mode, number)


@converts("constant_pad_nd")
def _pad_with_number(site: Site, x: Node, widths: Sequence[int], number: float) -> Node:
    return _pad(site, x, widths, "constant", number)


@converts("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _pad_by_reflection(site: Site, x: Node, widths: Sequence[int]) -> Node:
    return _pad(site, x, widths, "reflect")


@converts("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _pad_with_edge(site: Site, x: Node, widths: Sequence[int]) -> Node:
    return _pad(site, x, widths, "edge")


@converts("pixel_shuffle")
def _pixel_shuffle(site: Site, x: Node, factor: int) -> Node:
    *batch, channels, height, width = sizes(x)
    parts = math.prod(batch), channels // factor**2, factor, factor, height, width
    return transpose(reshape(x, parts), [0, 1, 4, 2, 5, 3])


@converts("pixel_unshuffle")
def _pixel_unshuffle(site: Site, x: Node, factor: int) -> Node:
    *batch, channels, height, width = sizes(x)
    parts = math.prod(batch), channels, height // factor, factor, width // factor, factor
    return transpose(reshape(x, parts), [0, 1, 3, 5, 2, 4])


@converts("glu")
def _glu(site: Site, x: Node, axis: int) -> Node:
    half = sizes(x)[axis] // 2
    values, gates = (slice_of(x, _sliced(x, axis, start, start + half)) for start in (0, half))
    return multiply(values, sigmoid(gates))


def below_diagonal(like: Node, diagonal: int = 0) -> Node:
    """1 on and below a diagonal of the last two axes, and else 0."""
    rows, columns = (coordinates(len(like.shape) - n, like) for n in (2, 1))
    return greater_equal(add(rows, diagonal), columns)


@converts("tril")
def _tril(site: Site, x: Node, diagonal: int) -> Node:
    (x,) = site.terms(x)
    return select(below_diagonal(x, diagonal), x, 0)


@converts("triu")
def _triu(site: Site, x: Node, diagonal: int) -> Node:
    (x,) = site.terms(x)
    return select(below_diagonal(x, diagonal - 1), 0, x)
