"""U-Net (Ronneberger, Fischer and Brox, 2015), and the plain network of nnU-Net (Isensee, 2021)."""

from collections.abc import Sequence
from typing import Literal

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count, checked_spatial_dims, checked_widths
from graphc.zoo._layers import convolve, convolve_and_activate, halve


def unet(
    *,
    classes: int = 2,
    widths: Sequence[int] = (64, 128, 256, 512, 1024),
    spatial_dims: int = 2,
    variant: Literal["classic", "nnunet"] = "classic",
) -> Symbol:
    """A U-Net that classifies each pixel or voxel of `data`. `softmax_label` is (batch, *sides).

    `widths` has the channels of each level, from the finest. Unlike the paper's, its convolutions
    are padded and normalised, so the output has the image's sides. Those must be multiples of
    2 ** (len(widths) - 1), and there are `spatial_dims` of them.

    The classic variant has BatchNorm and ReLU, and goes down by max pooling. That of nnU-Net has
    instance norm and leaky ReLU, and goes down by a stride.
    """
    classes = checked_count("unet", "classes", classes)
    widths = checked_widths("unet", widths, fewest=2)
    rank = checked_spatial_dims("unet", spatial_dims)
    if variant not in ("classic", "nnunet"):
        raise ValueError(f"unet: variant must be 'classic' or 'nnunet', not {variant!r}")
    build = _classic if variant == "classic" else _nnunet
    scores = build(sym.Variable("data"), widths, classes, rank)
    return sym.SoftmaxOutput(scores, multi_output=True, name="softmax")


def _classic(x: Symbol, widths: Sequence[int], classes: int, rank: int) -> Symbol:
    def stage(x: Symbol, name: str, width: int) -> Symbol:
        x = convolve_and_activate(x, f"{name}_first", width, 3, rank=rank)
        return convolve_and_activate(x, f"{name}_second", width, 3, rank=rank)

    levels = []
    for level, width in enumerate(widths[:-1], 1):
        skipped = stage(x, f"down{level}", width)
        levels.append((f"up{level}", width, skipped))
        x = halve(skipped, f"down{level}", "max", rank=rank)
    x = stage(x, "bottom", widths[-1])
    for name, width, skipped in reversed(levels):
        x = _enlarge(x, name, width, rank, has_bias=True)
        x = stage(sym.Concat(skipped, x, name=f"{name}_join"), name, width)
    return convolve(x, "scores", classes, 1, has_bias=True, rank=rank)


def _nnunet(x: Symbol, widths: Sequence[int], classes: int, rank: int) -> Symbol:
    def layer(x: Symbol, name: str, width: int, stride: int) -> Symbol:
        x = convolve(x, name, width, 3, stride, rank=rank)
        x = sym.InstanceNorm(x, eps=1e-5, name=f"{name}_norm")
        return sym.LeakyReLU(x, slope=0.01, name=f"{name}_relu")

    def stage(x: Symbol, name: str, width: int, stride: int = 1) -> Symbol:
        return layer(layer(x, f"{name}_first", width, stride), f"{name}_second", width, 1)

    levels = []
    for level, width in enumerate(widths[:-1], 1):
        x = stage(x, f"down{level}", width, stride=1 if level == 1 else 2)
        levels.append((f"up{level}", width, x))
    x = stage(x, "bottom", widths[-1], stride=2)
    for name, width, skipped in reversed(levels):
        x = _enlarge(x, name, width, rank, has_bias=False)
        x = stage(sym.Concat(x, skipped, name=f"{name}_join"), name, width)
    return convolve(x, "scores", classes, 1, rank=rank)


def _enlarge(x: Symbol, prefix: str, width: int, rank: int, *, has_bias: bool) -> Symbol:
    twos = (2,) * rank
    return sym.Deconvolution(
        x,
        kernel=twos,
        stride=twos,
        num_filter=width,
        no_bias=not has_bias,
        name=f"{prefix}_enlarge",
    )
