"""The operators that MXNet keeps in `ndarray._internal`, which its users call all the same."""

from graphc._frontend.array import NDArray as _NDArray
from graphc._frontend.functions import operator_functions as _operator_functions
from graphc.ndarray._eager import apply as _apply

_functions = _operator_functions(_NDArray, _apply, __name__, prefix="_")
globals().update({f"_{name}": function for name, function in _functions.items()})
