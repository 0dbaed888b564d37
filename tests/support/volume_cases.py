"""The rows of the table of operator cases that take volumes. No two of their sides are equal."""

import numpy as np

import graphc as mx
from tests.support import oracle
from tests.support.case import Case
from tests.support.harness import variables

S = mx.sym
x, y, w, b, g = variables("x y w b g")
SIDES = (2, 3, 4)


def by_channel(vector):
    return vector[:, None, None, None]


def instance_norm(x, gamma, beta, eps=1e-3):
    standard = (x - x.mean(SIDES, keepdims=True)) / np.sqrt(x.var(SIDES, keepdims=True) + eps)
    return standard * by_channel(gamma) + by_channel(beta)


def skip(x, w, y, g, b):
    active = instance_norm(x, g, b)
    active = np.where(active > 0, active, 0.1 * active)
    enlarged = oracle.deconvolve(oracle.convolve(active, w, (1, 2, 2)), w, (1, 2, 2))
    return oracle.convolve(oracle.join(enlarged, active), y, pad=(1, 0, 0))


def skip_symbol():
    active = S.LeakyReLU(S.InstanceNorm(x, g, b), slope=0.1)
    window = {"kernel": (1, 2, 2), "stride": (1, 2, 2), "num_filter": 2, "no_bias": True}
    enlarged = S.Deconvolution(S.Convolution(active, w, **window), w, **window)
    return S.Convolution(
        S.Concat(enlarged, active), y, kernel=(3, 1, 1), pad=(1, 0, 0), num_filter=1, no_bias=True
    )


VOLUME_CASES = {}

