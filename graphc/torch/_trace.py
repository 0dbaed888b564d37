"""A trace: PyTorch's operators at one set of shapes, in SSA form, with no writes in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch


class UnsupportedError(Exception):
    """PyTorch has to run this operator. The message says why."""


class Metadata(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Metadata:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * int(self.dtype.itemsize)

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last, gaps included."""
        reaches = ((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else 1 + sum(reaches)

    @property
    def span_bytes(self) -> int:
        return self.span * int(self.dtype.itemsize)

    @property
    def order(self) -> list[int]:
        """Its axes, from outermost to innermost in memory."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        return _is_dense(self)

    def dense(self) -> Metadata:
        """Itself, or with row-major strides if it has gaps or repeats elements."""
        if self.is_dense:
            return self
        return self._replace(strides=self.dense_strides(range(len(self.shape))))

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Those along axes of size 1 do not matter."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return self.strides == strides or all(size <= 1 or a == b for size, a, b in axes)

    def dense_strides(self, order: Sequence[int]) -> tuple[int, ...]:
        inner = {axis: order[n + 1 :] for n, axis in enumerate(order)}
        return tuple(prod(self.shape[x] for x in inner[axis]) for axis in range(len(order)))

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def conformed(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor if it is laid out like this, and else a copy that is."""
        is_alike = tensor.dtype is self.dtype and tensor.shape == self.shape
        is_lazy = tensor.is_neg() or tensor._is_zerotensor()  # so memory lacks its elements
        if is_alike and not is_lazy and self.has_strides(tensor.stride()):
            return tensor
        if self.is_dense:
            return self.empty().copy_(tensor)
        # An element that repeats may be written only once.
        once = tensor[tuple(slice(None if step else 1) for step in self.strides)]
        return self._replace(shape=tuple(once.shape)).empty().copy_(once).expand(self.shape)


@lru_cache(maxsize=4096)  # every call asks it of each gradient
def _is_dense(metadata: Metadata) -> bool:
    return metadata.has_strides(metadata.dense_strides(metadata.order))


@dataclass(eq=False, repr=False)
class Value:
    metadata: Metadata  # as it would be in eager PyTorch
    requires_grad: bool
    name: str
    producer: Operation | None = None  # an input has none
    is_parameter: bool = False


@dataclass(eq=False, repr=False)
class Operation:
    """A call whose tensors, alone or in lists, are Values."""

    serial: int
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    layer: str
    checkpoint: object  # the region of `torch.utils.checkpoint` that it lies in, or None
    results: list[Value] = field(default_factory=list)
    operands: list[Value] = field(init=False)

    def __post_init__(self) -> None:
        self.operands = leaves((*self.arguments, *self.keywords.values()), Value)

    @property
    def name(self) -> str:
        """As in "add.Tensor"."""
        return self.function.__name__

    @property
    def is_view(self) -> bool:
        return bool(getattr(self.function, "is_view", False)) or self.name == "reshape.default"

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in getattr(self.function, "tags", ())

    def run(self, tensors: dict[Value, torch.Tensor]) -> None:
        """Has PyTorch run it, and adds the results to `tensors`."""
        arguments = replaced(self.arguments, Value, tensors.__getitem__)
        keywords = replaced(self.keywords, Value, tensors.__getitem__)
        results = leaves([self.function(*arguments, **keywords)], torch.Tensor)
        tensors.update(zip(self.results, results, strict=True))


class Output(NamedTuple):
    """Views are taken after the run, so that outputs alias each other as in eager PyTorch."""

    base: Value
    metadata: Metadata  # of the base's tensor, which a value that was written to it may lack
    views: Sequence[Callable[[torch.Tensor], torch.Tensor]]


class Write(NamedTuple):
    """What an input holds afterwards."""

    destination: Value
    value: Value
    is_recorded: bool  # by autograd


class Trace(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Output]
    writes: Sequence[Write]


def producers(values: Iterable[Value], enter: Callable[[Operation], bool]) -> list[Operation]:
    """What the values come from, through operations that pass `enter`, in the trace's order."""
    found: set[Operation] = set()
    pending = list(values)
    while pending:
        producer = pending.pop().producer
        if producer and producer not in found and enter(producer):
            found.add(producer)
            pending += producer.operands
    return sorted(found, key=lambda operation: operation.serial)


def leaves(tree: Iterable[Any], kind: type) -> list[Any]:
    found = []
    for item in tree:
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += leaves(item, kind)
    return found


def replaced(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Unlike PyTorch's `tree_map`, it leaves a tuple with no such leaf, as a size, alone."""
    if isinstance(tree, kind):
        return replace(tree)
    if isinstance(tree, dict):
        return {key: replaced(item, kind, replace) for key, item in tree.items()}
    if isinstance(tree, list | tuple) and leaves(tree, kind):
        items = [replaced(item, kind, replace) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return tree
