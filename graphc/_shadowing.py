"""On import, checks that `planner` and `backends` are graphc's own, and not a user's files."""

from importlib.machinery import PathFinder
from importlib.util import find_spec


def _check(package: str, telltale: str) -> None:
    """Looks for a module that only graphc's package has, and runs nothing that it finds."""
    spec = find_spec(package)
    if spec is None:
        return  # importing it will say that it is missing
    folders = list(spec.submodule_search_locations or ())
    if not PathFinder.find_spec(telltale, folders):
        raise ImportError(
            f"{folders[0] if folders else spec.origin} is in the way of graphc's own package "
            f"{package!r}. Rename it, or move it into a package of your own."
        )


_check("backends", telltale="control_groups")
_check("planner", telltale="skyline")
