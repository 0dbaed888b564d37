"""Optimisers that state a rule for one element, and run it as a compiled kernel."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from graphc._frontend.array import NDArray, zeros
from graphc._ir.primitives.convert import widened_dtype
from graphc._ir.types import FLOAT_DTYPES
from graphc._runtime.updates import Update
from graphc.base import MXNetError
from graphc.optimizer._base import Index, Optimizer
from graphc.optimizer._tracing import TracedSettings, Tracer, on_master_copy, trace

Settings = dict[str, float | list[float]]  # a list has a number for each weight
Rows = Sequence[Sequence[NDArray]]  # for each weight, its gradient, itself, any master, its states


class Parameter(NamedTuple):
    """The arguments of one `Optimizer.update`, and the master copy of a weight that has one."""

    key: Index
    weight: NDArray
    gradient: NDArray
    state: Any
    master: NDArray | None = None

    @property
    def arrays(self) -> tuple[NDArray, ...]:
        return self.gradient, self.weight, *arrays_in([self.master, self.state])


def arrays_in(state: Any) -> Iterator[NDArray]:
    if isinstance(state, NDArray):
        yield state
    elif isinstance(state, tuple | list):
        for part in state:
            yield from arrays_in(part)


def zeros_like(weight: NDArray) -> NDArray:
    """A state is never float16, in which the square of a small gradient would be 0."""
    return zeros(weight.shape, weight.context, widened_dtype(weight._data.dtype.name))


def limit(value: float | None) -> float:
    """MXNet's ways of saying that there is none are None, 0 and a negative number."""
    return value if value and value > 0 else math.inf


class CompiledOptimizer(Optimizer, ABC):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._updates: dict[tuple[Index, ...], tuple[Rows, Update]] = {}  # each with its arrays

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_updates": {}}

    @abstractmethod
    def _rule(
        self, settings: TracedSettings, gradient: Tracer, weight: Tracer, *states: Tracer
    ) -> Sequence[Tracer]:
        """The new weight and states. It is traced once, so all that varies is in `settings`."""

    def _settings(self, indices: Sequence[Index]) -> Settings:
        return {
            "rate": [self._get_lr(index) for index in indices],
            "decay": [self._get_wd(index) for index in indices],
            "rescale": self.rescale_grad,
            "limit": limit(self.clip_gradient),
        }

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_together([Parameter(index, weight, grad, state)])

    def _unpaired(self, parameter: Parameter) -> Parameter:
        """With the master copy, if there is one, taken out of the state."""
        if not self._has_master(parameter.weight):
            return parameter
        master, state = self._master_and_state(parameter.state)
        return parameter._replace(state=state, master=master)

    def _update_together(self, parameters: Sequence[Parameter]) -> None:
        kinds: dict[object, list[Parameter]] = defaultdict(list)
        for parameter in parameters:
            dtypes = (x.dtype for x in parameter.arrays)
            kinds[parameter.weight.context, *dtypes].append(parameter)
        updates = [(group, self._compiled(group)) for group in kinds.values()]
        for parameter in parameters:
            self._update_count(parameter.key)
        for group, update in updates:
            update.run(list(self._settings([x.key for x in group]).values()))

    def _compiled(self, group: Sequence[Parameter]) -> Update:
        indices = tuple(parameter.key for parameter in group)
        rows = [x.arrays for x in group]
        if indices not in self._updates or _identities(self._updates[indices][0]) != _identities(
            rows
        ):
            for index, row in zip(indices, rows, strict=True):
                _check_alike(self.idx2name.get(index, index), row)
            names, weight = list(self._settings(())), group[0].weight
            buffers = [[array._buffer for array in row] for row in rows]
            own = self._rule if group[0].master is None else partial(on_master_copy, self._rule)
            rule, dtypes = partial(trace, own, names), [x._data.dtype.name for x in rows[0]]
            self._updates[indices] = rows, Update(rule, len(names), buffers, dtypes, weight.context)
        return self._updates[indices][1]


def _identities(rows: Rows) -> list[list[int]]:
    return [[*map(id, row)] for row in rows]


def _check_alike(name: Index, row: Sequence[NDArray]) -> None:
    kinds = {(x.shape, widened_dtype(x._data.dtype.name), x._device) for x in row}
    if len(kinds) > 1 or row[0]._data.dtype.name not in FLOAT_DTYPES:
        found = ", ".join(f"{x._data.dtype} {x.shape} on {x.context}" for x in row)
        raise MXNetError(
            f"The gradient, weight and state of {name!r} must have one shape, one device and "
            f"one type of float32 or float64, where float16 counts as float32. They are {found}."
        )
