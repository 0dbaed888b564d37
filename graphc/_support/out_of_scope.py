"""Says so when a user asks for a part of MXNet that graphc leaves out on purpose."""

from collections.abc import Callable
from typing import NoReturn

_LEFT_OUT = {"gluon": "Gluon is", "autograd": "autograd is", "sparse": "sparse arrays are"}


def explanation(name: str) -> str:
    return f"{_LEFT_OUT[name]} out of scope: graphc runs MXNet's Symbol API, on dense arrays"


def refuse_out_of_scope(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(
            explanation(name)
            if name in _LEFT_OUT
            else f"module {module!r} has no attribute {name!r}; docs/mxnet.md lists what it offers"
        )

    return missing
