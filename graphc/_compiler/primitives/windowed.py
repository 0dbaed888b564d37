"""Convolution, pooling and their gradients, over images of (batch, channel, row, column)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from backends import instructions
from backends.instructions import Instruction, Pooling, Sink, Source, Window
from backends.sizes import capacities, capacity
from backends.views import View
from graphc._compiler.graph import Node
from graphc._compiler.primitives.anchored import Anchored
from graphc._compiler.primitives.arrangement import Reshape, Transpose, reshape, transpose
from graphc._compiler.primitives.cellwise import add, coordinates, equal, multiply, select
from graphc._limits import MOST_CHANNELS, MOST_GROUPS, MOST_PHASES, MOST_TAPS
from graphc.base import MXNetError


@dataclass(frozen=True)
class Windowed(Anchored):
    window: Window

    def check_limits(self, node: Node) -> None:
        for what, count, most in self._counts(node):
            if count > most:
                raise MXNetError(f"{node.layer!r} has {count:,} {what}, and the limit is {most:,}.")

    def _counts(self, node: Node) -> Iterator[tuple[str, int, int]]:
        for image in node.inputs[0], node:
            yield "channels or columns", capacity(image.shape[1]), MOST_CHANNELS

    def _phases(self, node: Node) -> tuple[str, int, int]:
        count = prod(map(min, self.window.stride, capacities(node.shape[2:])))
        return "cells in one stride", count, MOST_PHASES

    def _describe(self, name: str) -> str:
        window = self.window
        parts = ["x".join(map(str, window.kernel))]
        parts += [
            f"{label} {value}"
            for label, value, plain in (
                ("stride", window.stride, (1, 1)),
                ("pad", window.padding, (0, 0)),
                ("dilate", window.dilation, (1, 1)),
                ("groups", getattr(self, "groups", 1), 1),
            )
            if value != plain
        ]
        return f"{name}[{' '.join(parts)}]"


@dataclass(frozen=True)
class Convolve(Windowed):
    groups: int
    transposed: bool = False

    def _counts(self, node: Node) -> Iterator[tuple[str, int, int]]:
        yield from super()._counts(node)
        channels, filters = (capacity(image.shape[1]) for image in (node.inputs[0], node))
        yield "terms in one sum", channels // self.groups * prod(self.window.kernel), MOST_CHANNELS
        if not self.groups == channels == filters:
            yield "groups", self.groups, MOST_GROUPS
        if self.transposed:
            yield self._phases(node)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        data, weight = node.inputs
        if index == 0:
            opposite = Convolve(self.window, self.groups, not self.transposed)
            return head.graph.add(opposite, [head, weight], data.shape)
        pair = [head, data] if self.transposed else [data, head]
        correlate = Correlate(self.window, self.groups)
        if stored := self._stored_transposed(weight):
            # Made in the order that it is stored in, so that the transposes cancel with no copy.
            turned = head.graph.add(correlate, pair[::-1], (*stored.shape, 1, 1))
            return reshape(transpose(reshape(turned, stored.shape), (1, 0)), weight.shape)
        return head.graph.add(correlate, pair, weight.shape)

    def _stored_transposed(self, weight: Node) -> Node | None:
        """The matrix whose transpose is the weight, if this is a plain product of matrices."""
        is_product = self.groups == 1 and self.window == Window((1, 1), (1, 1), (0, 0))
        if is_product and isinstance(weight.primitive, Reshape):
            (matrix,) = weight.inputs
            if matrix.primitive == Transpose((1, 0)) and matrix.shape == weight.shape[:2]:
                return matrix.inputs[0]
        return None

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        return instructions.Convolve(
            dtype, sources[0], views[0], self.window, self.groups, self.transposed, sink
        )

    def __str__(self) -> str:
        return self._describe("convolve_transposed" if self.transposed else "convolve")


@dataclass(frozen=True)
class Correlate(Windowed):
    groups: int
    source_count = 2
    makes_image = False
    statistic_axes = ()

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        data, gradient = sources
        return instructions.Correlate(dtype, data, gradient, self.window, self.groups, sink)

    def __str__(self) -> str:
        return self._describe("correlate")


@dataclass(frozen=True)
class Pool(Windowed):
    pooling: Pooling

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (data,) = node.inputs
        inputs = [head]
        if self.pooling is Pooling.MAXIMUM:
            if prod(self.window.kernel) > MOST_TAPS and node.dtype == "float32":
                raise MXNetError(
                    f"{node.layer!r} has no gradient in float32, since it takes the maximum of "
                    "more than 2**24 cells. Pool in two steps."
                )
            # Found again in the backward pass, so that the forward pass saves nothing.
            inputs.append(head.graph.add(Pool(self.window, Pooling.CHOICE), [data], node.shape))
            if (self.window.kernel, self.window.padding) == (data.shape[2:], (0, 0)):
                # One window covers the map, so a cell's tap number is its own position.
                taps = add(multiply(coordinates(2, data), data.shape[3]), coordinates(3, data))
                return select(equal(taps, inputs[1]), head, 0)
        return head.graph.add(Unpool(self.window), inputs, data.shape)

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        return instructions.Pool(dtype, sources[0], self.window, self.pooling, sink)

    def __str__(self) -> str:
        return self._describe(f"pool_{self.pooling.value}")


@dataclass(frozen=True)
class Unpool(Windowed):
    source_count = 2

    def _counts(self, node: Node) -> Iterator[tuple[str, int, int]]:
        yield from super()._counts(node)
        yield self._phases(node)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (source,) = node.inputs  # the form with a choice appears only in backward passes
        return head.graph.add(Pool(self.window, Pooling.SUM), [head], source.shape)

    def instruction(
        self, dtype: str, sources: Sequence[Source], views: Sequence[View], sink: Sink
    ) -> Instruction:
        choice = sources[1] if len(sources) > 1 else None
        return instructions.Unpool(dtype, sources[0], choice, self.window, sink)

    def __str__(self) -> str:
        return self._describe("unpool")
