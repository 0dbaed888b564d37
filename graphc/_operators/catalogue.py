"""Every operator by name. Importing a module of operators is what registers them."""

from graphc._operators import (  # noqa: F401
    arrangement,
    convolution,
    creation,
    deconvolution,
    detection,
    elementwise,
    losses,
    normalization,
    pooling,
    slicing,
    upsampling,
)
from graphc._operators.definition import OPERATORS

__all__ = ["OPERATORS"]
