"""The pieces that the zoo's networks share. Every layer is named, so none uses up a number.

`rank` is the number of spatial axes.
"""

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
    rank: int = 2,
) -> Symbol:
    """Padded, so that only the stride changes the sides."""
    return sym.Convolution(
        x,
        kernel=(size,) * rank,
        stride=(stride,) * rank,
        pad=(size // 2,) * rank,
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
    x: Symbol,
    name: str,
    filters: int,
    size: int,
    stride: int = 1,
    *,
    groups: int = 1,
    rank: int = 2,
) -> Symbol:
    return activate(convolve(x, name, filters, size, stride, groups=groups, rank=rank), name)


def halve(
    x: Symbol, prefix: str, kind: Literal["max", "avg"], size: int = 2, *, rank: int = 2
) -> Symbol:
    return sym.Pooling(
        x,
        kernel=(size,) * rank,
        stride=(2,) * rank,
        pad=((size - 1) // 2,) * rank,
        pool_type=kind,
        name=f"{prefix}_pool",
    )


def imagenet_stem(x: Symbol, filters: int, *, rank: int = 2) -> Symbol:
    x = convolve_and_activate(x, "stem", filters, 7, stride=2, rank=rank)
    return halve(x, "stem", "max", size=3, rank=rank)


def classify(x: Symbol, classes: int) -> Symbol:
    pooled = sym.Pooling(x, pool_type="avg", global_pool=True, name="head_pool")
    features = sym.Flatten(pooled, name="head_flatten")
    scores = sym.FullyConnected(features, num_hidden=classes, name="scores")
    return sym.SoftmaxOutput(scores, name="softmax")
