"""The attributes that only describe a layer, and change nothing that it computes."""

from collections.abc import Mapping
from typing import Any

# Keywords that any layer takes. MXNet stores them between double underscores.
KEYWORDS = ("lr_mult", "wd_mult", "ctx_group", "mirror_stage", "force_mirroring")


def hidden(key: str) -> str:
    return f"__{key}__"


def is_hidden(key: str) -> bool:
    return key.startswith("__") and key.endswith("__")


def as_annotations(given: Mapping[str, object]) -> dict[str, str]:
    return {hidden(key) if key in KEYWORDS else key: str(value) for key, value in given.items()}


def split_annotations(keywords: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Those that only describe a layer, `attr` included, and the rest."""
    rest = dict(keywords)
    given = rest.pop("attr", None) or {}
    if not isinstance(given, Mapping):
        raise TypeError(f"attr must be a dict, not {given!r}")
    named = {key: rest.pop(key) for key in list(rest) if key in KEYWORDS or is_hidden(key)}
    return as_annotations(given) | as_annotations(named), rest


def in_both_spellings(attributes: Mapping[str, str]) -> dict[str, str]:
    plain = {key: attributes[hidden(key)] for key in KEYWORDS if hidden(key) in attributes}
    return {**attributes, **plain}
