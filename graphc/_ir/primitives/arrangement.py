"""Primitives that rearrange elements and compute nothing.

Slices and slice assignments are simplified as they are built. An assignment becomes a concat of the
elements before it, the value and the elements after it. A slice that falls within one input of a
concat reads that input. So a tensor that is filled slice by slice is the same as nested concats.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from backends.sizes import (
    Shape,
    Size,
    capacities,
    capacity,
    ceiling_division,
    element_count,
)
from backends.views import View
from graphc._ir.graph import Access, Accesses, Node, Primitive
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


def _at_capacity(bounds: Bounds) -> Bounds:
    return tuple(Range(capacity(x.start), capacity(x.length), x.step) for x in bounds)


def _replaced(bounds: Bounds, axis: int, elements: Range) -> Bounds:
    return (*bounds[:axis], elements, *bounds[axis + 1 :])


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

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        """The input needs an axis that has as many elements outside it as this one has."""
        source, outer = node.inputs[0].shape, element_count(node.shape[:axis])
        for own, size in enumerate(source):
            if size != 1 and element_count(source[:own]) == outer:
                inner = element_count(node.shape[axis + 1 :]), element_count(source[own + 1 :])
                return [Access(own, None if inner[0] == inner[1] else partial(_rescaled, *inner))]
        return None

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        (access,) = self.accesses(node, axis) or ()
        assert access
        inner = element_count(node.shape[axis + 1 :])
        source_inner = element_count(node.inputs[0].shape[access.axis + 1 :])
        skipped, excess = (span.start * inner) % source_inner, (-span.stop * inner) % source_inner
        return ReshapeTile(axis, skipped, excess) if skipped or excess else self

    def __str__(self) -> str:
        return "reshape"


def _rescaled(inner: int, source_inner: int, span: range) -> range:
    """The same elements, in rows of another length."""
    stop = ceiling_division(span.stop * inner, source_inner)
    return range(span.start * inner // source_inner, stop)


@dataclass(frozen=True)
class ReshapeTile(ViewPrimitive):
    """Flattens `axis` with those inside it, and drops elements at both ends before it reshapes."""

    axis: int
    skipped: int
    excess: int

    def view(self, source: View, shape: Shape) -> View | None:
        count = element_count(shape[self.axis :])
        flat = source.reshape((*shape[: self.axis], self.skipped + count + self.excess))
        return flat and flat.slice(self.axis, self.skipped, count).reshape(shape)

    def regroups(self, node: Node) -> bool:
        return True


@dataclass(frozen=True)
class Transpose(ViewPrimitive):
    axes: tuple[int, ...]  # for each axis of the result, its axis in the input

    def view(self, source: View, shape: Shape) -> View | None:
        return source.with_axes(*self.axes)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return transpose(head, [self.axes.index(axis) for axis in range(len(self.axes))])

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        return [Access(self.axes[axis])]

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

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        start, _, step = self.bounds[axis]

        def covered(span: range) -> range:
            first, last = (capacity(start) + index * step for index in (span[0], span[-1]))
            return range(min(first, last), max(first, last) + 1)

        return [Access(axis, None if (start, step) == (0, 1) else covered)]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        step = self.bounds[axis].step
        start = max(-step, 0) * (len(span) - 1)
        return Slice(_replaced(self.bounds, axis, Range(start, len(span), step)))

    def at_capacity(self) -> Primitive:
        return Slice(_at_capacity(self.bounds))

    def __str__(self) -> str:
        return f"slice{list(self.bounds)}"


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    starts: tuple[Size, ...]
    copied: frozenset[int] = frozenset()  # the inputs that must not be placed in the result

    def place(self, node: Node, index: int) -> Bounds:
        return along(
            node.shape, self.axis, Range(self.starts[index], node.inputs[index].shape[self.axis])
        )

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        return slice_of(head, self.place(node, index))

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        if axis != self.axis:
            return [Access(axis)] * len(node.inputs)
        return [Access(axis, partial(_overlap, place)) for place in self._places(node)]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        if axis != self.axis:
            return self
        reached = (place for place in self._places(node) if _overlap(place, span))
        return Concat(axis, tuple(max(place.start - span.start, 0) for place in reached))

    def _places(self, node: Node) -> list[range]:
        edges = capacities((*self.starts, node.shape[self.axis]))
        return [range(*pair) for pair in pairwise(edges)]

    def at_capacity(self) -> Primitive:
        return replace(self, starts=capacities(self.starts))

    def __str__(self) -> str:
        return f"concat[axis {self.axis}]"


def _overlap(place: range, span: range) -> range:
    """The part of `span` that lies in `place`, counted from the start of that."""
    return range(max(span.start - place.start, 0), min(span.stop, place.stop) - place.start)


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

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        is_whole = self.bounds[axis] == Range(0, node.shape[axis])
        return [Access(axis), Access(axis, None if is_whole else partial(self._within, axis))]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        if not (within := self._within(axis, span)):
            return Concat(axis, (0,))  # of the first input alone
        start, _, step = self.bounds[axis]
        first = capacity(start) + within.start * step - span.start
        return UpdateSlice(_replaced(self.bounds, axis, Range(first, len(within), step)))

    def _within(self, axis: int, span: range) -> range:
        """The second input's indices that land in this span."""
        start, length, step = self.bounds[axis]
        first, last = (index - capacity(start) for index in (span[0], span[-1]))
        if step < 0:
            first, last = -last, -first
        low, high = ceiling_division(first, abs(step)), last // abs(step)
        return range(max(low, 0), min(high + 1, capacity(length)))

    def at_capacity(self) -> Primitive:
        return UpdateSlice(_at_capacity(self.bounds))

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


def narrow(x: Node, axis: int, start: Size, length: Size) -> Node:
    """Consecutive elements along one axis."""
    return slice_of(x, along(x.shape, axis, Range(start, length)))


def _within_one_part(x: Node, bounds: Bounds) -> tuple[Node, Bounds] | None:
    if not isinstance(x.primitive, Concat) or not isinstance(x.shape[x.primitive.axis], int):
        return None
    axis = x.primitive.axis
    first, length, step = bounds[axis]
    low, high = sorted(map(capacity, (first, first + (length - 1) * step)))
    for part, start in zip(x.inputs, x.primitive.starts, strict=True):
        if capacity(start) <= low and high < capacity(start + part.shape[axis]):
            return part, _replaced(bounds, axis, Range(first - start, length, step))
    return None


def assign(base: Node, bounds: Bounds, value: Node) -> Node:
    """A new value: `base` with `value`, which has the bounds' shape, in its place."""
    sliced = [axis for axis, size in enumerate(base.shape) if bounds[axis] != Range(0, size)]
    if not sliced:
        return value
    if any(bounds[axis].step != 1 or not isinstance(base.shape[axis], int) for axis in sliced):
        return base.graph.add(UpdateSlice(bounds), [base, value], base.shape)

    axis = sliced[0]
    start, length, size = map(capacity, (*bounds[axis][:2], base.shape[axis]))
    slab = slice_of(base, along(base.shape, axis, bounds[axis]))
    value = assign(slab, _replaced(bounds, axis, Range(0, length)), value)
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
            pieces.append(narrow(node, axis, low, high - low))
    return pieces
