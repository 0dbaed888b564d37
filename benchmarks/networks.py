"""The benchmark networks, written once over a set of layers that each framework provides."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import graphc as mx
from graphc.symbol import Symbol

T = TypeVar("T")


class Layers(Protocol[T]):
    def convolve(self, x: T, filters: int, size: int, stride: int = 1, groups: int = 1) -> T: ...
    def normalize(self, x: T) -> T: ...
    def relu(self, x: T) -> T: ...
    def concat(self, parts: Sequence[T]) -> T: ...
    def add(self, x: T, y: T) -> T: ...
    def pool(self, x: T, kind: Literal["max", "avg"], size: int) -> T:
        """Halves the sides."""

    def classify(self, x: T, classes: int) -> T: ...
    def checkpoint(self, function: Callable[..., T], inputs: Sequence[T]) -> T:
        """`function(*inputs)`, at a place where PyTorch's users recompute to save memory."""


def _activate(layers: Layers[T], x: T) -> T:
    return layers.relu(layers.normalize(x))


def _imagenet_stem(layers: Layers[T], x: T) -> T:
    return layers.pool(_activate(layers, layers.convolve(x, 64, 7, 2)), "max", 3)


def _densenet(layers: Layers[T], x: T, blocks: Sequence[int], *, imagenet: bool) -> T:
    growth, classes = (32, 1000) if imagenet else (12, 10)
    channels = 2 * growth
    x = _imagenet_stem(layers, x) if imagenet else layers.convolve(x, channels, 3)

    def bottleneck(*features: T) -> T:
        return layers.convolve(_activate(layers, layers.concat(features)), 4 * growth, 1)

    for number, depth in enumerate(blocks):
        if number:
            channels //= 2
            x = layers.pool(layers.convolve(x, channels, 1), "avg", 2)
        features = [x]
        for _ in range(depth):
            narrow = layers.checkpoint(bottleneck, features)
            features.append(layers.convolve(_activate(layers, narrow), growth, 3))
        channels += depth * growth
        x = _activate(layers, layers.concat(features))
    return layers.classify(x, classes)


def _resnet_50(layers: Layers[T], x: T) -> T:
    x = _imagenet_stem(layers, x)
    for width, units in (64, 3), (128, 4), (256, 6), (512, 3):
        for unit in range(units):
            stride = 2 if unit == 0 and width > 64 else 1
            y = _activate(layers, layers.convolve(x, width, 1))
            y = _activate(layers, layers.convolve(y, width, 3, stride))
            y = layers.normalize(layers.convolve(y, 4 * width, 1))
            shortcut = x if unit else layers.normalize(layers.convolve(x, 4 * width, 1, stride))
            x = layers.relu(layers.add(y, shortcut))
    return layers.classify(x, 1000)


def _mobilenet(layers: Layers[T], x: T) -> T:
    channels = 32
    x = _activate(layers, layers.convolve(x, channels, 3, 2))
    for width in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if width > max(channels, 64) else 1
        x = _activate(layers, layers.convolve(x, channels, 3, stride, groups=channels))
        x, channels = _activate(layers, layers.convolve(x, width, 1)), width
    return layers.classify(x, 1000)


class Network(NamedTuple):
    build: Callable[[Layers[Any], Any], Any]
    side: int
    training_batch: int

    def data_shape(self, batch: int | None = None) -> tuple[int, ...]:
        return batch or self.training_batch, 3, self.side, self.side

    def symbol(self) -> Symbol:
        with mx.name.NameManager():
            symbol: Symbol = self.build(SymbolLayers(), mx.sym.Variable("data"))
        return symbol


NETWORKS = {
    "densenet-bc-40": Network(partial(_densenet, blocks=[6] * 3, imagenet=False), 32, 64),
    "densenet-bc-100": Network(partial(_densenet, blocks=[16] * 3, imagenet=False), 32, 64),
    "densenet-bc-1000": Network(partial(_densenet, blocks=[166] * 3, imagenet=False), 32, 16),
    "densenet-121": Network(partial(_densenet, blocks=[6, 12, 24, 16], imagenet=True), 224, 16),
    "densenet-264": Network(partial(_densenet, blocks=[6, 12, 64, 48], imagenet=True), 224, 16),
    "resnet-50": Network(_resnet_50, 224, 16),
    "mobilenet": Network(_mobilenet, 224, 16),
}


def weight_gradients(symbol: Symbol) -> dict[str, str]:
    """The `grad_req` of ordinary training."""
    inputs = ("data", "softmax_label")
    return {name: "write" for name in symbol.list_arguments() if name not in inputs}


class SymbolLayers:
    def __init__(self) -> None:
        self._concats: dict[int, Symbol] = {}  # by the identity of their last part

    def convolve(
        self, x: Symbol, filters: int, size: int, stride: int = 1, groups: int = 1
    ) -> Symbol:
        window = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2, size // 2)}
        return mx.sym.Convolution(x, num_filter=filters, num_group=groups, no_bias=True, **window)

    def normalize(self, x: Symbol) -> Symbol:
        return mx.sym.BatchNorm(x, fix_gamma=False, eps=1e-5)

    def relu(self, x: Symbol) -> Symbol:
        return mx.sym.Activation(x, act_type="relu")

    def concat(self, parts: Sequence[Symbol]) -> Symbol:
        """Each is the one before and one more part, as DenseNets are written for MXNet."""
        joined = parts[0]
        if len(parts) > 1:
            joined = mx.sym.Concat(self._concats[id(parts[-2])], parts[-1], dim=1)
        self._concats[id(parts[-1])] = joined
        return joined

    def add(self, x: Symbol, y: Symbol) -> Symbol:
        return x + y

    def pool(self, x: Symbol, kind: Literal["max", "avg"], size: int) -> Symbol:
        pad = (size - 1) // 2
        return mx.sym.Pooling(x, pool_type=kind, kernel=(size, size), stride=(2, 2), pad=(pad, pad))

    def classify(self, x: Symbol, classes: int) -> Symbol:
        pooled = mx.sym.Flatten(mx.sym.Pooling(x, pool_type="avg", global_pool=True))
        return mx.sym.SoftmaxOutput(
            mx.sym.FullyConnected(pooled, num_hidden=classes), name="softmax"
        )

    def checkpoint(self, function: Callable[..., Symbol], inputs: Sequence[Symbol]) -> Symbol:
        return function(*inputs)
