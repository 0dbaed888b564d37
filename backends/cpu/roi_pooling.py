"""Max pooling over regions of interest, and its gradient, with channels across the lanes.

Forward:
    for each (region, vector of channels) in this thread's range:
        for each bin of the region:
            pooled[region, :, bin] = the maximum over the bin's rows and columns, or 0

Backward, where each element of the gradient has one writer and gets its terms in a fixed order:
    for each (image, vector of channels) in this thread's range:
        gradient[image] = 0
        for each region, for each bin of it that lies in this image:
            find the bin's first maximum again
            gradient[image, :, there] += pooled[region, :, bin]
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.arguments import Address, Field, Launch, Stage
from backends.cpu.builder import Builder, Kernel, thread_range
from backends.cpu.lowering import LoweringContext
from backends.cpu.values import WORD, Float, Int, Mask, Pointer, lane_numbers
from backends.instructions import RoiPool
from backends.sizes import capacities

F = TypeVar("F")

_ELEMENTS_PER_BIN = 8  # a guess, only to choose a number of threads


class _Tensor(NamedTuple, Generic[F]):
    address: F
    by_item: F
    by_channel: F
    by_row: F
    by_column: F


class _RoiRecord(NamedTuple, Generic[F]):
    tensors: F  # the images, the pooled tensor, the five bounds and any gradient
    images: F
    channels: F
    height: F
    width: F
    rois: F
    bin_rows: F
    bin_columns: F


def lower_roi_pool(context: LoweringContext, instruction: RoiPool) -> list[Stage]:
    images, pooled, gradient = instruction.images, instruction.pooled, instruction.gradient
    views = [images, pooled, *instruction.bounds, gradient or images]
    tensors = [_Tensor[Field](Address.of(view), *view.strides) for view in views]
    (count, channels, height, width), (rois, _, rows, columns) = images.shape, pooled.shape
    record = _RoiRecord[Field](tensors, count, channels, height, width, rois, rows, columns)
    kernel = RoiMaxPoolGradient if gradient else RoiMaxPool
    is_contiguous = images.strides[1] == pooled.strides[1] == views[-1].strides[1] == 1
    threads = context.threads_for(math.prod(capacities(pooled.shape)) * _ELEMENTS_PER_BIN)
    return [[Launch(kernel(context.dtype, is_contiguous), record, threads)]]


class _Emitter:
    """What the two kernels share. `channel` is the first of the vector at hand."""

    def __init__(self, code: Builder, is_contiguous: bool) -> None:
        self.code, self._is_contiguous = code, is_contiguous
        self.args = args = code.record(_RoiRecord[Int], code.arguments[0])
        tensors = [code.record(_Tensor[Int], args.tensors, index) for index in range(8)]
        self.images, self.pooled, *self._bounds, self.gradient = tensors
        self.vectors = args.channels.ceiling_division(code.lanes)
        self.channel = code.word(0)

    @contextmanager
    def work_items(self, items: Int) -> Iterator[Int]:
        """Loops over this thread's range of (item, vector of channels), and gives the item."""
        with self.code.loop(
            *thread_range(items * self.vectors, *self.code.arguments[1:])
        ) as number:
            self.channel = number % self.vectors * self.code.lanes
            yield number // self.vectors

    @property
    def mask(self) -> Mask:
        return self.code.first_lanes(self.args.channels - self.channel)

    def at(
        self, tensor: _Tensor[Int], item: Int, row: Int | int, column: Int | int
    ) -> Pointer[Float]:
        offset = tensor.by_item * item + tensor.by_row * row + tensor.by_column * column
        return self.code.pointer(tensor.address) + offset + tensor.by_channel * self.channel

    def load(self, tensor: _Tensor[Int], *index: Int) -> Float:
        if self._is_contiguous:
            return self.at(tensor, *index).load(self.code.lanes, self.mask)
        return self.at(tensor, *index).gather(tensor.by_channel, self.code.lanes, self.mask)

    def store(self, vector: Float, tensor: _Tensor[Int], *index: Int) -> None:
        if self._is_contiguous:
            self.at(tensor, *index).store(vector, self.mask)
        else:
            self.at(tensor, *index).scatter(tensor.by_channel, vector, self.mask)

    def bounds(self, *index: Int) -> tuple[Mask, Int, list[Int]]:
        """Whether a bin has elements, its image, and its top, bottom, left and right."""
        args = self.args
        image, *edges = (self.at(tensor, *index)[0] for tensor in self._bounds)
        # Comparisons with NaN fail, so these also turn it into a harmless number.
        exists = (image >= 0) & (image < args.images.to(self.code.element))
        limits = args.height, args.height, args.width, args.width
        clipped = []
        for edge, limit in zip(edges, limits, strict=True):
            exists &= ~edge.is_nan()
            clipped.append((edge > 0).choose(edge.minimum(2**31), 0).to(WORD).minimum(limit))
        exists &= (clipped[0] < clipped[1]) & (clipped[2] < clipped[3])
        return exists, exists.choose(image, 0).to(WORD), clipped

    def search(self, image: Int, edges: list[Int]) -> tuple[Float, Int]:
        """A bin's maximum, and where it first occurs as an offset into an image of the gradient."""
        code, (top, bottom, left, right) = self.code, edges

        def offset(row: Int, column: Int) -> Int:
            return (self.gradient.by_row * row + self.gradient.by_column * column).splat(code.lanes)

        highest, where = code.variable(code.vector(-math.inf)), code.variable(offset(top, left))
        with code.loop(top, bottom) as row, code.loop(left, right) as column:
            elements = self.load(self.images, image, row, column)
            wins = elements.beats(highest.value)
            highest.value = wins.choose(elements, highest.value)
            where.value = wins.choose(offset(row, column), where.value)
        return highest.value, where.value


@dataclass(frozen=True)
class RoiMaxPool(Kernel):
    dtype: str
    is_contiguous: bool

    def emit(self, code: Builder) -> None:
        emitter = _Emitter(code, self.is_contiguous)
        args = emitter.args
        with (
            emitter.work_items(args.rois) as roi,
            code.loop(0, args.bin_rows) as row,
            code.loop(0, args.bin_columns) as column,
        ):
            exists, image, edges = emitter.bounds(roi, row, column)
            result = code.variable(code.vector(0))
            with code.when(exists):
                result.value, _ = emitter.search(image, edges)
            emitter.store(result.value, emitter.pooled, roi, row, column)


@dataclass(frozen=True)
class RoiMaxPoolGradient(Kernel):
    dtype: str
    is_contiguous: bool

    def emit(self, code: Builder) -> None:
        emitter = _Emitter(code, self.is_contiguous)
        args, gradient = emitter.args, emitter.gradient
        with emitter.work_items(args.images) as own_image:
            with code.loop(0, args.height) as row, code.loop(0, args.width) as column:
                emitter.store(code.vector(0), gradient, own_image, row, column)
            with (
                code.loop(0, args.rois) as roi,
                code.loop(0, args.bin_rows) as row,
                code.loop(0, args.bin_columns) as column,
            ):
                exists, image, edges = emitter.bounds(roi, row, column)
                with code.when(exists & image.equals(own_image)):
                    _, where = emitter.search(image, edges)
                    offsets = where + lane_numbers(code.raw, code.lanes) * gradient.by_channel
                    corner, mask = emitter.at(gradient, image, 0, 0), emitter.mask
                    term = emitter.load(emitter.pooled, roi, row, column)
                    corner.scatter(offsets, corner.gather(offsets, code.lanes, mask) + term, mask)
