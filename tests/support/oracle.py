"""Layers written straight from their definitions, sharing no code with graphc."""

import math

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def join(*parts):
    return np.concatenate(parts, axis=1)


def softmax(x, axis=1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def per_axis(x, *settings):
    """Each setting with a value for each spatial axis of `x`."""
    return (np.broadcast_to(setting, x.ndim - 2) for setting in settings)


def convolve(x, weight, stride=1, pad=0, dilate=1, num_group=1):
    stride, pad, dilate = per_axis(x, stride, pad, dilate)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    reach = (np.array(weight.shape[2:]) - 1) * dilate + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=range(2, x.ndim))
    windows = windows[:, :, *(np.s_[::step] for step in (*stride, *dilate))]
    groups = zip(np.split(windows, num_group, 1), np.split(weight, num_group), strict=True)
    taps = "ijk"[: x.ndim - 2]
    formula = f"nc...{taps},fc{taps}->nf..."
    return join(*(np.einsum(formula, elements, filters) for elements, filters in groups))


def deconvolve(x, weight, stride=1, pad=0, dilate=1, adj=0, num_group=1):
    """Each element stamps its filters on a canvas, from which the padding is then cut."""
    stride, pad, dilate, adj = per_axis(x, stride, pad, dilate, adj)
    reach = (np.array(weight.shape[2:]) - 1) * dilate + 1
    sides = (np.array(x.shape[2:]) - 1) * stride + reach + adj
    canvas = np.zeros((len(x), num_group, weight.shape[1], *sides))
    filters = weight.reshape(num_group, -1, *weight.shape[1:])
    for place in np.ndindex(x.shape[2:]):
        corner, grouped = place * stride, x[:, :, *place].reshape(len(x), num_group, -1)
        stamp = np.einsum("ngc,gcf...->ngf...", grouped, filters)
        canvas[..., *map(slice, corner, corner + reach, dilate)] += stamp
    return canvas.reshape(len(x), -1, *sides)[:, :, *map(slice, pad, sides - pad)]


def enlarge(x, factor):
    return np.kron(x, np.ones([factor] * (x.ndim - 2)))


def stamp_doubled(x, weight):
    """A depthwise deconvolution of volumes, at a stride of 2 and with a padding of 1."""
    canvas = np.zeros((*x.shape[:2], *(2 * side + 2 for side in x.shape[2:])))
    for tap in np.ndindex(weight.shape[2:]):
        places = (slice(t, t + 2 * side, 2) for t, side in zip(tap, x.shape[2:], strict=True))
        canvas[:, :, *places] += x * weight[:, 0, *tap].reshape(-1, 1, 1, 1)
    return canvas[:, :, 1:-1, 1:-1, 1:-1]


def _linear_weights(old, new, align_corners):
    """Of each old element, in each new one."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    positions = np.linspace(0, old - 1, new) if align_corners else centres
    return np.maximum(1 - abs(positions.clip(0, old - 1) - np.arange(old)[:, None]), 0)


def interpolate(x, sides, align_corners=False):
    for side in sides:
        x = np.tensordot(x, _linear_weights(x.shape[2], side, align_corners), (2, 0))
    return x


def interpolation_gradient(head, sides):
    for side in sides:
        head = np.tensordot(head, _linear_weights(side, head.shape[2], False), (2, 1))
    return head


def normalize(x, gamma, beta, mean=None, variance=None, eps=1e-3, axis=1):
    last = np.moveaxis(x, axis, -1)
    if mean is None:
        rows = last.reshape(-1, last.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
    return np.moveaxis((last - mean) / np.sqrt(variance + eps) * gamma + beta, -1, axis)


def pool(
    x,
    pool_type,
    kernel,
    stride=1,
    pad=0,
    pooling_convention="valid",
    count_include_pad=True,
):
    rounding = math.ceil if pooling_convention == "full" else math.floor
    axes = list(zip(x.shape[2:], kernel, *per_axis(x, stride, pad), strict=True))
    counts = [rounding((size + 2 * p - k) / s) + 1 for size, k, s, p in axes]
    result = np.zeros((*x.shape[:2], *counts))
    for position in np.ndindex(*counts):
        spans, area = [], 1
        for index, (size, k, s, p) in zip(position, axes, strict=True):
            start = index * s - p
            spans.append(slice(max(start, 0), max(start + k, 0)))
            area *= min(start + k, size + p) - start
        elements = x[:, :, *spans].reshape(*x.shape[:2], -1)
        if elements.size:
            divisor = {"avg": area if count_include_pad else elements.shape[2], "sum": 1}
            pooled = elements.max(2) if pool_type == "max" else elements.sum(2) / divisor[pool_type]
            result[:, :, *position] = pooled
    return result


def pool_rois(x, rois, pooled_size, scale):
    result = np.zeros((len(rois), x.shape[1], *pooled_size))
    for box, (image, *corners) in enumerate(rois):
        left, top, right, bottom = (int(math.copysign(abs(c) * scale + 0.5, c)) for c in corners)
        for place in np.ndindex(*pooled_size):
            spans = []
            for index, count, first, last in zip(
                place, pooled_size, (top, left), (bottom, right), strict=True
            ):
                extent = max(last - first + 1, 1)
                start, stop = index * extent // count, math.ceil((index + 1) * extent / count)
                spans.append(slice(max(first + start, 0), max(first + stop, 0)))
            elements = x[int(image), :, *spans]
            if image >= 0 and elements.size:
                result[box, :, *place] = elements.max((1, 2))
    return result
