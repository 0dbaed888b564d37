"""The types of tensors. Sizes are those of the instruction set, so lowering converts none."""

from math import prod
from typing import NamedTuple

import numpy as np

from backends.dtypes import COMPUTE_DTYPES, STORAGE_DTYPES
from backends.sizes import (
    Shape,
    Size,
    Sizes,
    SizeVariable,
    SymbolicSize,
    capacities,
    capacity,
    ceiling_division,
    evaluate,
    linear,
    product,
    quotient,
)

__all__ = [
    "COMPUTE_DTYPES",
    "STORAGE_DTYPES",
    "Shape",
    "Size",
    "SizeVariable",
    "Sizes",
    "SymbolicSize",
    "TensorType",
    "capacities",
    "capacity",
    "ceiling_division",
    "evaluate",
    "linear",
    "product",
    "quotient",
]


class TensorType(NamedTuple):
    shape: Shape
    dtype: str

    @property
    def size_bytes(self) -> int:
        """With every symbolic size at its capacity."""
        return prod(capacities(self.shape)) * np.dtype(self.dtype).itemsize
