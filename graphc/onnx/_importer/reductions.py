"""Converters of reductions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphc._composites.indexing import FLOAT32_INTEGERS
from graphc._frontend.operators.rules import axes_of, axis_of
from graphc.onnx._importer.arithmetic import combine
from graphc.onnx._importer.builder import Builder
from graphc.onnx._importer.converters import converter
from graphc.onnx._importer.values import Integers, Value, integers

Reduction = Callable[[Builder, Value, Sequence[int], bool], Value]


def reduce(function: str, builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """With no axes it reduces nothing, where graphc's operators would reduce all."""
    return builder.apply(function, x, axis=tuple(axes), keepdims=keep) if axes else x


def _l1(builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return reduce("sum", builder, builder.apply("abs", x), axes, keep)


def _l2(builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return reduce("norm", builder, x, axes, keep) if axes else builder.apply("abs", x)


def _sum_square(builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return reduce("sum", builder, builder.apply("square", x), axes, keep)


def _log_sum(builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return builder.apply("log", reduce("sum", builder, x, axes, keep))


def _log_sum_exp(builder: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """It is shifted by the maximum, which is kept finite so that infinities do not cancel."""
    limit = float(np.finfo(builder.dtype_of(x)).max)
    highest = builder.apply(
        "clip", reduce("max", builder, x, axes, True), a_min=-limit, a_max=limit
    )
    shift = builder.apply("BlockGrad", highest)
    weights = builder.apply("exp", combine(builder, "minus", x, shift))
    total = combine(builder, "plus", _log_sum(builder, weights, axes, True), shift)
    return total if keep or not axes else builder.apply("squeeze", total, axis=tuple(axes))


def _define(operator: str, reduction: Reduction) -> None:
    @converter(operator)
    def convert(
        builder: Builder,
        x: Value,
        axes: Integers | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        named = [] if axes is None else axes_of(integers(axes, "axes"), x.shape, "axes")
        by_default = range(0 if noop_with_empty_axes else len(x.shape))
        return reduction(builder, x, sorted(named) or by_default, bool(keepdims))


for _word in "Sum", "Mean", "Max", "Min", "Prod":
    _define(f"Reduce{_word}", partial(reduce, _word.lower()))
_define("ReduceL1", _l1)
_define("ReduceL2", _l2)
_define("ReduceSumSquare", _sum_square)
_define("ReduceLogSum", _log_sum)
_define("ReduceLogSumExp", _log_sum_exp)


def _define_index(operator: str) -> None:
    @converter(operator)
    def convert(builder: Builder, x: Value, *, axis: int, keepdims: int) -> Value:
        size = x.shape[axis_of(axis, x.shape, "axis")]
        if isinstance(size, int) and size > FLOAT32_INTEGERS:  # the index gets the data's type
            x = builder.cast(x, "float64")
        return builder.apply(operator.lower(), x, axis=axis, keepdims=bool(keepdims))


_define_index("ArgMax")
_define_index("ArgMin")
