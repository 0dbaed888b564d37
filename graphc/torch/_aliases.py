"""Functionalisation: turns writes to tensors and their views into new values.

A tensor is a base or a view of another tensor. A write to a view is scattered up to its base, and
other views are taken again when they are next read. PyTorch's own functionalisation does the same,
but it drops `detach` and `no_grad`, which here decide where gradients go.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from graphc.torch._operators import with_data
from graphc.torch._trace import Metadata, Output, UnsupportedError, Value

aten = torch.ops.aten

RESHAPES = (aten.view, aten.alias, aten.squeeze, aten.unsqueeze)
_SCATTERS = {
    aten.slice: aten.slice_scatter.default,
    aten.select: aten.select_scatter.default,
    aten.diagonal: aten.diagonal_scatter.default,
}


class Emit(Protocol):
    def __call__(
        self, function: Callable[..., Any], metadata: Metadata, *arguments: Any, **keywords: Any
    ) -> Value: ...


@dataclass(frozen=True)
class ViewCall:
    function: Any
    arguments: Sequence[Any] = ()  # after the tensor
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.function(tensor, *self.arguments, **self.keywords)


DETACH = ViewCall(aten.detach.default)


@dataclass(eq=False)
class Storage:
    version: int = 0


@dataclass(eq=False)
class Alias:
    """One tensor, and its value as of a `version` of its storage."""

    value: Value
    metadata: Metadata
    parent: Alias | None = None
    view: ViewCall = DETACH
    storage: Storage = field(default_factory=Storage)
    version: int = 0
    has_recorded_write: bool = False


class Functionalizer:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def view(self, parent: Alias, view: ViewCall, metadata: Metadata) -> Alias:
        value = self._viewed(self.read(parent), view, metadata)
        return Alias(value, metadata, parent, view, parent.storage, parent.storage.version)

    def read(self, alias: Alias) -> Value:
        if alias.parent and alias.version != alias.storage.version:
            value = self._viewed(self.read(alias.parent), alias.view, alias.metadata)
            alias.value = self._unrecorded(alias.value, value) if alias.view is DETACH else value
            alias.version = alias.storage.version
        return alias.value

    def write(self, alias: Alias, value: Value, *, is_recorded: bool) -> None:
        """`is_recorded` is whether autograd sees the write. It never sees one through `detach`."""
        if not is_recorded:
            value = self._unrecorded(self.read(alias), value)
        written = [(alias, value, is_recorded)]
        while alias.parent:
            old = self.read(alias.parent)
            if alias.view is DETACH:
                value, is_recorded = self._unrecorded(old, value), False
            else:
                value = self._scattered(old, alias, value)
            alias = alias.parent
            written.append((alias, value, is_recorded))
        alias.storage.version += 1
        for each, new, is_seen in written:
            each.has_recorded_write |= is_seen and (new.requires_grad or each.value.requires_grad)
            each.value, each.version = new, alias.storage.version

    def output(self, alias: Alias) -> tuple[Alias, Output]:
        """The base of a tensor, and how to take the tensor from that."""
        views = []
        while alias.parent:
            if alias.view is DETACH and self.read(alias).requires_grad:
                break  # it has a history of its own, which no view of the base would have
            views.append(alias.view)
            alias = alias.parent
        return alias, Output(self.read(alias), alias.metadata, views[::-1])

    def detached(self, value: Value) -> Value:
        return self._viewed(value, DETACH, value.metadata)

    def _viewed(self, value: Value, view: ViewCall, metadata: Metadata) -> Value:
        if view is DETACH and not value.requires_grad:
            return value
        if view.function.overloadpacket in RESHAPES:
            # A value need not have the strides of its tensor, which `view` would rely on.
            return self._emit(aten.reshape.default, metadata, value, metadata.shape)
        return self._emit(view.function, metadata, value, *view.arguments, **view.keywords)

    def _unrecorded(self, old: Value, new: Value) -> Value:
        new = self.detached(new)
        return self._emit(with_data, old.metadata.dense(), old, new) if old.requires_grad else new

    def _scattered(self, old: Value, alias: Alias, new: Value) -> Value:
        """The value of the alias's parent, once the alias holds `new`."""
        assert alias.parent
        view, metadata = alias.view, alias.parent.metadata
        function, arguments, keywords = view.function, view.arguments, view.keywords
        packet = function.overloadpacket
        if packet in RESHAPES or (packet is aten.expand and new.metadata.shape == metadata.shape):
            return self._emit(aten.reshape.default, metadata, new, metadata.shape)
        if packet in (aten.t, aten.transpose):
            return self._emit(function, metadata, new, *arguments)
        if packet is aten.permute:
            axes = [axis % len(metadata.shape) for axis in arguments[0]]
            return self._emit(function, metadata, new, [*map(axes.index, range(len(axes)))])
        if packet in _SCATTERS:
            return self._emit(_SCATTERS[packet], metadata.dense(), old, new, *arguments, **keywords)
        raise UnsupportedError(f"it writes to a view from {packet.__name__}")
