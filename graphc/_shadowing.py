"""On import, checks that `planner` and `backends` are graphc's own, and not a user's files."""

from importlib.util import find_spec
from pathlib import Path


def _check(package: str) -> None:
    spec, own = find_spec(package), Path(__file__).parents[1] / package
    if spec is None:
        return  # importing it will say that it is missing
    found = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or package))
    if found.resolve() != own.resolve():
        raise ImportError(
            f"{found} is in the way of graphc's own package {package!r}, which is at {own}. "
            "Rename it, or move it into a package of your own."
        )


_check("backends")
_check("planner")
