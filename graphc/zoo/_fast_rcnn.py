"""Fast R-CNN (Girshick, 2015)."""

from collections.abc import Sequence

from graphc import symbol as sym
from graphc.symbol import Symbol
from graphc.zoo._checks import checked_count, checked_widths
from graphc.zoo._layers import convolve, halve, relu


def fast_rcnn(
    *, classes: int = 21, widths: Sequence[int] = (64, 128, 256, 512, 512), hidden: int = 4096
) -> Symbol:
    """A detector that classifies and corrects given boxes. The defaults make its trunk VGG-16.

    `classes` counts the background. `widths` has the channels of each stage of the trunk, and
    `hidden` is the size of the two layers that each box goes through.

    Its inputs are `data` and, with a row for each box, `rois` (as ROIPooling takes them),
    `softmax_label`, `box_targets` and `box_mask`. The last two have four columns for each class,
    and the mask is 1 where a target counts. Its outputs are the probabilities of the classes, the
    predicted corrections and their losses. `symbol[:2]` predicts from `data` and `rois` alone.
    """
    classes = checked_count("fast_rcnn", "classes", classes)
    hidden = checked_count("fast_rcnn", "hidden", hidden)
    widths = checked_widths("fast_rcnn", widths, fewest=1)

    x = sym.ROIPooling(
        _trunk(sym.Variable("data"), widths),
        sym.Variable("rois"),
        pooled_size=(7, 7),
        spatial_scale=0.5 ** (len(widths) - 1),
        name="roi_pool",
    )
    for name in "hidden1", "hidden2":
        x = relu(sym.FullyConnected(x, num_hidden=hidden, name=name), name)
        x = sym.Dropout(x, p=0.5, name=f"{name}_dropout")
    scores = sym.FullyConnected(x, num_hidden=classes, name="scores")
    corrections = sym.FullyConnected(x, num_hidden=4 * classes, name="corrections")
    return sym.Group(
        [
            sym.SoftmaxOutput(scores, name="softmax"),
            sym.BlockGrad(corrections, name="boxes"),  # so that backward needs no head gradient
            _box_loss(corrections),
        ]
    )


def _trunk(x: Symbol, widths: Sequence[int]) -> Symbol:
    for stage, width in enumerate(widths, 1):
        for layer in (1, 2) if stage <= 2 else (1, 2, 3):
            name = f"stage{stage}_layer{layer}"
            x = relu(convolve(x, name, width, 3, has_bias=True), name)
        if stage < len(widths):
            x = halve(x, f"stage{stage}", "max")
    return x


def _box_loss(corrections: Symbol) -> Symbol:
    errors = sym.elemwise_sub(corrections, sym.Variable("box_targets"), name="box_errors")
    penalties = sym.smooth_l1(errors, name="box_penalties")
    counted = sym.elemwise_mul(penalties, sym.Variable("box_mask"), name="box_counted")
    return sym.MakeLoss(counted, name="box_loss")
