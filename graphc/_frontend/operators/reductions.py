"""Operators that sum up axes."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc._composites.math import square
from graphc._frontend.operators.definition import Expansion, Shaping, define_variant, operator
from graphc._frontend.operators.slots import ShapeSlot, axes_of, axis_of, require
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, along, concat, reshape, slice_of
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    absolute,
    coordinates,
    divide,
    equal,
    maximum,
    multiply,
    negate,
    reduce,
    select,
    sqrt,
    subtract,
)
from graphc._ir.types import Shape, capacity, product

Axes = Sequence[int]


def without_axes(shape: Shape, axes: Axes, *, keep: bool) -> Shape:
    """There are no tensors of rank 0, so one element has the shape (1,)."""
    sizes = (1 if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)
    return tuple(sizes) or (1,)


class _Reducing(Shaping):
    keepdims: bool

    @abstractmethod
    def axes(self, shape: Shape) -> Axes: ...

    @abstractmethod
    def reduced(self, x: Node, axes: Axes) -> Node:
        """With those axes kept at size 1."""

    def output_shape(self, slot: ShapeSlot, *shapes: Shape) -> Shape:
        return without_axes(shapes[0], self.axes(shapes[0]), keep=self.keepdims)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return reshape(self.reduced(inputs[0], self.axes(inputs[0].shape)), context.output_shape)


@dataclass(frozen=True, kw_only=True)
class _OverAxes(_Reducing):
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    exclude: bool = False

    def axes(self, shape: Shape) -> Axes:
        named = axes_of(self.axis or (), shape, "axis")
        return [a for a in range(len(shape)) if not named or (a in named) != self.exclude]


def _statistic(statistic: Reduction) -> Callable[[Node, Axes], Node]:
    return lambda x, axes: reduce(statistic, x, axes) if axes else x


total, _highest = _statistic(Reduction.SUM), _statistic(Reduction.MAXIMUM)


def _mean(x: Node, axes: Axes) -> Node:
    return divide(total(x, axes), product(x.shape[axis] for axis in axes))


def _lowest(x: Node, axes: Axes) -> Node:
    return negate(_highest(negate(x), axes))


def _product(x: Node, axes: Axes) -> Node:
    """Multiplies halves, so that the gradient needs no division and holds at zeros too."""
    for axis in axes:
        while (size := capacity(x.shape[axis])) > 1:
            half = size // 2
            first, second = (slice_of(x, along(x.shape, axis, Range(at, half))) for at in (0, half))
            odd = [slice_of(x, along(x.shape, axis, Range(size - 1, 1)))] if size % 2 else []
            x = concat([multiply(first, second), *odd], axis)
    return x


class _Multiplying(_OverAxes):
    def output_shape(self, slot: ShapeSlot, *shapes: Shape) -> Shape:
        if 0 in self.axes(shapes[0]):
            slot.fix(0)
        return super().output_shape(slot, *shapes)


def _define(base: type, function: Callable[..., Node], doc: str, *names: str) -> None:
    define_variant(base, names, doc, reduced=staticmethod(function))


_WHERE = "over `axis`, over all other axes with `exclude`, or by default over all."
for _base, _function, _what, _names in (
    (_OverAxes, total, "The sum", ("sum", "sum_axis")),
    (_OverAxes, _mean, "The mean", ("mean",)),
    (_OverAxes, _highest, "The maximum", ("max", "max_axis")),
    (_OverAxes, _lowest, "The minimum", ("min", "min_axis")),
    (_Multiplying, _product, "The product", ("prod",)),
    (
        _OverAxes,
        lambda x, axes: total(select(equal(x, x), x, 0), axes),
        "The sum, without NaNs,",
        ("nansum",),
    ),
    (
        _Multiplying,
        lambda x, axes: _product(select(equal(x, x), x, 1), axes),
        "The product, without NaNs,",
        ("nanprod",),
    ),
):
    _define(_base, _function, f"{_what} {_WHERE}", *_names)


@operator("norm")
class Norm(_Reducing):
    """The sum of magnitudes if `ord` is 1, or the Euclidean length, over `axis` or all axes."""

    ord: int = 2
    axis: tuple[int, ...] | None = None
    out_dtype: None = None
    keepdims: bool = False

    def __post_init__(self) -> None:
        require(self.ord in (1, 2), f"ord must be 1 or 2, not {self.ord}")

    def axes(self, shape: Shape) -> Axes:
        return sorted(axes_of(self.axis or (), shape, "axis")) or range(len(shape))

    def reduced(self, x: Node, axes: Axes) -> Node:
        if self.ord == 1:
            return total(absolute(x), axes)
        length = sqrt(total(square(x), axes))
        return with_gradient(length, lambda head, y, x: multiply(x, divide(head, y)), x)


@dataclass(frozen=True, kw_only=True)
class _Locating(_Reducing):
    axis: int | None = None
    keepdims: bool = False

    def axes(self, shape: Shape) -> Axes:
        return range(len(shape)) if self.axis is None else [axis_of(self.axis, shape, "axis")]


def _first_highest(x: Node, axes: Axes) -> Node:
    """As in NumPy, a NaN counts as the maximum."""
    if len(axes) > 1:
        x, axes = reshape(x, (product(x.shape),)), [0]
    wins = maximum(equal(x, _highest(x, axes)), subtract(1, equal(x, x)))
    return without_gradient(_lowest(select(wins, coordinates(axes[0], x), float("inf")), axes))


_INDEX = "along `axis`, or among all elements. It has the data's type, and no gradient."
_define(_Locating, _first_highest, f"The index of the first maximum {_INDEX}", "argmax")
_define(
    _Locating,
    lambda x, axes: _first_highest(negate(x), axes),
    f"The index of the first minimum {_INDEX}",
    "argmin",
)


@operator("argmax_channel")
class ArgmaxChannel(Shaping):
    """The index of the first maximum in each row of a matrix."""

    def output_shape(self, slot: ShapeSlot, *shapes: Shape) -> Shape:
        require(len(shapes[0]) == 2, "the data must have 2 axes")
        return shapes[0][:1]

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        return reshape(_first_highest(inputs[0], [1]), context.output_shape)
