"""A PyTorch twin of each benchmark network."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from benchmarks.networks import Network
from benchmarks.tracing import Layers, Traced


def _activate(layers: Layers, x: Traced) -> Traced:
    return layers.relu(layers.normalize(x))


def _imagenet_stem(layers: Layers, x: Traced) -> Traced:
    return layers.pool(_activate(layers, layers.convolve(x, 64, 7, 2)), "max", 3)


def _densenet(layers: Layers, x: Traced, blocks: Sequence[int], *, imagenet: bool) -> Traced:
    growth, classes = (32, 1000) if imagenet else (12, 10)
    channels = 2 * growth
    x = _imagenet_stem(layers, x) if imagenet else layers.convolve(x, channels, 3)

    def bottleneck(*features: Traced) -> Traced:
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


def _resnet_50(layers: Layers, x: Traced) -> Traced:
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


def _mobilenet(layers: Layers, x: Traced) -> Traced:
    channels = 32
    x = _activate(layers, layers.convolve(x, channels, 3, 2))
    for width in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if width > max(channels, 64) else 1
        x = _activate(layers, layers.convolve(x, channels, 3, stride, groups=channels))
        x, channels = _activate(layers, layers.convolve(x, width, 1)), width
    return layers.classify(x, 1000)


def _unet(layers: Layers, x: Traced) -> Traced:
    def stage(width: int, *parts: Traced) -> Traced:
        y = _activate(layers, layers.convolve(layers.concat(parts), width, 3))
        return _activate(layers, layers.convolve(y, width, 3))

    skips = []
    for width in 64, 128, 256, 512:
        skips.append(layers.checkpoint(partial(stage, width), [x]))
        x = layers.pool(skips[-1], "max", 2)
    x = layers.checkpoint(partial(stage, 1024), [x])
    for skip in reversed(skips):
        enlarged = layers.enlarge(x, skip.channels, bias=True)
        x = layers.checkpoint(partial(stage, skip.channels), [skip, enlarged])
    return layers.convolve(x, 2, 1, bias=True)


def _nnunet(layers: Layers, x: Traced) -> Traced:
    def layer(x: Traced, width: int, stride: int) -> Traced:
        return layers.leaky_relu(layers.normalize_instances(layers.convolve(x, width, 3, stride)))

    def stage(width: int, stride: int, *parts: Traced) -> Traced:
        return layer(layer(layers.concat(parts), width, stride), width, 1)

    skips = []
    for level, width in enumerate((32, 64, 128, 256, 320)):
        x = layers.checkpoint(partial(stage, width, 2 if level else 1), [x])
        skips.append(x)
    for skip in reversed(skips[:-1]):
        enlarged = layers.enlarge(x, skip.channels, bias=False)
        x = layers.checkpoint(partial(stage, skip.channels, 1), [enlarged, skip])
    return layers.convolve(x, 4, 1)


_TWINS: dict[str, Callable[[Layers, Traced], Traced]] = {
    "densenet-bc-10": partial(_densenet, blocks=[1] * 3, imagenet=False),
    "densenet-bc-40": partial(_densenet, blocks=[6] * 3, imagenet=False),
    "densenet-bc-100": partial(_densenet, blocks=[16] * 3, imagenet=False),
    "densenet-bc-1000": partial(_densenet, blocks=[166] * 3, imagenet=False),
    "densenet-121": partial(_densenet, blocks=[6, 12, 24, 16], imagenet=True),
    "densenet-264": partial(_densenet, blocks=[6, 12, 64, 48], imagenet=True),
    "resnet-50": _resnet_50,
    "mobilenet": _mobilenet,
    "unet": _unet,
    "unet-3d": _nnunet,
    "densenet-121-3d": partial(_densenet, blocks=[6, 12, 24, 16], imagenet=True),
}


def build_module(network: Network, *, checkpoints: bool) -> Any:
    """The network's twin. It exits if their parameters differ, as no figure would then be fair."""
    _, channels, *sides = network.data_shape()
    layers = Layers(checkpoints=checkpoints, spatial_dims=len(sides))
    module, _ = layers.trace(partial(_TWINS[network.name], layers), [channels])
    own = network.parameter_shapes()
    theirs = [tuple(parameter.shape) for parameter in module.parameters()]
    for name, shape in zip_longest(own, theirs):
        if own.get(name) != shape:
            raise SystemExit(
                f"{network.name} differs from its PyTorch twin, "
                f"which has {shape} in place of {name} {own.get(name)}"
            )
    return module
