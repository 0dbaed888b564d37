"""Batch, instance, group and layer norm, and PyTorch's running statistics."""

from collections.abc import Sequence
from math import prod

import numpy as np

from graphc._composites import normalization
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Reshape, reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import add, multiply
from graphc.torch._converters.table import Site, converts, require, sizes


def _affine(
    site: Site, weight: Node | None, bias: Node | None, shape: Sequence[int]
) -> tuple[Node, Node]:
    gamma = convert(weight, site.dtype) if weight else site.filled(1, shape)
    return gamma, convert(bias, site.dtype) if bias else site.filled(0, shape)


def _unstacked(x: Node) -> Node | None:
    """The images whose samples `x` stacks as channels, which is how instance norm arrives."""
    if not isinstance(x.primitive, Reshape) or x.shape[0] != 1 or len(x.shape) < 3:
        return None
    (images,) = x.inputs
    return images if len(images.shape) == len(x.shape) and images.shape[2:] == x.shape[2:] else None


@converts("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
def _batch_norm(
    site: Site,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Node:
    gamma, beta = _affine(site, weight, bias, sizes(x)[1:2])
    if is_training and (images := _unstacked(x)):
        moments = normalization.moments(images, range(2, len(images.shape)))
        return normalization.normalize(images, moments, gamma, beta, [0, 1], eps).output
    if is_training:
        statistics = normalization.batch_moments(x, 1)
    else:
        assert mean
        assert variance
        statistics = convert(mean, x.dtype), convert(variance, x.dtype)
    return normalization.batch_norm(x, statistics, gamma, beta, 1, eps).output


@converts("running_mean")
def _running_mean(site: Site, state: Node, x: Node, momentum: float) -> Node:
    mean, _ = normalization.batch_moments(x, 1)
    return normalization.moving_average(state, convert(mean, state.dtype), 1 - momentum)


@converts("running_variance")
def _running_variance(site: Site, state: Node, x: Node, momentum: float) -> Node:
    """It moves towards the unbiased variance."""
    _, variance = normalization.batch_moments(x, 1)
    count = prod(sizes(x)) // sizes(x)[1]
    require(count > 1, "it has one value for each channel")
    unbiased = multiply(convert(variance, state.dtype), count / (count - 1))
    return normalization.moving_average(state, unbiased, 1 - momentum)


@converts("native_group_norm")
def _group_norm(
    site: Site,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Node:
    result = normalization.group_norm(x, groups, *_affine(site, None, None, [groups]), eps).output
    per_channel = (1, channels, *(1 for _ in x.shape[2:]))
    for parameter, apply in (weight, multiply), (bias, add):
        if parameter:
            result = apply(result, reshape(convert(parameter, x.dtype), per_channel))
    return result


@converts("native_layer_norm")
def _layer_norm(
    site: Site, x: Node, shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float
) -> Node:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    return normalization.layer_norm(x, *_affine(site, weight, bias, shape), axes, eps).output


@converts("_fused_rms_norm")
def _rms_norm(
    site: Site, x: Node, shape: Sequence[int], weight: Node | None, eps: float | None
) -> Node:
    eps = float(np.finfo(site.dtype).eps) if eps is None else eps
    count, axes = prod(shape), range(len(x.shape) - len(shape), len(x.shape))
    result = multiply(normalization.l2_normalize(x, axes, eps * count), count**0.5)
    return multiply(result, *site.terms(weight)) if weight else result
