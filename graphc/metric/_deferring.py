"""Puts a metric's update off until something uses the metric, so that nothing can tell."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from graphc._support.concurrency import at_fork, lock_of

_DEFERRED = "deferred update"  # no identifier, so that no subclass has an attribute of this name


def _attributes(metric: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(metric, "__dict__")
    return attributes


class Deferrable:
    """Reading or setting any attribute first runs the update that was put off, if there is one."""

    if not TYPE_CHECKING:  # to a type checker, these would make every name an attribute

        def __getattribute__(self, name):
            if update := _attributes(self).get(_DEFERRED):
                update.run()
            return super().__getattribute__(name)

        def __setattr__(self, name, value):
            if update := _attributes(self).get(_DEFERRED):
                update.run()
            super().__setattr__(name, value)


class _Update:
    def __init__(self, parts: list[Any], count: Callable[[], None]) -> None:
        self._parts = parts
        self._count: Callable[[], None] | None = count

    def run(self) -> None:
        """Another thread that looks at the metric meanwhile waits for it."""
        with lock_of(self):
            count, self._count = self._count, None
            if count:
                try:
                    count()
                finally:
                    for part in self._parts:
                        _attributes(part).pop(_DEFERRED, None)


_updates: WeakSet[_Update] = WeakSet()


def _run_all() -> None:
    for update in list(_updates):
        update.run()


at_fork(before=_run_all)  # a child cannot wait for its parent's GPU


def catch_up(metric: object) -> None:
    if isinstance(metric, Deferrable):
        vars(metric)


def defer(metric: object, count: Callable[[], None]) -> bool:
    """Leaves `count` for later, or says that it cannot."""
    if parts := built_in_parts(metric):
        update = _Update(parts, count)
        _updates.add(update)
        for part in parts:
            _attributes(part)[_DEFERRED] = update
    return bool(parts)


def _metrics_in(value: object) -> list[object]:
    items = value if isinstance(value, list | tuple) else ()
    return [x for x in items if hasattr(x, "update_dict")]


def built_in_parts(metric: object) -> list[Any]:
    """The metric and those within it, or none if any runs the user's code, which could tell."""
    if not f"{type(metric).__module__}.".startswith(f"{__package__}."):
        return []
    attributes = vars(metric)
    within = [built_in_parts(x) for y in attributes.values() for x in _metrics_in(y)]
    if not all(within) or any(map(callable, attributes.values())):
        return []
    return [metric, *(part for parts in within for part in parts)]
