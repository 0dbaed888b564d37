"""Every operator by name. Importing a module of operators is what registers them."""

from graphc._frontend.operators import (  # noqa: F401
    activations,
    alignment,
    arrangement,
    axes,
    borders,
    broadcasting,
    casting,
    classes,
    convolution,
    creation,
    custom,
    deconvolution,
    detection,
    elementwise,
    gathering,
    losses,
    matrices,
    normalization,
    pooling,
    reductions,
    resizing,
    slicing,
    suppression,
    upsampling,
)
from graphc._frontend.operators.definition import OPERATORS

CONTRIB_PREFIX = "_contrib_"

__all__ = ["CONTRIB_PREFIX", "OPERATORS"]
