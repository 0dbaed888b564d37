"""Every instruction in plain NumPy: slow, short, and the meaning that other back ends must match.

It uses the planned arena for tensors, but NumPy allocates its temporaries.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends import noise
from backends.backend import Routine, Task
from backends.devices import Device, Memory
from backends.formula import Formula, Function
from backends.instructions import (
    Convolve,
    Correlate,
    Instruction,
    Map,
    Noise,
    Operand,
    Pool,
    PoolBoxes,
    Pooling,
    Position,
    Scalar,
    Sink,
    Source,
    Statistic,
    Unpool,
    Window,
)
from backends.sizes import Shape, Sizes, Varying, evaluate
from backends.views import View

Array = NDArray[Any]

_FUNCTIONS: dict[Function, Callable[..., Array]] = {
    Function.COPY: np.positive,
    Function.ADD: np.add,
    Function.SUBTRACT: np.subtract,
    Function.MULTIPLY: np.multiply,
    Function.DIVIDE: np.divide,
    Function.POWER: np.power,
    Function.MAXIMUM: np.maximum,
    Function.MINIMUM: np.minimum,
    Function.NEGATE: np.negative,
    Function.ABSOLUTE: np.abs,
    Function.FLOOR: np.floor,
    Function.SQRT: np.sqrt,
    Function.EXP: np.exp,
    Function.LOG: np.log,
    Function.TANH: np.tanh,
    Function.SIN: np.sin,
    Function.COS: np.cos,
    Function.ARCTAN: np.arctan,
    Function.ERF: np.vectorize(math.erf, [float]),
    Function.GREATER: np.greater,
    Function.GREATER_EQUAL: np.greater_equal,
    Function.EQUAL: np.equal,
    Function.SELECT: np.where,
}

_STATISTICS: dict[Statistic, Callable[..., Array]] = {
    Statistic.SUM: np.sum,
    Statistic.MAXIMUM: np.max,
    Statistic.MEAN: np.mean,
    Statistic.VARIANCE: np.var,
}


_POOLINGS: dict[Pooling, Callable[..., Array]] = {
    Pooling.SUM: np.sum,
    Pooling.MAXIMUM: np.max,
    Pooling.CHOICE: np.argmax,
}


class ReferenceBackend:
    def scratch_bytes(self, instruction: Instruction) -> int:
        return 0

    def load(self, tasks: Sequence[Task], buffers: Mapping[str, Memory], device: Device) -> Routine:
        return _Routine([task.instruction for task in tasks], dict(buffers))

    def listing(self, tasks: Sequence[Task]) -> str:
        return "The reference back end interprets instructions and generates no kernels."


@dataclass(frozen=True)
class _Routine:
    instructions: Sequence[Instruction]
    buffers: Mapping[str, Memory]

    def run(self, sizes: Sizes, seed: int) -> None:
        with np.errstate(all="ignore"):
            for instruction in self.instructions:
                _Interpreter(self.buffers, sizes, seed, instruction.dtype).execute(instruction)


@dataclass(frozen=True)
class _Interpreter:
    buffers: Mapping[str, Memory]
    sizes: Sizes
    seed: int
    dtype: str

    def execute(self, instruction: Instruction) -> None:
        match instruction:
            case Map(sink=sink):
                self.store(sink)
            case Convolve(source=source, weight=weight, window=window, groups=groups, sink=sink):
                convolve = _convolve_transposed if instruction.transposed else _convolve
                shape = self.shape(sink.shape)
                result = convolve(self.load(source), self.array(weight), window, groups, shape)
                self.store(sink, result)
            case Correlate(data=data, gradient=gradient, window=window, groups=groups, sink=sink):
                images = self.load(data), self.load(gradient)
                self.store(sink, _correlate(*images, window, groups, self.shape(sink.shape)))
            case Pool(source=source, window=window, pooling=pooling, sink=sink):
                self.store(sink, _pool(self.load(source), window, pooling, self.shape(sink.shape)))
            case Unpool(source=source, choice=choice, window=window, sink=sink):
                chosen = None if choice is None else self.load(choice)
                self.store(sink, _unpool(self.load(source), chosen, window, self.shape(sink.shape)))
            case PoolBoxes(images=images, bounds=bounds, pooled=pooled, gradient=gradient):
                bins = _bins(self.array(images).shape, [self.array(view) for view in bounds])
                if gradient is None:
                    _pool_boxes(self.array(images), bins, self.array(pooled))
                else:
                    _unpool_boxes(
                        self.array(images), bins, self.array(pooled), self.array(gradient)
                    )

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(evaluate(size, self.sizes) for size in shape)

    def array(self, view: View) -> Array:
        item_bytes = np.dtype(self.dtype).itemsize
        return np.ndarray(
            self.shape(view.shape),
            self.dtype,
            self.buffers[view.buffer],
            evaluate(view.offset, self.sizes) * item_bytes,
            [stride * item_bytes for stride in view.strides],
        )

    def operand(self, operand: Operand, shape: Shape) -> Array:
        match operand:
            case View():
                return self.array(operand)
            case Scalar(value):
                number = evaluate(value, self.sizes) if isinstance(value, Varying) else value
                return np.array(number, self.dtype)
            case Position():
                return self.positions(operand, shape).astype(self.dtype)
            case Noise(stream):
                index: Any = self.positions(operand, shape).astype(np.uint32)
                keys = np.array([[stream], [self.seed % 2**32], [self.seed >> 32]], np.uint32)
                bits = noise.random_bits(index, *keys)
                return np.asarray(bits / 2**noise.BITS, self.dtype)

    def positions(self, operand: Position | Noise, shape: Shape) -> Array:
        pairs = zip(np.indices(self.shape(shape), sparse=True), operand.strides, strict=True)
        return np.asarray(sum((axis * step for axis, step in pairs), operand.offset))

    def compute(self, formula: Formula, inputs: Sequence[Array], shape: Shape) -> list[Array]:
        results = formula.evaluate(
            inputs, lambda function, operands: _FUNCTIONS[function](*operands).astype(self.dtype)
        )
        # A result may be an operand itself, which an earlier store would overwrite.
        return [np.broadcast_to(result, self.shape(shape)).copy() for result in results]

    def load(self, source: Source) -> Array:
        inputs = [self.operand(operand, source.shape) for operand in source.operands]
        return self.compute(source.formula, inputs, source.shape)[0]

    def store(self, sink: Sink, *own_result: Array) -> None:
        inputs = [*own_result, *(self.operand(operand, sink.shape) for operand in sink.operands)]
        results = self.compute(sink.formula, inputs, sink.shape)
        for output, result in zip(sink.outputs, results, strict=True):
            if output.statistic is None:
                self.array(output.view)[...] = result
            else:
                self.array(output.view)[...] = _STATISTICS[output.statistic](
                    result.astype(np.float64), axis=sink.reduced_axes, keepdims=True
                )


class _Padded:
    """An image with room for every tap of `positions` windows."""

    def __init__(self, image: Array, window: Window, positions: Sequence[int], fill: float = 0):
        self.window, self.positions = window, positions
        top, left = window.padding
        height, width = image.shape[2:]
        last_rows, last_columns = self._cells([size - 1 for size in window.kernel])
        extent = max(top + height, last_rows.stop), max(left + width, last_columns.stop)
        self.cells = np.full((*image.shape[:2], *extent), fill, image.dtype)
        self.image = self.cells[:, :, top : top + height, left : left + width]
        self.image[...] = image

    def _cells(self, tap: Sequence[int]) -> list[slice]:
        axes = zip(tap, self.window.dilation, self.window.stride, self.positions, strict=True)
        return [
            slice(index * dilation, index * dilation + (count - 1) * stride + 1, stride)
            for index, dilation, stride, count in axes
        ]

    def taps(self) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each tap in row-major order, with a writable view of the cells that it touches."""
        for tap in np.ndindex(*self.window.kernel):
            yield tap, self.cells[:, :, *self._cells(tap)]


