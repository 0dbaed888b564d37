"""The soft Dice loss (Milletari, Navab and Ahmadi, 2016)."""

import math
from numbers import Real

from graphc import symbol as sym
from graphc._frontend.operators.losses import SoftmaxOutput
from graphc.name import Prefix
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count


def dice_loss(
    scores: Symbol,
    label: Symbol,
    *,
    classes: int,
    include_background: bool = True,
    smooth: float = 1e-5,
    grad_scale: float = 1.0,
    name: str = "dice",
) -> Symbol:
    """A loss for each sample: one less the mean, over the classes, of their soft Dice scores.

    `scores` is (batch, classes, *sides), before any softmax, and `label` has a class number for
    each pixel or voxel. With a class's probabilities p and its mask t, its Dice score is
    (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth). The background is class 0.
    """
    classes = checked_count("dice_loss", "classes", classes, least=2)
    _check_symbols(scores, label)
    if not isinstance(smooth, Real):
        raise TypeError(f"dice_loss: smooth must be a number, not {smooth!r}")
    if not 0 <= smooth < math.inf:
        raise ValueError(f"dice_loss: smooth must be finite and at least 0, not {smooth}")

    # With the sides as one axis, the same layers serve images and volumes.
    probabilities = sym.softmax(scores, axis=1, name=f"{name}_softmax")
    predicted = sym.Reshape(probabilities, shape=(0, 0, -1), name=f"{name}_predicted")
    numbers = sym.Flatten(label, name=f"{name}_numbers")
    one_hot = sym.one_hot(numbers, depth=classes, name=f"{name}_one_hot")
    masks = sym.SwapAxis(one_hot, dim1=1, dim2=2, name=f"{name}_masks")

    common = sym.elemwise_mul(predicted, masks, name=f"{name}_common")
    both = sym.elemwise_add(predicted, masks, name=f"{name}_both")
    overlaps = sym.sum(common, axis=2, name=f"{name}_overlaps")
    sizes = sym.sum(both, axis=2, name=f"{name}_sizes")
    with Prefix(f"{name}_"):
        losses = 1 - (2 * overlaps + smooth) / (sizes + smooth)
    if not include_background:
        losses = sym.slice_axis(losses, axis=1, begin=1, end=None, name=f"{name}_foreground")
    mean = sym.mean(losses, axis=1, name=f"{name}_mean")
    return sym.MakeLoss(mean, grad_scale=grad_scale, name=name)


def _check_symbols(scores: object, label: object) -> None:
    for name, value in ("scores", scores), ("label", label):
        if not isinstance(value, Symbol):
            raise TypeError(f"dice_loss: {name} must be a Symbol, not {type(value).__name__}")
    if isinstance(scores, Symbol) and any(
        isinstance(entry.layer.operator, SoftmaxOutput) for entry in scores._outputs
    ):
        raise ValueError(
            "dice_loss: scores is a SoftmaxOutput, which passes no other loss's gradient. "
            "Give its input, which is scores.get_children()[0]"
        )
