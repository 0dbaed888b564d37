"""On import, checks that `planner` and `backends` are graphc's own, and not a user's files."""

import pkgutil
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path


def _check(package: str, telltale: str) -> None:
    """Looks for a module that only graphc's package has, and runs nothing that it finds."""
    spec = find_spec(package)
    if spec is None:
        return  # importing it will say that it is missing
    folders = list(spec.submodule_search_locations or ())
    if PathFinder.find_spec(telltale, folders):
        return
    # An editable install also finds its modules behind a folder that has no __init__.py.
    own = find_spec(f"{package}.{telltale}") if spec.origin is None else None
    if own and own.origin:
        modules = pkgutil.iter_modules([str(Path(own.origin).parent)])
        if not any(PathFinder.find_spec(module.name, folders) for module in modules):
            return
    raise ImportError(
        f"{folders[0] if folders else spec.origin} is in the way of graphc's own package "
        f"{package!r}. Rename it, or move it into a package of your own."
    )


_check("backends", telltale="control_groups")
_check("planner", telltale="skyline")
