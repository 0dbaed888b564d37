"""ResNet (He et al., 2016)."""

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count
from graphc.zoo._layers import (
    classify,
    convolve,
    convolve_and_activate,
    imagenet_stem,
    normalize,
    relu,
)

STAGE_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_STAGE_WIDTHS = (64, 128, 256, 512)


def resnet(depth: int, *, classes: int = 1000) -> Symbol:
    """A ResNet classifier of 18, 34, 50, 101 or 152 layers, with `data` and `softmax_label`.

    A bottleneck takes its stride in the 3x3 convolution, which is the form known as v1.5.
    """
    depth = checked_count("resnet", "depth", depth)
    classes = checked_count("resnet", "classes", classes)
    if depth not in STAGE_UNITS:
        raise ValueError(f"resnet: depth must be one of {list(STAGE_UNITS)}, not {depth}")
    branch, expansion = (_plain_branch, 1) if depth < 50 else (_bottleneck_branch, 4)

    channels = _STAGE_WIDTHS[0]
    x = imagenet_stem(sym.Variable("data"), channels)
    for stage, (width, units) in enumerate(zip(_STAGE_WIDTHS, STAGE_UNITS[depth], strict=True), 1):
        for unit in range(1, units + 1):
            name = f"stage{stage}_unit{unit}"
            stride = 2 if stage > 1 and unit == 1 else 1
            residual = branch(x, name, width, stride)
            if channels != expansion * width:
                channels = expansion * width
                x = _convolve_and_normalize(x, f"{name}_shortcut", channels, 1, stride)
            x = relu(sym.elemwise_add(residual, x, name=name), name)
    return classify(x, classes)


def _plain_branch(x: Symbol, name: str, width: int, stride: int) -> Symbol:
    x = convolve_and_activate(x, f"{name}_first", width, 3, stride)
    return _convolve_and_normalize(x, f"{name}_second", width, 3)


def _bottleneck_branch(x: Symbol, name: str, width: int, stride: int) -> Symbol:
    x = convolve_and_activate(x, f"{name}_reduce", width, 1)
    x = convolve_and_activate(x, f"{name}_3x3", width, 3, stride)
    return _convolve_and_normalize(x, f"{name}_expand", 4 * width, 1)


def _convolve_and_normalize(
    x: Symbol, name: str, filters: int, size: int, stride: int = 1
) -> Symbol:
    return normalize(convolve(x, name, filters, size, stride), name)
