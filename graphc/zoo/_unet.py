"""U-Net (Ronneberger, Fischer and Brox, 2015)."""

from collections.abc import Sequence

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count, checked_widths
from graphc.zoo._layers import convolve, convolve_and_activate, halve


def unet(*, classes: int = 2, widths: Sequence[int] = (64, 128, 256, 512, 1024)) -> Symbol:
    """A U-Net that classifies each pixel of `data`. `softmax_label` is (batch, height, width).

    `widths` has the channels of each level, from the finest. Unlike the paper's, its convolutions
    are padded and normalised, so the output has the image's sides. Those must be multiples of
    2 ** (len(widths) - 1).
    """
    classes = checked_count("unet", "classes", classes)
    *upper_widths, bottom_width = checked_widths("unet", widths, fewest=2)

    x = sym.Variable("data")
    levels = []
    for level, width in enumerate(upper_widths, 1):
        skipped = _convolve_twice(x, f"down{level}", width)
        levels.append((f"up{level}", width, skipped))
        x = halve(skipped, f"down{level}", "max")
    x = _convolve_twice(x, "bottom", bottom_width)
    for name, width, skipped in reversed(levels):
        x = sym.Deconvolution(
            x, kernel=(2, 2), stride=(2, 2), num_filter=width, no_bias=False, name=f"{name}_enlarge"
        )
        x = _convolve_twice(sym.Concat(skipped, x, name=f"{name}_join"), name, width)
    scores = convolve(x, "scores", classes, 1, has_bias=True)
    return sym.SoftmaxOutput(scores, multi_output=True, name="softmax")


def _convolve_twice(x: Symbol, name: str, width: int) -> Symbol:
    x = convolve_and_activate(x, f"{name}_first", width, 3)
    return convolve_and_activate(x, f"{name}_second", width, 3)
