"""Reductions and softmax."""

import math
from collections.abc import Callable, Sequence

import torch

from graphc._composites import activations, reductions
from graphc._composites.indexing import FLOAT32_INTEGERS
from graphc._composites.math import square
from graphc._ir.attributes import Reduction
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    absolute,
    add,
    coordinates,
    divide,
    equal,
    exp,
    log,
    multiply,
    negate,
    reduce,
    select,
    sqrt,
    subtract,
)
from graphc._ir.types import COMPUTE_DTYPES
from graphc.torch._converters.elementwise import as_boolean
from graphc.torch._converters.table import Site, converts, require, sizes

Dims = int | Sequence[int] | None


def _axes(x: Node, dims: Dims) -> list[int]:
    """None, or an empty list, means all."""
    given = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return sorted({axis % len(x.shape) for axis in given})


def _define(function: Callable[[Node, list[int]], Node], whole: str, *along: str) -> None:
    def converter(site: Site, x: Node, dims: Dims = None, *_: object) -> Node:
        require(site.result.dtype.is_floating_point, "it computes with integers")
        return function(convert(x, site.dtype), _axes(x, dims))

    converts(*along)(converter)
    converts(whole)(lambda site, x, *_: converter(site, x))


def _maximum(x: Node, axes: list[int]) -> Node:
    """Elements that tie share the gradient equally."""

    def gradient(head: Node, y: Node, x: Node) -> Node:
        is_highest = equal(x, y)
        return multiply(is_highest, divide(head, reduce(Reduction.SUM, is_highest, axes)))

    return with_gradient(reductions.reduce_max(x, axes), gradient, x)


_define(reductions.reduce_sum, "sum", "sum.dim_IntList")
_define(reductions.reduce_mean, "mean", "mean.dim")
_define(_maximum, "max", "amax")
_define(lambda x, axes: negate(_maximum(negate(x), axes)), "min", "amin")


def _first_maximum(x: Node, axis: int) -> tuple[Node, Node]:
    """Its value, whose gradient goes to that element alone, and its index."""
    require(sizes(x)[axis] <= FLOAT32_INTEGERS, "its axis is too long")
    index = reductions.argmax(x, axis)

    def gradient(head: Node, _: Node, x: Node, index: Node) -> Node:
        return select(equal(coordinates(axis, x), index), head, 0)

    return with_gradient(reductions.reduce_max(x, [axis]), gradient, x, index), index


@converts("max.dim", "min.dim", "argmax", "argmin")
def _extreme(site: Site, x: Node, dim: int | None, _: bool) -> list[Node]:
    require(site.operation.operands[0].metadata.dtype.is_floating_point, "it compares integers")
    x = reshape(x, (math.prod(sizes(x)),)) if dim is None else x
    signed: Callable[[Node], Node] = negate if "min" in site.operation.name else lambda x: x
    value, index = _first_maximum(signed(x), (dim or 0) % len(x.shape))
    return [index] if site.operation.name.startswith("arg") else [signed(value), index]


@converts("any", "any.dim", "any.dims", "all", "all.dim", "all.dims")
def _any_or_all(site: Site, x: Node, dims: Dims = None, *_: object) -> Node:
    require(site.result.dtype is torch.bool, "it computes with integers")
    require(not isinstance(dims, Sequence) or dims, "it reduces no axis")
    function = reductions.reduce_max if "any" in site.operation.name else reductions.reduce_min
    return function(as_boolean(x, site.operation.operands[0]), _axes(x, dims))


@converts("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def _spread(site: Site, x: Node, dims: Dims, correction: float | None, _: bool) -> list[Node]:
    axes = _axes(x, dims)
    count = math.prod(sizes(x)[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0, "it has no degree of freedom")
    variance = multiply(reduce(Reduction.VARIANCE, x, axes), count / freedom)
    spread = _root(variance) if site.operation.name.startswith("std") else variance
    return [spread, reduce(Reduction.MEAN, x, axes)]


def _root(x: Node) -> Node:
    """Its gradient at 0 is 0, as that of a norm is."""
    return with_gradient(sqrt(x), lambda head, y, _: select(y, divide(head, multiply(y, 2)), 0), x)


@converts("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim")
def _norm(site: Site, x: Node, order: float, dims: Dims = None, *_: object) -> Node:
    require(order in (1, 2), "its order is neither 1 nor 2")
    x, axes = convert(x, site.dtype), _axes(x, dims)
    if order == 1:
        return reductions.l1_norm(x, axes)
    return _root(reductions.reduce_sum(square(x), axes))


@converts("_weight_norm_interface")
def _weight_norm(site: Site, direction: Node, length: Node, axis: int) -> Node:
    others = [n for n in range(len(direction.shape)) if n != axis]
    require(others, "it has one axis")
    norms = _norm(site, direction, 2, others)
    return multiply(direction, divide(reshape(length, norms.shape), norms))


@converts("logsumexp")
def _log_sum_exp(site: Site, x: Node, dims: Dims, _: bool) -> Node:
    x, axes = convert(x, site.dtype), _axes(x, dims)
    highest = without_gradient(reductions.reduce_max(x, axes))
    shift = select(equal(absolute(highest), math.inf), 0, highest)
    return add(log(reductions.reduce_sum(exp(subtract(x, shift)), axes)), shift)


def _define_softmax(function: Callable[[Node, int], Node], name: str) -> None:
    def converter(site: Site, x: Node, axis: int, _: object) -> Node:
        require(x.dtype in COMPUTE_DTYPES, "it takes integers")
        return function(convert(x, site.dtype), axis % len(x.shape))

    converts(name)(converter)


_define_softmax(activations.softmax, "_softmax")
_define_softmax(activations.masked_softmax, "_safe_softmax")
_define_softmax(activations.log_softmax, "_log_softmax")
