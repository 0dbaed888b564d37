"""The zoo's networks by name, each with the shapes at which it is usually trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from graphc.symbol import Symbol
from graphc.zoo._densenet import IMAGENET_BLOCKS, densenet
from graphc.zoo._fast_rcnn import fast_rcnn
from graphc.zoo._mobilenet import mobilenet
from graphc.zoo._resnet import STAGE_UNITS, resnet
from graphc.zoo._unet import unet

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)  # == between symbols builds a layer
class Model:
    """A network, and the shapes of its inputs and labels. Every other argument is a weight."""

    symbol: Symbol
    shapes: Shapes


def _labelled_images(batch: int, side: int) -> Shapes:
    return {"data": (batch, 3, side, side), "softmax_label": (batch,)}


_IMAGENET = _labelled_images(batch=16, side=224)
_DETECTION = {
    "data": (2, 3, 600, 800),
    "rois": (128, 5),
    "softmax_label": (128,),
    "box_targets": (128, 84),
    "box_mask": (128, 84),
}
_SEGMENTATION = {"data": (4, 3, 256, 256), "softmax_label": (4, 256, 256)}

_MODELS: dict[str, tuple[Callable[[], Symbol], Shapes]] = {
    "densenet-bc-40": (partial(densenet, 40), _labelled_images(batch=64, side=32)),
    "densenet-bc-100": (partial(densenet, 100), _labelled_images(batch=64, side=32)),
    "densenet-bc-1000": (partial(densenet, 1000), _labelled_images(batch=16, side=32)),
    **{f"densenet-{depth}": (partial(densenet, depth), _IMAGENET) for depth in IMAGENET_BLOCKS},
    **{f"resnet-{depth}": (partial(resnet, depth), _IMAGENET) for depth in STAGE_UNITS},
    "mobilenet": (mobilenet, _IMAGENET),
    "fast-rcnn": (fast_rcnn, _DETECTION),
    "unet": (unet, _SEGMENTATION),
    "unet-3d": (
        partial(unet, classes=4, widths=(32, 64, 128, 256, 320), spatial_dims=3, variant="nnunet"),
        {"data": (1, 3, 64, 64, 64), "softmax_label": (1, 64, 64, 64)},
    ),
    "densenet-121-3d": (
        partial(densenet, 121, spatial_dims=3),
        {"data": (2, 3, 96, 96, 96), "softmax_label": (2,)},
    ),
}


def names() -> list[str]:
    """The names that `get` takes."""
    return list(_MODELS)


def get(name: str) -> Model:
    """A new copy of the network of that name, with the shapes of a usual training batch."""
    if name not in names():
        raise ValueError(f"The zoo has no model {name!r}. It has {', '.join(names())}.")
    build, shapes = _MODELS[name]
    return Model(build(), dict(shapes))
