"""The module that released pickles of an NDArray name."""

from graphc._frontend.array import NDArray, array, zeros

__all__ = ["NDArray", "array", "zeros"]
