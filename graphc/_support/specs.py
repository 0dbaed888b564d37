"""The forms in which users, and files, describe an initialiser or a metric."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from graphc._support.registry import Registry

T = TypeVar("T")


def build(
    registry: Registry[T], base: type[T], spec: object, /, *ordered: Any, **keywords: Any
) -> T:
    """From an instance of `base`, a registered name with arguments, a mapping, or JSON."""
    if isinstance(spec, str) and not spec.startswith(("[", "{")):
        return registry.create(spec, *ordered, **keywords)
    if not isinstance(spec, base | str | Mapping):
        raise TypeError(f"expected an {base.__name__}, or the name or JSON of one, not {spec!r}")
    if ordered or keywords:
        raise TypeError(f"only a name takes further arguments, and {spec!r} is not one")
    if isinstance(spec, base):
        return spec
    name, settings = _name_and_settings(spec)
    return registry.create(name, **settings)


def _name_and_settings(spec: object) -> tuple[str, Mapping[str, Any]]:
    try:
        parsed = json.loads(spec) if isinstance(spec, str) else spec
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{spec!r} is not valid JSON: {error}") from None
    match parsed:
        case (
            [str(name), {**settings}]
            | {"metric": str(name), **settings}
            | {"initializer": str(name), **settings}
        ):
            return name, {str(key): value for key, value in settings.items()}
    raise ValueError(f"{spec!r} does not give a name and its settings")
