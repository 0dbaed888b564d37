"""The arrays that an executor shows its user: the bound ones, cut to the present size."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from graphc._frontend.array import NDArray, zeros
from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._ir.types import Sizes, SymbolicSize, capacities, evaluate
from graphc._runtime.devices import copy_of, overlaps
from graphc.executor._bound import BoundNetwork, front


class VisibleArrays:
    """A label that the plan leaves out is held apart, until training needs it."""

    def __init__(self, bound: BoundNetwork) -> None:
        self.bound, network = bound, bound.specialization.network
        self.arrays: dict[ArrayKey, NDArray] = {
            key: front(bound.arrays[key], capacities(kind.shape))
            for key, kind in bound.specialization.arrays().items()
        }
        for name in network.argument_names:
            if name not in network.arguments:
                self.arrays[ArrayKey(Role.ARGUMENT, name)] = zeros(1, bound.specialization.context)
        self.changeable = self._find_changeable()

    def _find_changeable(self) -> list[str]:
        """The arguments whose shape may differ from what was planned."""
        network = self.bound.specialization.network
        return [
            name
            for name in network.argument_names
            if name not in network.predictor_names
            or isinstance(network.shapes[network.arguments[name]][0], SymbolicSize)
        ]

    def argument(self, name: str) -> NDArray:
        return self.arrays[ArrayKey(Role.ARGUMENT, name)]

    def shapes(self, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        return {name: self.argument(name).shape for name in names}

    def show(
        self, bound: BoundNetwork, values: Mapping[str, Any], sizes: Sizes, *, afresh: bool = False
    ) -> bool:
        """Takes in new inputs, perhaps for another bound network. Says if any array may be new.

        With `afresh` it visits every array, which mends what an interrupted call left half done.
        """
        network, renewed = bound.specialization.network, False
        values = self._safe(values)
        moved = afresh or bound is not self.bound
        self.bound = bound
        if moved:
            self.changeable = self._find_changeable()
        for name in network.argument_names if moved else values:
            shape = values[name].shape if name in values else self.argument(name).shape
            renewed |= self._move(ArrayKey(Role.ARGUMENT, name), shape, keep=name not in values)
            if request := bound.specialization.requests.get(name):
                gradient = ArrayKey(Role.GRADIENT, name)
                is_resized = gradient in self.arrays and self.arrays[gradient].shape != shape
                renewed |= self._move(gradient, shape, keep=True)
                if request.accumulates and is_resized:  # the sums were for other rows
                    self.arrays[gradient][:] = 0
        for name in network.auxiliaries if moved else ():
            state = ArrayKey(Role.AUXILIARY, name)
            self.arrays.setdefault(state, bound.arrays[state])
        for number, entry in enumerate(network.outputs):
            shape = tuple(evaluate(size, sizes) for size in network.shapes[entry])
            renewed |= self._move(ArrayKey(Role.OUTPUT, str(number)), shape, keep=False)
        self.write(values)
        return moved or renewed

    def write(self, values: Mapping[str, Any]) -> None:
        """Takes in inputs of the present shapes."""
        for name, value in self._safe(values).items():
            self.argument(name)[:] = value

    def _safe(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """One input may lie in another's bound array, which could be written first."""

        def is_at_risk(name: str) -> bool:
            keys = (ArrayKey(Role.ARGUMENT, other) for other in values if other != name)
            others = [x._data for x in map(self.bound.arrays.get, keys) if x is not None]
            return bool(others) and overlaps(values[name], others)

        return {name: copy_of(x) if is_at_risk(name) else x for name, x in values.items()}

    def _move(self, key: ArrayKey, shape: tuple[int, ...], *, keep: bool) -> bool:
        """Says if the array is new. `keep` carries the elements over if only the memory changes."""
        old, held = self.arrays.get(key), self.bound.arrays.get(key)
        if held is not None and held.size >= math.prod(shape):
            if old is not None and old.shape == shape and old._version is held._version:
                return False
            new = front(held, shape)
        elif old is None or old.shape != shape:
            dtype = None if old is None else old.dtype
            new = zeros(shape, self.bound.specialization.context, dtype)
        else:
            return False
        if keep and old is not None and old.shape == shape:
            new[:] = old
        self.arrays[key] = new  # last, so that an interrupt loses no elements
        return True
