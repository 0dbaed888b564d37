"""Primitives that rearrange elements and compute nothing.

Slices and slice assignments are simplified as they are built. An assignment becomes a concat of the
elements before it, the value and the elements after it. A slice that falls within one input of a
concat reads that input. So a tensor that is filled slice by slice is the same as nested concats.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from backends.sizes import Shape, Size, capacity
from backends.views import View
from graphc._ir.graph import Node, Primitive
from graphc._ir.primitives.elementwise import add, broadcast, constant_of, full, is_zero


class Range(NamedTuple):
    """Indices along one axis.

    Its sizes are symbolic only if it is the whole axis, or in the gradient of a concat.
    """

    start: Size
    length: Size
    step: int = 1

    def __repr__(self) -> str:
        return f"{self.start}+{self.length}" + (f"*{self.step}" if self.step != 1 else "")


Bounds = tuple[Range, ...]


def whole(shape: Shape) -> Bounds:
    return tuple(Range(0, size) for size in shape)


def along(shape: Shape, axis: int, elements: Range) -> Bounds:
    return (*whole(shape[:axis]), elements, *whole(shape[axis + 1 :]))


def lengths(bounds: Bounds) -> Shape:
    return tuple(elements.length for elements in bounds)


def slice_view(view: View, bounds: Bounds) -> View:
    for axis, elements in enumerate(bounds):
        view = view.slice(axis, *elements)
    return view


@dataclass(frozen=True)
class ViewPrimitive(Primitive, ABC):
    """A view of the memory of its one input, with other strides."""

    @abstractmethod
    def view(self, source: View, shape: Shape) -> View | None:
        """None if strides cannot express it. They always can for a dense row-major source."""

    def regroups(self, node: Node) -> bool:
        """Whether it merges or splits axes, so that its source may not have gaps."""
        return False


@dataclass(frozen=True)
class Reshape(ViewPrimitive):
    def view(self, source: View, shape: Shape) -> View | None:
        return source.reshape(shape)

    def regroups(self, node: Node) -> bool:
        before, after = ([size for size in x.shape if size != 1] for x in (node.inputs[0], node))
        return before != after

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return reshape(head, node.inputs[0].shape)

    def __str__(self) -> str:
        return "reshape"


@dataclass(frozen=True)
class Transpose(ViewPrimitive):
    axes: tuple[int, ...]  # for each axis of the result, its axis in the input

    def view(self, source: View, shape: Shape) -> View | None:
        return source.with_axes(*self.axes)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return transpose(head, [self.axes.index(axis) for axis in range(len(self.axes))])

    def __str__(self) -> str:
        return f"transpose{list(self.axes)}"


@dataclass(frozen=True)
class Strided(ViewPrimitive):
    """Any view of a bound vector, even one that skips or repeats elements. It has no gradient."""

    strides: tuple[int, ...]

    def view(self, source: View, shape: Shape) -> View | None:
        return replace(source, shape=shape, strides=self.strides)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return None

    def __str__(self) -> str:
        return f"strided{list(self.strides)}"


@dataclass(frozen=True)
class Slice(ViewPrimitive):
    bounds: Bounds

    def view(self, source: View, shape: Shape) -> View | None:
        return slice_view(source, self.bounds)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return assign(full(0, like=node.inputs[0]), self.bounds, head)

    def add_gradient(self, head: Node, total: Node) -> Node:
        """`total` with `head` added within the bounds, so a split's gradients become a concat."""
        earlier = slice_of(total, self.bounds)
        return assign(total, self.bounds, head if is_zero(earlier) else add(earlier, head))

    def __str__(self) -> str:
        return f"slice{list(self.bounds)}"


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    starts: tuple[Size, ...]

    def place(self, node: Node, index: int) -> Bounds:
        return along(
            node.shape, self.axis, Range(self.starts[index], node.inputs[index].shape[self.axis])
        )

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return slice_of(head, self.place(node, index))

    def __str__(self) -> str:
        return f"concat[axis {self.axis}]"


@dataclass(frozen=True)
class UpdateSlice(Primitive):
    """The first input with the second in `bounds`: the assignment that no concat can express."""

    bounds: Bounds

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return (
            slice_of(head, self.bounds)
            if index
            else assign(head, self.bounds, full(0, like=node.inputs[1]))
        )

    def __str__(self) -> str:
        return f"update_slice{list(self.bounds)}"


