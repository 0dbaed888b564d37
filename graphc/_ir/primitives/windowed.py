"""Convolution, pooling and their gradients, over images of (batch, channel, *sides)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from backends import instructions
from backends.instructions import Epilogue, Instruction, Pooling, Prologue, Window, spatial_axes
from backends.sizes import Shape, capacities, capacity, ceiling_division
from backends.views import View
from graphc._ir.graph import Access, Accesses, Node, Primitive
from graphc._ir.primitives.elementwise import add, coordinates, equal, multiply, select
from graphc._ir.primitives.roots import Count, FusionRoot
from graphc._support.limits import MAX_CHANNELS, MAX_GROUPS, MAX_PHASES, MAX_TAPS
from graphc.base import MXNetError

# An epilogue keeps partial results for each thread or tile. Those of each sample's statistics would
# outweigh a smaller image.
_MIN_PIXELS_PER_SAMPLE = 256


@dataclass(frozen=True)
class Windowed(FusionRoot):
    window: Window

    def prologue_count(self, node: Node) -> int:
        return len(node.inputs)

    @property
    def has_epilogue(self) -> bool:
        return True

    def reduction_axes(self, node: Node) -> Sequence[tuple[int, ...]]:
        per_sample = spatial_axes(len(node.shape))
        is_large = prod(capacities(node.shape[2:])) >= _MIN_PIXELS_PER_SAMPLE
        return [(0, *per_sample), per_sample] if is_large else [(0, *per_sample)]

    @property
    def is_channels_last(self) -> bool:
        return True

    def limited_counts(self, node: Node) -> Iterator[Count]:
        for image in node.inputs[0], node:
            yield "channels", capacity(image.shape[1]), MAX_CHANNELS

    @property
    def is_transposed(self) -> bool:
        """Whether the window slides over its result, and not over its input."""
        return False

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        access = self._image_access(node.inputs[0].shape, node.shape, axis)
        return access and [access] * len(node.inputs)

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        return self._image_tiled(node.inputs[0].shape, axis, span)

    def _image_access(self, source: Shape, result: Shape, axis: int) -> Access | None:
        if axis < 2:
            return None if axis else Access(0)
        _, stride, padding = self._along(axis)
        size, last = capacity(source[axis]), capacity(result[axis]) - 1
        # A tile that starts beyond the input would need a negative padding.
        starts_beyond = not self.is_transposed and last * stride - padding >= size
        return None if starts_beyond else Access(axis, partial(self._reach, axis, size))

    def _along(self, axis: int) -> tuple[int, int, int]:
        """How far the last tap is from the first, the stride and the padding."""
        window, side = self.window, axis - 2
        extent = (window.kernel[side] - 1) * window.dilation[side]
        return extent, window.stride[side], window.padding[side]

    def _reach(self, axis: int, size: int, span: range) -> range:
        """What a span of the result reads of an input of this size. It is never empty."""
        extent, stride, padding = self._along(axis)
        if self.is_transposed:
            first, last = ((index + padding) // stride for index in (span[0], span[-1]))
            first = min(first, ceiling_division(span[0] + padding - extent, stride))
        else:
            first, last = span[0] * stride - padding, span[-1] * stride - padding + extent
        first, last = (min(max(index, 0), size - 1) for index in (first, last))
        return range(first, last + 1)

    def _image_tiled(self, source: Shape, axis: int, span: range) -> Primitive:
        """The padding shifts, so that each tap still falls on the same element."""
        if axis == 0:
            return self
        _, stride, padding = self._along(axis)
        start = self._reach(axis, capacity(source[axis]), span).start
        shift = span.start - start * stride if self.is_transposed else start - span.start * stride
        paddings = list(self.window.padding)
        paddings[axis - 2] = padding + shift
        return replace(self, window=replace(self.window, padding=tuple(paddings)))

    def _stride_phases(self, node: Node) -> Count:
        count = prod(map(min, self.window.stride, capacities(node.shape[2:])))
        return "elements in one stride", count, MAX_PHASES

    def _describe(self, name: str) -> str:
        window, plain = self.window, Window.tiling((1,) * len(self.window.kernel))
        parts = ["x".join(map(str, window.kernel))]
        parts += [
            f"{label} {value}"
            for label, value, default in (
                ("stride", window.stride, plain.stride),
                ("pad", window.padding, plain.padding),
                ("dilate", window.dilation, plain.dilation),
                ("groups", getattr(self, "groups", 1), 1),
            )
            if value != default
        ]
        return f"{name}[{' '.join(parts)}]"


@dataclass(frozen=True)
class Convolve(Windowed):
    groups: int
    transposed: bool = False

    @property
    def is_product(self) -> bool:
        return True

    @property
    def is_transposed(self) -> bool:
        return self.transposed

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        access = self._image_access(node.inputs[0].shape, node.shape, axis)
        return access and [access, None]

    def prologue_count(self, node: Node) -> int:
        return 1  # only the data, since the weight must be in memory to be packed

    def packs_weight(self, node: Node) -> bool:
        return True

    def limited_counts(self, node: Node) -> Iterator[Count]:
        yield from super().limited_counts(node)
        channels, filters = (capacity(image.shape[1]) for image in (node.inputs[0], node))
        yield "terms in one sum", channels // self.groups * prod(self.window.kernel), MAX_CHANNELS
        if not self.groups == channels == filters:
            yield "groups", self.groups, MAX_GROUPS
        if self.transposed:
            yield self._stride_phases(node)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        data, weight = node.inputs
        if index == 0:
            opposite = Convolve(self.window, self.groups, not self.transposed)
            return head.graph.add(opposite, [head, weight], data.shape)
        pair = [head, data] if self.transposed else [data, head]
        return head.graph.add(WeightGradient(self.window, self.groups), pair, weight.shape)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        return instructions.Convolve(
            dtype, prologues[0], views[0], self.window, self.groups, self.transposed, epilogue
        )

    def __str__(self) -> str:
        return self._describe("convolve_transposed" if self.transposed else "convolve")


@dataclass(frozen=True)
class WeightGradient(Windowed):
    """Takes a convolution's data, and the gradient of its result."""

    groups: int

    @property
    def is_product(self) -> bool:
        return True

    def reduction_axes(self, node: Node) -> Sequence[tuple[int, ...]]:
        return ()

    @property
    def is_channels_last(self) -> bool:
        return False

    def domain(self, node: Node) -> Shape:
        """The weight's axes, and then those of the gradient, which it sums over."""
        return (*node.shape, *node.inputs[1].shape)

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        (data, gradient), axis = node.inputs, axis - len(node.shape)
        access = self._image_access(data.shape, gradient.shape, axis) if axis >= 0 else None
        return access and [access, Access(axis)]

    def tiled(self, node: Node, axis: int, span: range) -> Primitive:
        return self._image_tiled(node.inputs[0].shape, axis - len(node.shape), span)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        data, gradient = prologues
        return instructions.WeightGradient(
            dtype, data, gradient, self.window, self.groups, epilogue
        )

    def __str__(self) -> str:
        return self._describe("weight_gradient")


