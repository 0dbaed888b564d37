"""What shape and type rules work on: partly known facts about a tensor, which rules narrow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc._ir.types import Shape, Size, capacity

UNKNOWN = 0


class RuleError(Exception):
    """States the rule that was broken. Whoever catches it adds the layer and its inputs."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise RuleError(rule)


@dataclass
class ShapeSlot:
    value: Shape | None
    # Told of sizes that must be equal, where one of them varies.
    equate: Callable[[Size, Size], None] = lambda first, second: None

    @property
    def complete(self) -> Shape | None:
        return self.value if self.value and UNKNOWN not in self.value else None

    def agree(self, first: Size, second: Size, rule: str) -> None:
        require(capacity(first) == capacity(second), rule)
        if first != second:
            self.equate(first, second)

    def fix(self, axis: int) -> None:
        """Keeps a size from varying."""
        assert self.value
        self.equate(self.value[axis], capacity(self.value[axis]))

    def unify(self, shape: Sequence[Size] | None, what: str) -> Shape | None:
        """Takes on what `shape` knows, and returns the result. `what` names the tensor."""
        if shape is None or self.value == shape:
            return self.value
        if self.value is None:
            self.value = tuple(shape)
            return self.value
        wanted = ", ".join("any" if size == UNKNOWN else str(size) for size in shape)
        rule = f"{what} must have the shape ({wanted}), not {self.value}"
        require(len(shape) == len(self.value), rule)
        for own, other in zip(self.value, shape, strict=True):
            if UNKNOWN not in (own, other):
                self.agree(own, other, rule)
        self.value = tuple(own or other for own, other in zip(self.value, shape, strict=True))
        return self.value


@dataclass
class TypeSlot:
    value: str | None


def same_shape(slots: Sequence[ShapeSlot], what: str) -> None:
    shape = None
    for slot in (*slots, *slots):  # twice, so that the first learns from the last
        shape = slot.unify(shape, what)


def same_type(slots: Sequence[TypeSlot]) -> None:
    dtypes = sorted({slot.value for slot in slots if slot.value})
    require(len(dtypes) < 2, f"its tensors must have one type, not {' and '.join(dtypes)}")
    for slot in slots:
        slot.value = dtypes[0] if dtypes else None


def axis_of(axis: int, shape: Shape, attribute: str) -> int:
    """An axis counted from the front."""
    rank = len(shape)
    require(-rank <= axis < rank, f"{attribute}={axis} is out of range for {rank} axes")
    return axis % rank


def axes_of(axes: Sequence[int], shape: Shape, attribute: str) -> list[int]:
    counted = [axis_of(axis, shape, attribute) for axis in axes]
    require(len(set(counted)) == len(counted), f"{attribute}={tuple(axes)} names an axis twice")
    return counted