def reshape(x: Node, shape: Shape) -> Node:
    if isinstance(x.primitive, Reshape):
        (x,) = x.inputs
    return x if x.shape == shape else x.graph.add(Reshape(), [x], shape)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    if isinstance(x.primitive, Transpose):
        axes, (x,) = [x.primitive.axes[axis] for axis in axes], x.inputs
    shape, moved = tuple(x.shape[axis] for axis in axes), [a for a in axes if x.shape[a] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return x.graph.add(Transpose(tuple(axes)), [x], shape)


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    if len(parts) == 1:
        return first
    offsets: list[Size] = [0]
    for part in parts:
        offsets.append(offsets[-1] + part.shape[axis])
    shape = (*first.shape[:axis], offsets.pop(), *first.shape[axis + 1 :])
    return first.graph.add(Concat(axis, tuple(offsets)), parts, shape)


def slice_of(x: Node, bounds: Bounds) -> Node:
    while bounds != whole(x.shape):
        if constant := constant_of(x):
            return broadcast(constant, lengths(bounds))
        if isinstance(x.primitive, Slice):
            pairs = zip(x.primitive.bounds, bounds, strict=True)
            bounds = tuple(
                Range(a.start + b.start * a.step, b.length, a.step * b.step) for a, b in pairs
            )
            (x,) = x.inputs
        elif inside := _within_one_part(x, bounds):
            x, bounds = inside
        else:
            return x.graph.add(Slice(bounds), [x], lengths(bounds))
    return x


def _within_one_part(x: Node, bounds: Bounds) -> tuple[Node, Bounds] | None:
    if not isinstance(x.primitive, Concat) or not isinstance(x.shape[x.primitive.axis], int):
        return None
    axis = x.primitive.axis
    first, length, step = bounds[axis]
    low, high = sorted(map(capacity, (first, first + (length - 1) * step)))
    for part, start in zip(x.inputs, x.primitive.starts, strict=True):
        if capacity(start) <= low and high < capacity(start + part.shape[axis]):
            return part, (*bounds[:axis], Range(first - start, length, step), *bounds[axis + 1 :])
    return None


def assign(base: Node, bounds: Bounds, value: Node) -> Node:
    """A new value: `base` with `value`, which has the bounds' shape, in its place."""
    partial = [axis for axis, size in enumerate(base.shape) if bounds[axis] != Range(0, size)]
    if not partial:
        return value
    if any(bounds[axis].step != 1 or not isinstance(base.shape[axis], int) for axis in partial):
        return base.graph.add(UpdateSlice(bounds), [base, value], base.shape)

    axis = partial[0]
    start, length, size = map(capacity, (*bounds[axis][:2], base.shape[axis]))
    slab = slice_of(base, along(base.shape, axis, bounds[axis]))
    value = assign(slab, (*bounds[:axis], Range(0, length), *bounds[axis + 1 :]), value)
    before, after = _pieces(base, axis, 0, start), _pieces(base, axis, start + length, size)
    # The value is concatenated first with the side that is already assigned, since the two are
    # likely to be read together next.
    if all(map(_is_unassigned, before)) and not all(map(_is_unassigned, after)):
        return concat([*before, concat([value, *after], axis)], axis)
    return concat([concat([*before, value], axis), *after], axis)


def _is_unassigned(piece: Node) -> bool:
    return isinstance(piece.primitive, Slice) or constant_of(piece) is not None


def _pieces(x: Node, axis: int, start: int, stop: int) -> list[Node]:
    """The range [start, stop) of an axis, as whole inputs of nested concats where possible."""
    pieces = []
    pending = [(x, 0)]
    while pending:
        node, offset = pending.pop()
        size = capacity(node.shape[axis])
        low, high = max(start - offset, 0), min(stop - offset, size)
        if low >= high:
            continue
        primitive = node.primitive
        if high - low < size and isinstance(primitive, Concat) and primitive.axis == axis:
            starts = [offset + capacity(place) for place in primitive.starts]
            pending += reversed(list(zip(node.inputs, starts, strict=True)))
        else:
            pieces.append(slice_of(node, along(node.shape, axis, Range(low, high - low))))
    return pieces
