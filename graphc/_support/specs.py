"""The forms in which users, and files, describe an initialiser or a metric."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from graphc._support.registry import Registry

T = TypeVar("T")


def build(
    registry: Registry[T], base: type[T], recipe: object, /, *ordered: Any, **keywords: Any
) -> T:
    """From an instance of `base`, a registered name with arguments, a mapping, or JSON."""
    if isinstance(recipe, str) and not recipe.startswith(("[", "{")):
        return registry.create(recipe, *ordered, **keywords)
    if not isinstance(recipe, base | str | Mapping):
        raise TypeError(f"expected an {base.__name__}, or the name or JSON of one, not {recipe!r}")
    if ordered or keywords:
        raise TypeError(f"only a name takes further arguments, and {recipe!r} is not one")
    if isinstance(recipe, base):
        return recipe
    name, settings = _name_and_settings(recipe)
    return registry.create(name, **settings)


def _name_and_settings(recipe: object) -> tuple[str, Mapping[str, Any]]:
    try:
        parsed = json.loads(recipe) if isinstance(recipe, str) else recipe
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{recipe!r} is not valid JSON: {error}") from None
    match parsed:
        case (
            [str(name), {**settings}]
            | {"metric": str(name), **settings}
            | {"initializer": str(name), **settings}
        ):
            return name, {str(key): value for key, value in settings.items()}
    raise ValueError(f"{recipe!r} does not give a name and its settings")
