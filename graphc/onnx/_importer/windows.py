"""Converters of convolution and pooling. ONNX may pad an axis's ends unequally; MXNet cannot."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np

from graphc._frontend.operators.rules import UNKNOWN, require
from graphc._ir.types import Size, ceiling_division
from graphc.onnx._importer.arithmetic import combine
from graphc.onnx._importer.builder import Builder
from graphc.onnx._importer.converters import converter
from graphc.onnx._importer.reductions import reduce
from graphc.onnx._importer.slicing import cut, pad
from graphc.onnx._importer.values import Value, known

_MAX_AXES = 3  # of the windows of Convolution, Deconvolution and Pooling

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Kernel = Annotated[Sequence[int], lambda sizes: len(sizes) <= _MAX_AXES]


@dataclass(frozen=True)
class _Axis:
    """The geometry of a window along one axis of an image."""

    size: Size
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded_by(self, total: int, auto_pad: AutoPad) -> "_Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return replace(self, before=before, after=total - before)

    def keeping_size(self, auto_pad: AutoPad) -> "_Axis":
        """Padded so that it has one position for each stride that starts on the image."""
        last_part = (known(self.size) - 1) % self.stride + 1 if self.stride > 1 else 1
        return self.padded_by(max(self.reach - last_part, 0), auto_pad)

    def positions(self, *, round_up: bool = False) -> int:
        slack = known(self.size) + self.before + self.after - self.reach
        return 1 + (ceiling_division(slack, self.stride) if round_up else slack // self.stride)

    def windows(self, *, round_up: bool) -> int:
        """When it rounds up, ONNX drops a last window that starts beyond the image."""
        count = self.positions(round_up=round_up)
        limit = ceiling_division(known(self.size) + self.before, self.stride)
        return min(count, limit) if round_up else count

    def evenly(self, width: int) -> "_Axis":
        return replace(self, before=width, after=width)


def _axes(
    x: Value,
    kernel: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> list[_Axis]:
    rank = len(kernel)
    require(rank and len(x.shape) == rank + 2, "its window must have the axes of the image")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    require(len(strides) == len(dilations) == len(pads) / 2 == rank, "its lists differ in length")
    require(min(*strides, *dilations) > 0 and min(pads) >= 0, "a step or a pad is too small")
    columns = x.shape[2:], map(known, kernel), strides, dilations, pads[:rank], pads[rank:]
    return [_Axis(*row) for row in zip(*columns, strict=True)]


def _auto_padded(axes: list[_Axis], auto_pad: AutoPad) -> list[_Axis]:
    if auto_pad == "VALID":
        return [axis.evenly(0) for axis in axes]
    return axes if auto_pad == "NOTSET" else [axis.keeping_size(auto_pad) for axis in axes]


def _geometry(axes: Sequence[_Axis]) -> dict[str, Any]:
    kernel, stride, widths = zip(*((a.kernel, a.stride, a.before) for a in axes), strict=True)
    return {"kernel": kernel, "stride": stride, "pad": widths}


def _with_border(builder: Builder, x: Value, axes: Sequence[_Axis]) -> tuple[Value, list[_Axis]]:
    """Turns the implicit padding into a Pad layer of zeros."""
    x = pad(builder, x, [(axis.before, axis.after) for axis in axes], "constant")
    return x, [replace(a.evenly(0), size=n) for a, n in zip(axes, x.shape[2:], strict=True)]


def _is_even(axis: _Axis) -> bool:
    """Whether it makes no difference to pad the end as the start is."""
    if axis.before == axis.after or axis.size == UNKNOWN:
        return axis.before == axis.after
    return axis.evenly(axis.before).positions() == axis.positions()


@converter("Conv", folds=False)
def _convolution(
    builder: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Kernel = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Value:
    require(len(x.shape) - 2 <= _MAX_AXES, "its window must have one, two or three axes")
    axes = _auto_padded(
        _axes(x, kernel_shape or weight.shape[2:], strides, dilations, pads), auto_pad
    )
    if not all(map(_is_even, axes)):
        x, axes = _with_border(builder, x, axes)
    return builder.apply(
        "Convolution",
        x,
        weight,
        bias,
        **_geometry(axes),
        dilate=tuple(axis.dilation for axis in axes),
        num_filter=known(weight.shape[0]),
        num_group=group,
        no_bias=bias is None,
    )


@converter("ConvTranspose", folds=False)
def _deconvolution(
    builder: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Kernel = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Value:
    require(len(x.shape) - 2 <= _MAX_AXES, "its window must have one, two or three axes")
    axes = _axes(x, kernel_shape or weight.shape[2:], strides, dilations, pads)
    extras = output_padding or [0] * len(axes)
    require(len(extras) == len(axes) == len(output_shape or axes), "its lists differ in length")
    evened, additions, parts = [], [], {}
    for number, given in enumerate(axes):
        extra = extras[number]
        axis = given.evenly(0) if auto_pad == "VALID" else given
        # ONNX Runtime never pads by less than 0: it extends only the end, and for SAME not at all.
        if output_shape:
            covered = (known(axis.size) - 1) * axis.stride + axis.reach + extra
            surplus = covered - output_shape[number]
            axis = axis.padded_by(max(surplus, 0), auto_pad)
            extra += max(-surplus, 0)
        elif auto_pad.startswith("SAME"):
            axis = axis.padded_by(max(axis.reach + extra - axis.stride, 0), auto_pad)
        # What both ends lose is the layer's padding, and the rest is sliced off.
        lost_at_end = axis.after - extra
        require(-lost_at_end < axis.stride, "its output is too large")
        width = min(axis.before, lost_at_end + axis.stride - 1)
        evened.append(axis.evenly(width))
        additions.append(max(width - lost_at_end, 0))
        parts[2 + number] = slice(axis.before - width, min(width - lost_at_end, 0) or None)
    result = builder.apply(
        "Deconvolution",
        x,
        weight,
        bias,
        **_geometry(evened),
        dilate=tuple(axis.dilation for axis in axes),
        adj=tuple(additions),
        num_filter=known(weight.shape[1]) * group,
        num_group=group,
        no_bias=bias is None,
    )
    return cut(builder, result, parts)


def _suits_pooling(axis: _Axis) -> bool:
    is_short = isinstance(axis.size, int) and UNKNOWN < axis.size < axis.kernel - 2 * axis.before
    return axis.dilation == 1 and not is_short


def _pool_by_slices(
    builder: Builder,
    x: Value,
    axes: Sequence[_Axis],
    *,
    round_up: bool,
    is_max: bool,
    counts_padding: bool,
) -> Value:
    """For windows that Pooling lacks. Along each axis, each tap is one strided slice."""
    word, border = ("maximum", -np.inf) if is_max else ("plus", 0)
    for later_axes, axis in enumerate(reversed(axes)):
        size, count = known(axis.size), axis.windows(round_up=round_up)
        require(count > 0, "its window is larger than the padded image")
        offsets, last = range(0, axis.reach, axis.dilation), (count - 1) * axis.stride
        taps = np.add.outer(range(0, last + 1, axis.stride), offsets) - axis.before
        low, high = (-axis.before, size + axis.after) if counts_padding else (0, size)
        counted = ((low <= taps) & (taps < high)).sum(axis=1)
        require(counted.all(), "a window holds only padding")
        # ONNX Runtime leaves those elements out, and ONNX's reference runtime counts them.
        is_disputed = counts_padding and axis.dilation > 1 and taps.max() >= high
        require(not is_disputed, "runtimes differ on a dilated window that passes counted padding")

        widths = axis.before, max(int(taps.max()) + 1 - size, 0)
        padded = pad(builder, x, [widths, *[(0, 0)] * later_axes], "constant", border)
        place = len(x.shape) - 1 - later_axes
        slices = (
            cut(builder, padded, {place: slice(n, n + last + 1, axis.stride)}) for n in offsets
        )
        x = functools.reduce(functools.partial(combine, builder, word), slices)
        if not is_max and counted.max() > 1:
            column = counted.reshape(-1, *[1] * later_axes)
            is_uniform = counted.min() == counted.max()
            divisor = float(counted[0]) if is_uniform else builder.table("counts", column, like=x)
            x = combine(builder, "div", x, divisor)
    return x


def _pool(
    builder: Builder,
    x: Value,
    axes: Sequence[_Axis],
    *,
    round_up: bool,
    counts_padding: bool = False,
    **settings: Any,
) -> Value:
    if len(axes) > _MAX_AXES or not all(map(_suits_pooling, axes)):
        is_max = settings["pool_type"] == "max"
        return _pool_by_slices(
            builder, x, axes, round_up=round_up, is_max=is_max, counts_padding=counts_padding
        )
    has_elements = counts_padding or all(max(a.before, a.after) < a.kernel for a in axes)
    require(has_elements, "a window holds only padding")
    # MXNet keeps a last window that starts beyond the image.
    if all(a.before == a.after and (a.before + a.stride <= a.kernel or not round_up) for a in axes):
        convention = "full" if round_up else "valid"
        return builder.apply(
            "Pooling", x, **_geometry(axes), pooling_convention=convention, **settings
        )

    counts = [axis.windows(round_up=round_up) for axis in axes]
    if counts_padding and any(axis.before != axis.after for axis in axes):
        x, axes = _with_border(builder, x, axes)

    def surplus(round_up: bool) -> list[int]:
        pairs = zip(axes, counts, strict=True)
        return [a.evenly(a.before).positions(round_up=round_up) - count for a, count in pairs]

    is_full = min(surplus(round_up=False)) < 0
    # Padding that is not counted changes no window, so whole strides of it only add positions.
    added = [max(-spare, 0) for spare in surplus(is_full)]
    wider = [a.evenly(a.before + n * a.stride) for a, n in zip(axes, added, strict=True)]
    convention = "full" if is_full else "valid"
    pooled = builder.apply(
        "Pooling", x, **_geometry(wider), pooling_convention=convention, **settings
    )
    parts = {
        2 + a: slice(n, n + count) for a, (n, count) in enumerate(zip(added, counts, strict=True))
    }
    return cut(builder, pooled, parts)


@converter("MaxPool", folds=False)
def _max_pool(
    builder: Builder,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Value:
    axes = _auto_padded(_axes(x, kernel_shape, strides, dilations, pads), auto_pad)
    return _pool(builder, x, axes, round_up=bool(ceil_mode), pool_type="max")


@converter("AveragePool", folds=False)
def _average_pool(
    builder: Builder,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    axes = _auto_padded(_axes(x, kernel_shape, strides, dilations, pads), auto_pad)
    counts = bool(count_include_pad)
    return _pool(
        builder,
        x,
        axes,
        round_up=bool(ceil_mode),
        counts_padding=counts,
        pool_type="avg",
        count_include_pad=counts,
    )


def _define_global(operator: str, pool_type: str, reduction: str) -> None:
    @converter(operator, folds=False)
    def convert(builder: Builder, x: Value) -> Value:
        if not 1 <= len(x.shape) - 2 <= _MAX_AXES:
            return reduce(reduction, builder, x, range(2, len(x.shape)), True)
        kernel = (1,) * (len(x.shape) - 2)
        return builder.apply("Pooling", x, kernel=kernel, pool_type=pool_type, global_pool=True)


_define_global("GlobalAveragePool", "avg", "mean")
_define_global("GlobalMaxPool", "max", "max")
