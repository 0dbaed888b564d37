"""Attributes for all the layers that are made in a block."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar

from graphc._frontend.network.annotations import as_annotations

__all__ = ["AttrScope"]

_scopes: ContextVar[tuple[Mapping[str, str], ...]] = ContextVar("attributes", default=({},))


class AttrScope:
    """In a `with` block, gives these attributes to each new variable and layer.

    An inner scope overrides an outer one, and a layer's own attributes override both.
    """

    def __init__(self, **attributes: str) -> None:
        for key, value in attributes.items():
            if not isinstance(value, str):
                raise ValueError(f"the attribute {key} must be a string, not {value!r}")
        self._attributes = as_annotations(attributes)

    def __enter__(self) -> AttrScope:
        _scopes.set((*_scopes.get(), _in_scope(self._attributes)))
        return self

    def __exit__(self, *_: object) -> None:
        _scopes.set(_scopes.get()[:-1])


def _in_scope(own: Mapping[str, str]) -> dict[str, str]:
    return {**_scopes.get()[-1], **own}
