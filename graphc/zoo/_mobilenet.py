"""MobileNet (Howard et al., 2017)."""

import math
from numbers import Real

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count
from graphc.zoo._layers import classify, convolve_and_activate

_STEM_WIDTH = 32
_STAGES = ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2))  # the width, and how many units


def mobilenet(*, classes: int = 1000, width_multiplier: float = 1.0) -> Symbol:
    """The first MobileNet classifier, with the inputs `data` and `softmax_label`.

    `width_multiplier` scales the channels of every layer, which are then rounded down.
    """
    classes = checked_count("mobilenet", "classes", classes)
    if not isinstance(width_multiplier, Real):
        raise TypeError(f"mobilenet: width_multiplier must be a number, not {width_multiplier!r}")
    if not 1 / _STEM_WIDTH <= width_multiplier < math.inf:
        raise ValueError(
            f"mobilenet: width_multiplier must be finite and at least 1/{_STEM_WIDTH}, "
            f"not {width_multiplier}"
        )

    channels = int(_STEM_WIDTH * width_multiplier)
    x = convolve_and_activate(sym.Variable("data"), "stem", channels, 3, stride=2)
    for stage, (width, units) in enumerate(_STAGES, 1):
        for unit in range(1, units + 1):
            name = f"stage{stage}_unit{unit}"
            stride = 2 if stage > 1 and unit == 1 else 1
            x = convolve_and_activate(x, f"{name}_depthwise", channels, 3, stride, groups=channels)
            channels = int(width * width_multiplier)
            x = convolve_and_activate(x, f"{name}_pointwise", channels, 1)
    return classify(x, classes)
