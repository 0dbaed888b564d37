"""For editors: the operators of `sym` and `nd`. `pytest --update-golden` writes it."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from graphc._frontend.array import NDArray
from graphc.symbol._symbol import Symbol

_Tensor = TypeVar("_Tensor", Symbol, NDArray)

def BilinearResize2D(
    data: _Tensor | None = None, like: _Tensor | None = None, height: int = 1, width: int = 1,
    scale_height: float | None = None, scale_width: float | None = None, mode: Literal['size',
    'odd_scale', 'like', 'to_even_down', 'to_even_up', 'to_odd_down', 'to_odd_up'] = 'size',
    align_corners: bool = True, name: str | None = None, **keywords: Any
) -> _Tensor:
    """Resizes images by bilinear interpolation. `mode` says how a side of n gets its new size.

    `size` gives `height` and `width` or, if there is a `scale_height`, n times the scale, rounded
    down. `odd_scale` scales too, but makes an odd n into (n - 1) * scale + 1. `like` gives the
    sides of that input. The others add or remove one element, if that makes n even or odd."""

def MultiProposal(
    cls_prob: _Tensor | None = None, bbox_pred: _Tensor | None = None,
    im_info: _Tensor | None = None, rpn_pre_nms_top_n: int = 6000, rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7, rpn_min_size: int = 16,
    scales: Sequence[float] | float = (4.0, 8.0, 16.0, 32.0),
    ratios: Sequence[float] | float = (0.5, 1.0, 2.0), feature_stride: int = 16,
    output_score: bool = False, iou_loss: bool = False, name: str | None = None, **keywords: Any
) -> _Tensor:
    """The regions that Faster R-CNN's proposal network likes best, as (image, x1, y1, x2, y2).

    Each image has `rpn_post_nms_top_n` of them, with repeats if fewer survive. A row of `im_info`
    is an image's height, width and scale. No gradient passes."""

Proposal = MultiProposal

def ROIAlign(
    data: _Tensor | None = None, rois: _Tensor | None = None,
    pooled_size: Sequence[int] | int = ..., spatial_scale: float = ..., sample_ratio: int = -1,
    position_sensitive: bool = False, aligned: bool = False, name: str | None = None,
    **keywords: Any
) -> _Tensor:
    """Averages bilinear samples in each bin of each box of `rois`, as in Mask R-CNN.

    A box is a row of (image, x1, y1, x2, y2), whose corners are multiplied by `spatial_scale`. A
    bin has `sample_ratio` samples along each axis, or by default about one for each element. With
    `position_sensitive` each bin reads channels of its own, and `aligned` shifts boxes back by half
    an element. A box whose image is not in the batch or whose corners are not finite gives 0."""

def box_nms(
    data: _Tensor | None = None, overlap_thresh: float = 0.5, valid_thresh: float = 0.0,
    topk: int = -1, coord_start: int = 2, score_index: int = 1, id_index: int = -1,
    background_id: int = -1, force_suppress: bool = False,
    in_format: Literal['corner', 'center'] = 'corner',
    out_format: Literal['corner', 'center'] = 'corner', name: str | None = None, **keywords: Any
) -> _Tensor:
    """Sorts the boxes of each image by score, and drops those that a better one overlaps.

    The last two axes are boxes and their fields. A box takes part if its score is above
    `valid_thresh`, its class is not `background_id` and it is among the `topk`. Without
    `force_suppress`, only boxes of one class compete. Rows of -1 fill the end."""

box_non_maximum_suppression = box_nms
