"""The pieces that the zoo's networks share. Every layer is named, so none uses up a number."""

from typing import Literal

from graphc import symbol as sym
from graphc.symbol import Symbol


def convolve(
    x: Symbol,
    name: str,
    filters: int,
    size: int,
    stride: int = 1,
    *,
    groups: int = 1,
    has_bias: bool = False,
) -> Symbol:
    """Padded, so that only the stride changes the sides."""
    return sym.Convolution(
        x,
        kernel=(size, size),
        stride=(stride, stride),
        pad=(size // 2, size // 2),
        num_filter=filters,
        num_group=groups,
        no_bias=not has_bias,
        name=name,
    )


def normalize(x: Symbol, prefix: str) -> Symbol:
    return sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=f"{prefix}_norm")


def relu(x: Symbol, prefix: str) -> Symbol:
    return sym.Activation(x, act_type="relu", name=f"{prefix}_relu")


def activate(x: Symbol, prefix: str) -> Symbol:
    return relu(normalize(x, prefix), prefix)


def convolve_and_activate(
    x: Symbol, name: str, filters: int, size: int, stride: int = 1, *, groups: int = 1
) -> Symbol:
    return activate(convolve(x, name, filters, size, stride, groups=groups), name)


def halve(x: Symbol, prefix: str, kind: Literal["max", "avg"], size: int = 2) -> Symbol:
    pad = (size - 1) // 2
    return sym.Pooling(
        x, kernel=(size, size), stride=(2, 2), pad=(pad, pad), pool_type=kind, name=f"{prefix}_pool"
    )


def imagenet_stem(x: Symbol, filters: int) -> Symbol:
    return halve(convolve_and_activate(x, "stem", filters, 7, stride=2), "stem", "max", size=3)


def classify(x: Symbol, classes: int) -> Symbol:
    pooled = sym.Pooling(x, pool_type="avg", global_pool=True, name="head_pool")
    features = sym.Flatten(pooled, name="head_flatten")
    scores = sym.FullyConnected(features, num_hidden=classes, name="scores")
    return sym.SoftmaxOutput(scores, name="softmax")
