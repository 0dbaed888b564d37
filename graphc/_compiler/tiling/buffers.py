"""Where the tiles of one value lie, while a program is unrolled.

Each tile is a tensor of its own, so the planner finds the rolling buffers from their lifetimes. A
reader whose rows lie in several gets a concat of them. The planner places a new tile inside that
concat, so that only the halo is copied.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from backends.sizes import capacity, resized
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Concat, Range, Slice, along

# A concat lives as long as any tile that is placed in it, so lasting tiles must nearly fill it.
_MIN_SHARE_TO_PLACE = 0.97

# Gives a stored node for a concat of these inputs.
Join = Callable[[Concat, Sequence[Node]], Node]


def slice_along(x: Node, axis: int, span: range) -> Node:
    if len(span) == capacity(x.shape[axis]):
        return x
    x.graph.layer = x.layer
    bounds = along(x.shape, axis, Range(span.start, len(span)))
    return x.graph.append(Slice(bounds), [x], resized(x.shape, axis, len(span)), x.dtype)


class _Piece(NamedTuple):
    span: range
    node: Node

    def cut(self, axis: int, span: range) -> Node:
        start, stop = max(span.start, self.span.start), min(span.stop, self.span.stop)
        return slice_along(self.node, axis, range(start - self.span.start, stop - self.span.start))


class TiledBuffer:
    def __init__(self, axis: int, join: Join, *, is_bound: bool, is_kept: bool) -> None:
        """The tiles may lie in a bound array, and may be kept for a later loop."""
        self._axis, self._join, self._is_bound, self._is_kept = axis, join, is_bound, is_kept
        self._pieces: list[_Piece] = []
        self._movable: set[_Piece] = set()  # the tiles that have no place yet
        self._written: range | None = None
        self._windows: dict[range, _Piece | None] = {}

    def append(self, span: range, node: Node) -> None:
        self._pieces.append(_Piece(span, node))
        if not self._is_bound:
            self._movable.add(self._pieces[-1])

    def expect(self, spans: Iterable[range], written: range | None) -> None:
        """Starts an iteration that reads these spans. Those that overlap share one window."""
        merged: list[range] = []
        for span in sorted(filter(None, (*spans, written)), key=lambda span: span.start):
            if merged and span.start < merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
            else:
                merged.append(span)
        self._windows, self._written = dict.fromkeys(merged), written

    def read(self, span: range) -> Node:
        window = next(x for x in self._windows if x.start <= span.start and span.stop <= x.stop)
        piece = self._windows[window] = self._windows[window] or self._stitch(window)
        return piece.cut(self._axis, span)

    def _stitch(self, window: range) -> _Piece:
        pieces = [
            x for x in self._pieces if x.span.start < window.stop and window.start < x.span.stop
        ]
        if len(pieces) == 1:
            return pieces[0]
        placed = [
            x for x in pieces if x in self._movable and x.span[0] in window and x.span[-1] in window
        ]
        if sum(len(x.span) for x in placed) < _MIN_SHARE_TO_PLACE * len(window):
            placed = [x for x in placed if x.span == self._written and not self._is_kept]
        self._movable.difference_update(placed)
        copied = (n for n, x in enumerate(pieces) if x not in placed)
        starts = tuple(max(x.span.start - window.start, 0) for x in pieces)
        concat = Concat(self._axis, starts, frozenset(copied))
        return _Piece(window, self._join(concat, [x.cut(self._axis, window) for x in pieces]))

    def keep_from(self, start: int) -> None:
        """No earlier row will be read. A tile's last few rows move out, so that it can go."""
        self._pieces = [x for x in self._pieces if x.span.stop > start]
        for first in self._pieces[:1]:
            if 2 * len(rest := range(start, first.span.stop)) <= len(first.span):
                copy = Concat(self._axis, (0,), copied=frozenset([0]))
                self._pieces[0] = _Piece(rest, self._join(copy, [first.cut(self._axis, rest)]))

    def whole(self, join: Join) -> Node:
        """The planner places every tile in it."""
        concat = Concat(self._axis, tuple(x.span.start for x in self._pieces))
        return join(concat, [x.node for x in self._pieces])
