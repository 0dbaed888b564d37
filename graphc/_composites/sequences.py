"""Batches of sequences that are padded to one length.

Lengths may have any type. Floats are truncated, and a length is clipped to the steps that exist.
"""

from graphc._composites.indexing import as_integers
from graphc._ir.attributes import IndexMode
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import narrow, reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import (
    add,
    coordinates,
    floor,
    greater,
    greater_equal,
    minimum,
    select,
    subtract,
)
from graphc._ir.primitives.indexing import gather


def step_of(x: Node, step: int) -> Node:
    """x[step]."""
    return reshape(narrow(x, 0, step, 1), x.shape[1:])


def is_within(lengths: Node, axis: int, like: Node) -> Node:
    """1 at the steps of `like` along `axis` that belong to their sequence, and 0 at its padding.

    `lengths` broadcasts to `like`, and has the size 1 along `axis`.
    """
    return greater_equal(convert(lengths, like.dtype), add(coordinates(axis, like), 1))


def last_steps(x: Node, lengths: Node) -> Node:
    """From (batch, steps, features) and (batch,), gives (batch, 1, features)."""
    return gather(x, as_integers(_last_index(x, lengths)), IndexMode.CLIP)


def reversed_steps(x: Node, lengths: Node) -> Node:
    """Reverses each sequence of (batch, steps, features), and leaves its padding where it is."""
    last = _last_index(x, lengths)
    steps = reshape(coordinates(1, x), (1, x.shape[1]))
    sources = select(greater(steps, last), steps, subtract(last, steps))
    return gather(x, as_integers(sources), IndexMode.CLIP)


def _last_index(x: Node, lengths: Node) -> Node:
    column = convert(reshape(lengths, (x.shape[0], 1)), x.dtype)
    return subtract(minimum(floor(column), x.shape[1]), 1)
