"""Every operator by name. Importing a module of operators is what registers them."""

from graphc._operators import arrangement, convolution, elementwise, losses, normalization, pooling
from graphc._operators.definition import OPERATORS

__all__ = [
    "OPERATORS",
    "arrangement",
    "convolution",
    "elementwise",
    "losses",
    "normalization",
    "pooling",
]
