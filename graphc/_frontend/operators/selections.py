"""NumPy's basic indexing, on shapes whose sizes may be unknown or may vary."""

from numbers import Integral
from types import EllipsisType
from typing import NamedTuple

from graphc._frontend.operators.rules import UNKNOWN, RuleError, require
from graphc._ir.primitives.arrangement import Bounds, Range
from graphc._ir.types import Shape, Size, capacity

Key = tuple[int | slice | EllipsisType | None, ...]


def checked_key(key: object) -> Key:
    parts = key if isinstance(key, tuple) else (key,)
    require(sum(part is Ellipsis for part in parts) < 2, "an index may have only one ...")
    return tuple(map(_checked_part, parts))


def _checked_part(part: object) -> int | slice | EllipsisType | None:
    if part is None or part is Ellipsis:
        return part
    if not isinstance(part, slice):
        return _integer(part)
    start, stop, step = (
        None if x is None else _integer(x) for x in (part.start, part.stop, part.step)
    )
    require(step != 0, "the step of a slice cannot be 0")
    return slice(start, stop, step)


def _integer(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise RuleError(f"an index is made of integers, slices, None and ..., not {value!r}")
    return int(value)


_WORDS = {"...": Ellipsis, "None": None}


def key_text(key: Key) -> str:
    """As it would stand between brackets."""

    def text(part: object) -> str:
        if isinstance(part, slice):
            return ":".join("" if x is None else str(x) for x in (part.start, part.stop, part.step))
        return "..." if part is Ellipsis else str(part)

    return ", ".join(map(text, key))


def parse_key(text: str) -> Key:
    def part(word: str) -> int | slice | EllipsisType | None:
        if ":" in word:
            return slice(*(int(bound) if bound else None for bound in word.split(":", 2)))
        return _WORDS[word] if word in _WORDS else int(word)

    try:
        return tuple(part(word.strip()) for word in text.split(",") if text)
    except ValueError:
        raise RuleError(f"{text!r} is not an index") from None


class Selection(NamedTuple):
    bounds: Bounds
    axes: tuple[int | None, ...]  # for each axis of the result, its axis in the bounds or None
    partial: frozenset[int]  # the axes that the key does not take whole at every size

    @property
    def shape(self) -> Shape:
        """There are no tensors of rank 0, so one element has the shape (1,)."""
        return tuple(1 if axis is None else self.bounds[axis].length for axis in self.axes) or (1,)


def select(key: Key, shape: Shape) -> Selection:
    named = sum(isinstance(part, int | slice) for part in key)
    require(named <= len(shape), f"the index names {named} axes, and there are {len(shape)}")
    split = key.index(Ellipsis) if Ellipsis in key else len(key)
    bounds: list[Range] = []
    axes: list[int | None] = []
    partial = set()
    for part in (*key[:split], *[slice(None)] * (len(shape) - named), *key[split + 1 :]):
        if not isinstance(part, int | slice):
            axes.append(None)
            continue
        axis = len(bounds)
        if isinstance(part, slice):
            axes.append(axis)
        if (
            isinstance(part, slice)
            and not part.start
            and part.stop is None
            and part.step in (None, 1)
        ):
            bounds.append(Range(0, shape[axis]))
        else:
            bounds.append(_range(part, axis, shape[axis]))
            partial.add(axis)
    return Selection(tuple(bounds), tuple(axes), frozenset(partial))


def _range(part: int | slice, axis: int, extent: Size) -> Range:
    size = capacity(extent)
    if size == UNKNOWN:
        return Range(0, UNKNOWN if isinstance(part, slice) else 1)
    if isinstance(part, int):
        require(
            -size <= part < size,
            f"the index {part} is out of range for axis {axis}, of size {size}",
        )
        return Range(part % size, 1)
    indices = range(size)[part]
    bounds = key_text((part,)).removesuffix(":")
    require(indices, f"the slice {bounds} takes nothing from axis {axis}, of size {size}")
    return Range(indices.start, len(indices), indices.step if len(indices) > 1 else 1)
