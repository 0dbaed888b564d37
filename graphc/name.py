"""Automatic names for layers."""

from __future__ import annotations

from collections import Counter
from contextvars import ContextVar

__all__ = ["NameManager", "Prefix"]


class NameManager:
    """Names unnamed layers `convolution0`, `convolution1` and so on, afresh in a `with` block."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def get(self, name: str | None, hint: str) -> str:
        """The name for a layer of the kind `hint`, which its user may have called `name`."""
        if name:
            return name
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def __enter__(self) -> NameManager:
        _managers.set((*_managers.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _managers.set(_managers.get()[:-1])


class Prefix(NameManager):
    """Puts a prefix before the name of every layer, but not of explicit variables."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_managers: ContextVar[tuple[NameManager, ...]] = ContextVar("names", default=(NameManager(),))


def _choose(name: str | None, hint: str) -> str:
    return _managers.get()[-1].get(name, hint)
