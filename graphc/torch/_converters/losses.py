"""Losses, for models that compute their own."""

from collections.abc import Callable
from typing import Any

from graphc._composites.activations import softplus
from graphc._composites.indexing import one_hot
from graphc._composites.math import square
from graphc._composites.reductions import reduce_mean, reduce_sum
from graphc._ir.attributes import IndexMode
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import (
    absolute,
    add,
    divide,
    equal,
    greater,
    multiply,
    negate,
    select,
    subtract,
)
from graphc.torch._converters.indexing import within
from graphc.torch._converters.table import Site, converts, sizes, with_rank

_NONE, _MEAN, _SUM = range(3)  # ATen's numbers for the `reduction` argument


def _reduced(losses: Node, reduction: int) -> Node:
    reduce: Callable[..., Node] = reduce_mean if reduction == _MEAN else reduce_sum
    return losses if reduction == _NONE else reduce(losses, range(len(losses.shape)))


def _terms(site: Site, *nodes: Node | None) -> list[Any]:
    """As `Site.terms`, which would go by the rank of the reduced result."""
    rank = max(len(x.shape) for x in nodes if x)
    return [x and with_rank(convert(x, site.dtype), rank) for x in nodes]


@converts("mse_loss")
def _mse(site: Site, x: Node, target: Node, reduction: int) -> Node:
    return _reduced(square(subtract(*_terms(site, x, target))), reduction)


@converts("huber_loss")
def _huber(site: Site, x: Node, target: Node, reduction: int, delta: float) -> Node:
    error = subtract(*_terms(site, x, target))
    linear = multiply(subtract(absolute(error), delta / 2), delta)
    losses = select(greater(delta, absolute(error)), multiply(square(error), 0.5), linear)
    return _reduced(losses, reduction)


@converts("smooth_l1_loss")
def _smooth_l1(site: Site, x: Node, target: Node, reduction: int, beta: float) -> Node:
    if beta == 0:
        return _reduced(absolute(subtract(*_terms(site, x, target))), reduction)
    return divide(_huber(site, x, target, reduction, beta), beta)


@converts("binary_cross_entropy_with_logits")
def _logistic(
    site: Site, x: Node, target: Node, weight: Node | None, positive: Node | None, reduction: int
) -> Node:
    x, target, weight, positive = _terms(site, x, target, weight, positive)
    hits = multiply(target, softplus(negate(x)))
    misses = multiply(subtract(1, target), softplus(x))
    losses = add(multiply(hits, positive) if positive else hits, misses)
    return _reduced(multiply(losses, weight) if weight else losses, reduction)


@converts("nll_loss_forward", "nll_loss2d_forward")
def _negative_log_likelihood(
    site: Site, x: Node, target: Node, weight: Node | None, reduction: int, ignored: int
) -> list[Node]:
    x = with_rank(x, max(len(x.shape), 2))
    batch, classes, *sides = sizes(x)
    target = reshape(within(target, range(classes), ignored), (batch, 1, *sides))
    is_counted = subtract(1, convert(equal(convert(target, "float64"), ignored), x.dtype))
    shares = multiply(one_hot(target, 1, classes, IndexMode.SKIP, x.dtype), is_counted)
    if weight:
        shares = multiply(shares, reshape(weight, (1, classes, *(1 for _ in sides))))
    # A product with 0 would turn the other classes' -inf into NaN.
    terms = select(shares, multiply(negate(x), shares), 0)
    axes = [1] if reduction == _NONE else range(len(x.shape))
    total = reduce_sum(terms, axes)
    if reduction != _MEAN:
        return [total]
    weights = reduce_sum(shares if weight else is_counted, axes)
    return [divide(total, weights)]