@dataclass(frozen=True)
class Pool(Windowed):
    pooling: Pooling

    @property
    def is_approximate(self) -> bool:
        return self.pooling is not Pooling.ARGMAX

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (data,) = node.inputs
        inputs = [head]
        if self.pooling is Pooling.MAXIMUM:
            if prod(self.window.kernel) > MAX_TAPS and node.dtype == "float32":
                raise MXNetError(
                    f"{node.layer!r} has no gradient in float32, since it takes the maximum of "
                    "more than 2**24 elements. Pool in two steps."
                )
            # The argmax is computed in the backward pass, so the forward pass need not save it.
            inputs.append(head.graph.add(Pool(self.window, Pooling.ARGMAX), [data], node.shape))
            if self.window.kernel == data.shape[2:] and not any(self.window.padding):
                # One window covers the image, so an element's index in it is its own position.
                taps = coordinates(2, data)
                for axis in range(3, len(data.shape)):
                    taps = add(multiply(taps, data.shape[axis]), coordinates(axis, data))
                return select(equal(taps, inputs[1]), head, 0)
        return head.graph.add(PoolGradient(self.window), inputs, data.shape)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        return instructions.Pool(dtype, prologues[0], self.window, self.pooling, epilogue)

    def __str__(self) -> str:
        return self._describe(f"pool_{self.pooling.value}")


@dataclass(frozen=True)
class PoolGradient(Windowed):
    """Takes the gradient of a pooling's result and, if that was a maximum, its argmax."""

    @property
    def is_transposed(self) -> bool:
        return True

    def limited_counts(self, node: Node) -> Iterator[Count]:
        yield from super().limited_counts(node)
        yield self._stride_phases(node)

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        (data,) = node.inputs  # the form with an argmax appears only in backward passes
        return head.graph.add(Pool(self.window, Pooling.SUM), [head], data.shape)

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        argmax = prologues[1] if len(prologues) > 1 else None
        return instructions.PoolGradient(dtype, prologues[0], argmax, self.window, epilogue)

    def __str__(self) -> str:
        return self._describe("pool_gradient")