def _by_group(image: Array, groups: int) -> Array:
    """An image as (batch, group, channel, pixel)."""
    return image.reshape(len(image), groups, image.shape[1] // groups, -1)


def _tap_matrices(weight: Array, tap: Sequence[int], groups: int) -> Array:
    """One tap of a weight as (group, filter, channel)."""
    return np.ascontiguousarray(weight[:, :, tap[0], tap[1]]).reshape(groups, -1, weight.shape[1])


def _convolve(
    image: Array, weight: Array, window: Window, groups: int, shape: Sequence[int]
) -> Array:
    result = np.zeros(shape, image.dtype)
    for tap, cells in _Padded(image, window, shape[2:]).taps():
        result += (_tap_matrices(weight, tap, groups) @ _by_group(cells, groups)).reshape(shape)
    return result


def _convolve_transposed(
    image: Array, weight: Array, window: Window, groups: int, shape: Sequence[int]
) -> Array:
    result = _Padded(np.zeros(shape, image.dtype), window, image.shape[2:])
    for tap, cells in result.taps():
        spread = _tap_matrices(weight, tap, groups).mT @ _by_group(image, groups)
        cells[...] += spread.reshape(cells.shape)
    return result.image


def _correlate(
    data: Array, gradient: Array, window: Window, groups: int, shape: Sequence[int]
) -> Array:
    result = np.empty(shape, data.dtype)
    for tap, cells in _Padded(data, window, gradient.shape[2:]).taps():
        per_image = _by_group(gradient, groups) @ _by_group(cells, groups).mT
        result[:, :, tap[0], tap[1]] = per_image.sum(axis=0).reshape(shape[:2])
    return result


def _pool(image: Array, window: Window, pooling: Pooling, shape: Sequence[int]) -> Array:
    fill = 0 if pooling is Pooling.SUM else -np.inf
    taps = np.stack([cells for _, cells in _Padded(image, window, shape[2:], fill).taps()])
    return np.asarray(_POOLINGS[pooling](taps, axis=0), image.dtype)


def _unpool(image: Array, choice: Array | None, window: Window, shape: Sequence[int]) -> Array:
    result = _Padded(np.zeros(shape, image.dtype), window, image.shape[2:])
    for number, (_, cells) in enumerate(result.taps()):
        cells[...] += image if choice is None else np.where(choice == number, image, 0)
    return result.image


_Bins = Iterator[tuple[Any, Any]]


def _bins(shape: Sequence[int], bounds: Sequence[Array]) -> _Bins:
    """For each bin that has cells, its index in the pooled tensor and theirs in the images."""
    count, _, height, width = shape
    for box, row, column in np.ndindex(bounds[0][:, 0].shape):
        image, *edges = (bound[box, 0, row, column] for bound in bounds)
        if 0 <= image < count and not np.isnan(edges).any():
            top, bottom, left, right = np.clip(edges, 0, [height, height, width, width]).astype(int)
            if top < bottom and left < right:
                yield np.s_[box, :, row, column], np.s_[int(image), :, top:bottom, left:right]


def _pool_boxes(images: Array, bins: _Bins, pooled: Array) -> None:
    pooled[...] = 0
    for place, cells in bins:
        pooled[place] = images[cells].max(axis=(1, 2))


def _unpool_boxes(images: Array, bins: _Bins, pooled: Array, gradient: Array) -> None:
    gradient[...] = 0
    for place, cells in bins:
        channels, *sides = images[cells].shape
        rows, columns = np.unravel_index(images[cells].reshape(channels, -1).argmax(axis=1), sides)
        gradient[cells][np.arange(channels), rows, columns] += pooled[place]
