"""Well-known networks, as symbols with no trained weights, and a loss for segmentation.

Their losses add up over the batch, as is usual in MXNet, and leave it to the optimiser to divide.
"""

from graphc.zoo._catalogue import Model, get, names
from graphc.zoo._densenet import densenet
from graphc.zoo._dice import dice_loss
from graphc.zoo._fast_rcnn import fast_rcnn
from graphc.zoo._mobilenet import mobilenet
from graphc.zoo._resnet import resnet
from graphc.zoo._unet import unet

__all__ = [
    "Model",
    "densenet",
    "dice_loss",
    "fast_rcnn",
    "get",
    "mobilenet",
    "names",
    "resnet",
    "unet",
]
