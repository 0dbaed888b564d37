"""The operators that MXNet keeps in `symbol._internal`, which its users call all the same."""

from graphc._frontend.functions import operator_functions as _operator_functions
from graphc.symbol._symbol import Symbol as _Symbol
from graphc.symbol._symbol import apply as _apply

_functions = _operator_functions(_Symbol, _apply, __name__, prefix="_")
globals().update({f"_{name}": function for name, function in _functions.items()})
