"""`graphc run` puts this first on the path. It answers for `mxnet` and its submodules."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import graphc

# MXNet's packages have their main classes in these files, and scripts and pickles name them.
_INNER_FILES = {
    "io.io",
    "kvstore.kvstore",
    "module.base_module",
    "module.module",
    "ndarray.ndarray",
    "optimizer.optimizer",
    "symbol.symbol",
}


def _counterpart(name: str) -> str:
    path = name.removeprefix("mxnet.")
    return f"graphc.{path.partition('.')[0] if path in _INNER_FILES else path}"


class _Redirection(MetaPathFinder, Loader):
    """Gives graphc's own modules, since copies would have classes and registries of their own."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        is_offered = fullname.startswith("mxnet.") and find_spec(_counterpart(fullname))
        return ModuleSpec(fullname, self) if is_offered else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_counterpart(module.__name__))


sys.meta_path.insert(0, _Redirection())
sys.modules[__name__] = graphc
