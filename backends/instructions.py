"""The instruction set.

An instruction reads through `Source`s and writes through a `Sink`, and both carry a formula, so
elementwise work rides along with whatever touches the data anyway. Images have the axes
(batch, channel, row, column), whatever their strides.

A sink may store over one of its own operands if the two views are identical. No other written
cell overlaps anything that the instruction reads.

The bits of an instruction's own result do not depend on its sink, or on any view's strides. A
recomputed value has another sink than the first had, and gradients compare the two for equality.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeVar, cast

from backends.formula import IDENTITY, Formula
from backends.sizes import Shape, Size, resized
from backends.views import View

PER_CHANNEL = (0, 2, 3)  # the axes of an image that a statistic of each channel reduces
CHANNELS_LAST = (0, 2, 3, 1)  # an order of its axes in memory, from outermost to innermost


@dataclass(frozen=True)
class Scalar:
    value: float | Size


@dataclass(frozen=True)
class Position:
    """Each cell's coordinates, weighted by `strides` and added to `offset`."""

    strides: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True)
class Noise:
    """Uniform numbers in [0, 1), from the run's seed, `stream` and a cell's position."""

    stream: int
    strides: tuple[int, ...]
    offset: int = 0


Operand = View | Scalar | Position | Noise


def _slice(operand: Operand, axis: int, start: int, length: int) -> Operand:
    if isinstance(operand, Position | Noise):
        return replace(operand, offset=operand.offset + start * operand.strides[axis])
    return operand.slice(axis, start, length) if isinstance(operand, View) else operand


@dataclass(frozen=True)
class Source:
    """A tensor that is computed as it is loaded. Padding applies after the formula."""

    shape: Shape
    operands: tuple[Operand, ...]
    formula: Formula

    def slice(self, axis: int, start: int, length: int) -> "Source":
        operands = tuple(_slice(operand, axis, start, length) for operand in self.operands)
        return Source(resized(self.shape, axis, length), operands, self.formula)


class Statistic(Enum):
    SUM = "sum"
    MAXIMUM = "maximum"
    MEAN = "mean"
    VARIANCE = "variance"  # divided by the count


@dataclass(frozen=True)
class Output:
    """Where one result of a formula goes: every cell, or with `statistic` their reduction."""

    view: View
    statistic: Statistic | None = None


@dataclass(frozen=True)
class Sink:
    """What is done for each cell of `shape`.

    The formula's inputs are the instruction's own result, if it has one, and then the operands.
    Statistics reduce `reduced_axes` in an order that is the same on every run. Only a Map may
    reduce other axes than PER_CHANNEL.
    """

    shape: Shape
    operands: tuple[Operand, ...]
    formula: Formula
    outputs: tuple[Output, ...]
    reduced_axes: tuple[int, ...] = ()

    @staticmethod
    def copying(source: View, destination: View) -> "Sink":
        return Sink(source.shape, (source,), IDENTITY, (Output(destination),))

    @staticmethod
    def storing(destination: View) -> "Sink":
        """Stores an instruction's own result as it is."""
        return Sink(destination.shape, (), IDENTITY, (Output(destination),))

    @property
    def only_stores(self) -> bool:
        return self == Sink.storing(self.outputs[0].view)

    def reading(self, result: View) -> "Sink":
        """For a Map that does the same to a result that is in memory."""
        return replace(self, operands=(result, *self.operands))

    def slice(self, axis: int, start: int, length: int) -> "Sink":
        assert axis not in self.reduced_axes
        return replace(
            self,
            shape=resized(self.shape, axis, length),
            operands=tuple(_slice(operand, axis, start, length) for operand in self.operands),
            outputs=tuple(replace(x, view=x.view.slice(axis, start, length)) for x in self.outputs),
        )

    @property
    def kept_shape(self) -> Shape:
        """That of its statistics."""
        return tuple(
            1 if axis in self.reduced_axes else size for axis, size in enumerate(self.shape)
        )


@dataclass(frozen=True)
class Window:
    """Along each image axis, tap t of position p lies at p * stride + t * dilation - padding."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...] = (1, 1)


@dataclass(frozen=True)
class Map:
    """A sink on its own: elementwise work, copies and reductions."""

    dtype: str
    sink: Sink


@dataclass(frozen=True)
class Convolve:
    """A convolution or, if `transposed`, its gradient with respect to the data.

    Either way `weight` has the convolution's axes: (filters, channels per group, rows, columns).
    If it is steady, it is a bound array that seldom changes, and a back end may keep it packed.
    """

    dtype: str
    source: Source
    weight: View
    window: Window
    groups: int
    transposed: bool
    sink: Sink
    weight_is_steady: bool = False


@dataclass(frozen=True)
class Correlate:
    """A convolution's gradient with respect to its weight. Its sink takes no statistics."""

    dtype: str
    data: Source
    gradient: Source
    window: Window
    groups: int
    sink: Sink

    @property
    def destination(self) -> View:
        """For kernels that can only store. `backends.splitting` gives them no other sink."""
        assert self.sink.only_stores
        return self.sink.outputs[0].view


class Pooling(Enum):
    SUM = "sum"
    MAXIMUM = "maximum"  # padding counts as minus infinity
    CHOICE = "choice"  # the row-major number of the first tap that holds the maximum


@dataclass(frozen=True)
class Pool:
    dtype: str
    source: Source
    window: Window
    pooling: Pooling
    sink: Sink


@dataclass(frozen=True)
class Unpool:
    """Adds each source cell to all the cells of its window, or only to the tap in `choice`."""

    dtype: str
    source: Source
    choice: Source | None
    window: Window
    sink: Sink


@dataclass(frozen=True)
class PoolBoxes:
    """Writes to `pooled` the maximum of each bin of each box, as (box, channel, row, column).

    The five `bounds` have that shape too, and do not differ by channel. They are a bin's image,
    top, bottom, left and right, rounded down, with the far edges left out. They may hold anything:
    edges are clipped to the image, and a bin with no cell, no image or a NaN gives 0.

    With a `gradient`, that is written instead: zeros, plus each cell of `pooled` at the first
    maximum of its bin.
    """

    dtype: str
    images: View
    bounds: tuple[View, ...]
    pooled: View
    gradient: View | None = None


@dataclass(frozen=True)
class HostCall:
    """Gives NumPy arrays of the operands to a function, and stores what it returns.

    It may also write to the last `updated_count` operands. No back end makes a kernel of it:
    `backends.host` runs it between their routines.
    """

    dtype: str
    function: Callable[..., Any]
    operand_dtype: str
    operands: tuple[View, ...]
    result: View
    updated_count: int = 0


Instruction = Map | Convolve | Correlate | Pool | Unpool | PoolBoxes | HostCall

T = TypeVar("T")


def relocate(item: T, move: Callable[[View], View]) -> T:
    """An instruction, or a part of one, with every view in it moved."""
    moved: Any = item
    if isinstance(item, View):
        moved = move(item)
    elif isinstance(item, tuple):
        moved = tuple(relocate(member, move) for member in item)
    elif isinstance(item, Instruction | Source | Sink | Output):
        moved = type(item)(**{name: relocate(field, move) for name, field in vars(item).items()})
    return cast("T", moved)
