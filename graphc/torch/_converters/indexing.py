"""Reading at indices. One that is out of range raises IndexError, as in PyTorch on a CPU."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch

from graphc._composites.indexing import take
from graphc._ir.attributes import IndexMode
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, reshape, slice_of, transpose
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.custom import without_gradient
from graphc._ir.primitives.elementwise import equal, select
from graphc._ir.primitives.host import call_on_host
from graphc._ir.primitives.indexing import gather
from graphc.torch._converters.table import Site, converts, require, sizes


def within(indices: Node, allowed: range, ignored: int | None = None) -> Node:
    """The same indices. Kernels cannot raise, so the host looks at them."""
    layer = indices.graph.layer

    def check_bounds(values: np.ndarray) -> np.ndarray:
        wrong = values[((values < allowed.start) | (values >= allowed.stop)) & (values != ignored)]
        if wrong.size:
            raise IndexError(f"{layer!r} got the index {wrong[0]}, for a size of {allowed.stop}.")
        return values

    return call_on_host(check_bounds, [indices], indices.shape)


def _take(site: Site, x: Node, indices: Node, axis: int, *, may_wrap: bool = False) -> Node:
    require(site.result.dtype.is_floating_point, "it gathers integers")
    size = sizes(x)[axis]
    checked = within(indices, range(-size * may_wrap, size))
    return take(x, checked, axis % len(x.shape), IndexMode.WRAP if may_wrap else IndexMode.CLIP)


@converts("index_select")
def _index_select(site: Site, x: Node, axis: int, indices: Node) -> Node:
    return _take(site, x, indices, axis)


@converts("index.Tensor")
def _index(site: Site, x: Node, indices: Sequence[Node | None]) -> Node:
    given = [(axis, index) for axis, index in enumerate(indices) if index]
    require(len(given) == 1, "it indexes several axes")
    require(site.operation.operands[1].metadata.dtype in (torch.int32, torch.int64), "it is a mask")
    ((axis, index),) = given
    return _take(site, x, index, axis, may_wrap=True)


@converts("gather")
def _gather(site: Site, x: Node, axis: int, indices: Node, is_sparse: bool) -> Node:
    require(site.result.dtype.is_floating_point, "it gathers integers")
    require(not is_sparse, "its gradient is sparse")
    axis %= len(x.shape)
    order = [*(n for n in range(len(x.shape)) if n != axis), axis]
    read = tuple(Range(0, (x if n == axis else indices).shape[n]) for n in range(len(x.shape)))
    table, rows = transpose(slice_of(x, read), order), transpose(indices, order)
    batch, size = prod(sizes(rows)[:-1]), sizes(x)[axis]
    checked = within(reshape(rows, (batch, rows.shape[-1])), range(size))
    taken = gather(reshape(table, (batch, size, 1)), checked, IndexMode.CLIP)
    return transpose(reshape(taken, rows.shape), [*map(order.index, range(len(order)))])


@converts("embedding")
def _embedding(
    site: Site, table: Node, indices: Node, padding: int, is_scaled: bool, is_sparse: bool
) -> Node:
    require(not (is_scaled or is_sparse), "its gradient is sparse, or scaled by frequency")
    rows = _take(site, table, indices, 0)
    if padding < 0:
        return rows
    is_padding = equal(convert(reshape(indices, (*indices.shape, 1)), "float64"), padding)
    return select(convert(is_padding, rows.dtype), without_gradient(rows), rows)