for shape, filters, kernel, geometry in [
    ((2, 2, 3, 4, 5), 3, (3, 3, 3), {"pad": (1, 1, 1)}),
    ((2, 1, 1, 4, 5), 2, (3, 3, 3), {"pad": (1, 1, 1)}),  # thinner than its kernel
    ((2, 2, 2, 5, 4), 2, (1, 3, 3), {"stride": (1, 2, 2), "pad": (0, 1, 1)}),
    ((2, 2, 6, 2, 1), 17, (3, 1, 1), {"stride": (2, 1, 1), "pad": (2, 0, 0)}),
    ((1, 2, 5, 3, 4), 2, (2, 3, 2), {"dilate": (3, 1, 2), "stride": (1, 2, 3), "pad": (1, 2, 0)}),
    ((1, 4, 3, 2, 4), 6, (2, 1, 3), {"num_group": 2, "pad": (1, 0, 0)}),
    ((1, 3, 4, 3, 2), 6, (3, 2, 2), {"num_group": 3, "stride": (2, 1, 1), "pad": (1, 0, 1)}),
]:
    VOLUME_CASES[f"Convolution of {shape} to {filters} {kernel} {geometry}"] = Case(
        S.Convolution(x, w, b, kernel=kernel, num_filter=filters, **geometry),
        lambda x, w, b, geometry=geometry: oracle.convolve(x, w, **geometry) + by_channel(b),
        {
            "x": shape,
            "w": (filters, shape[1] // geometry.get("num_group", 1), *kernel),
            "b": (filters,),
        },
    )

for channels, filters, kernel, geometry in [
    (2, 3, (2, 2, 2), {"stride": (2, 2, 2)}),
    (2, 1, (3, 1, 3), {"stride": (3, 2, 2), "pad": (1, 0, 1), "adj": (2, 0, 1)}),
    (2, 4, (2, 2, 1), {"num_group": 2, "dilate": (2, 1, 1), "stride": (1, 2, 1)}),
]:
    VOLUME_CASES[f"Deconvolution of a volume to {filters} {kernel} {geometry}"] = Case(
        S.Deconvolution(x, w, b, kernel=kernel, num_filter=filters, no_bias=False, **geometry),
        lambda x, w, b, geometry=geometry: oracle.deconvolve(x, w, **geometry) + by_channel(b),
        {
            "x": (2, channels, 3, 1, 2),
            "w": (channels, filters // geometry.get("num_group", 1), *kernel),
            "b": (filters,),
        },
    )

FULL, UNCOUNTED = {"pooling_convention": "full"}, {"count_include_pad": False}
for kind, geometry in [
    ("max", {"kernel": (3, 2, 3), "stride": (2, 1, 2), "pad": (1, 0, 1), **FULL}),
    ("max", {"kernel": (1, 1, 2), "stride": (1, 2, 2), "pad": (1, 0, 0)}),  # with empty windows
    ("avg", {"kernel": (3, 2, 2), "stride": (2, 2, 3), "pad": (1, 0, 1), **FULL}),
    ("avg", {"kernel": (3, 1, 3), "stride": (1, 2, 2), "pad": (1, 0, 1), **UNCOUNTED}),
    ("sum", {"kernel": (2, 3, 1), "stride": (2, 1, 2)}),
]:  # fmt: skip
    # Shifted below zero, so that padding would win a maximum if it counted.
    VOLUME_CASES[f"Pooling {kind} {geometry}"] = Case(
        S.Pooling(x - 2, pool_type=kind, **geometry),
        lambda x, kind=kind, geometry=geometry: oracle.pool(x - 2, kind, **geometry),
        {"x": (1, 2, 4, 3, 5)},
    )

VOLUME, BORDER = {"x": (2, 2, 3, 2, 4)}, [(0, 0), (0, 0), (2, 1), (0, 1), (3, 0)]
MODES = ("constant", "edge", "reflect")
VOLUME_CASES |= {
    # It covers 7x3x5 elements.
    "Deconvolution of a volume to a target": Case(
        S.Deconvolution(x, w, None, (3, 3, 3), (2, 2, 2), target_shape=(4, 3, 3), num_filter=1),
        lambda x, w: oracle.deconvolve(x, w, 2)[:, :, 2:6, :, 1:4],
        {"x": (2, 1, 3, 1, 2), "w": (1, 1, 3, 3, 3)},
    ),
    "SeparableConvolution of a volume": Case(
        S.SeparableConvolution(
            x, 3, (2, 1, 3), (1, 1, 2), (1, 0, 1), (2, 1, 1), 2,
            depthwise_weight=w, pointwise_weight=y,
        ),
        lambda x, w, y: oracle.convolve(
            oracle.convolve(x, w, (1, 1, 2), (1, 0, 1), (2, 1, 1), 2), y
        ),
        VOLUME | {"w": (4, 1, 2, 1, 3), "y": (3, 4, 1, 1, 1)},
    ),
    "global pooling of a volume": Case(
        S.Group([S.Pooling(x, pool_type=kind, global_pool=True) for kind in ("max", "avg", "sum")]),
        lambda x: [reduce(x, SIDES, keepdims=True) for reduce in (np.max, np.mean, np.sum)],
        VOLUME,
    ),
    "Pad of a volume": Case(
        S.Group([S.Pad(x, mode=mode, pad_width=sum(BORDER, ())) for mode in MODES]),
        lambda x: [np.pad(x, BORDER, mode) for mode in MODES],
        VOLUME,
    ),
    "softmax, PReLU and BatchNorm of a volume": Case(
        S.softmax(S.BatchNorm(S.LeakyReLU(x, w, act_type="prelu"), g, b, fix_gamma=False), axis=1),
        lambda x, w, g, b: oracle.softmax(
            oracle.normalize(np.where(x > 0, x, x * by_channel(w)), g, b)
        ),
        VOLUME | {"w": (2,), "g": (2,), "b": (2,)},
    ),
    "a skip around a level of a U-Net": Case(
        skip_symbol(),
        skip,
        VOLUME | {"w": (2, 2, 1, 2, 2), "y": (1, 4, 3, 1, 1), "g": (2,), "b": (2,)},
    ),
}  # fmt: skip
