"""Keeps an optimiser's state for each weight."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from graphc._files.access import error_context, expect
from graphc._files.states import SavedState, scan_states, write_states
from graphc._frontend.array import NDArray
from graphc.ndarray._files import copy_into
from graphc.optimizer._base import Index, Optimizer
from graphc.optimizer._compiled import CompiledOptimizer, Parameter, arrays_in


class Updater:
    """Call it with an index, a gradient and a weight, or with a list of each, to update those."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._saved: dict[str, SavedState] = {}  # for weights that it has yet to see

    def __call__(
        self,
        index: Index | Sequence[Index],
        grad: NDArray | Sequence[NDArray],
        weight: NDArray | Sequence[NDArray],
    ) -> None:
        given: Any = index, weight, grad
        rows = list(zip(*given, strict=True)) if isinstance(index, list | tuple) else [given]
        with error_context("restore the optimiser's state"):
            self._add({key: array for key, array, _ in rows if key not in self.states}, self._saved)
        parameters = [Parameter(key, x, gradient, self.states[key]) for key, x, gradient in rows]
        optimizer = self.optimizer
        if isinstance(optimizer, CompiledOptimizer) and all(
            getattr(type(optimizer), name) is getattr(CompiledOptimizer, name)
            for name in ("update", "update_multi_precision")
        ):
            optimizer._update_together([*map(optimizer._unpaired, parameters)])
        else:
            for parameter in parameters:
                optimizer.update_multi_precision(*parameter[:4])

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """Each weight's state and count of updates."""
        if dump_optimizer:
            raise ValueError("a state holds no code, so pickle the optimiser itself if you need it")
        file = io.BytesIO()
        self._write(file)
        return file.getvalue()

    def set_states(self, states: bytes) -> None:
        """Takes what `get_states` gave, in graphc or in MXNet."""
        with error_context("restore the optimiser's state"):
            self._saved, self.states = scan_states(io.BytesIO(states)), {}
        if isinstance(self.optimizer, CompiledOptimizer):
            self.optimizer._updates.clear()  # since they would keep the old arrays alive

    def _write(self, file: BinaryIO) -> None:
        counts = self.optimizer._index_update_count
        held = {
            self._name(index): SavedState(_arrays_to_save(state), counts.get(index))
            for index, state in self.states.items()
        }
        write_states(file, self._saved | held)

    def _name(self, index: Index) -> str:
        return self.optimizer.idx2name.get(index, str(index))

    def _add(self, weights: Mapping[Index, NDArray], saved: dict[str, SavedState]) -> None:
        """Makes the state of each weight, from `saved` if that has any. A fault changes nothing."""
        create = self.optimizer.create_state_multi_precision
        states = {index: create(index, x) for index, x in weights.items()}
        self._restore(states, saved)
        self.states |= states

    def _restore(self, states: Mapping[Index, Any], saved: dict[str, SavedState]) -> None:
        """Moves what `saved` has for these states into their arrays, once all of it fits."""
        optimizer = self.optimizer
        keys = {x: self._name(x) if self._name(x) in saved else str(x) for x in states}
        found = {index: saved[key] for index, key in keys.items() if key in saved}
        for index, old in found.items():
            needed, held = (
                [x.shape for x in arrays_in(states[index])],
                [x.shape for x in old.arrays],
            )
            expect(
                needed == held,
                f"{type(optimizer).__name__} needs arrays of the shapes {needed} for "
                f"{self._name(index)!r}, but those that were saved have {held}",
            )
        for index, old in found.items():
            for array, source in zip(arrays_in(states[index]), old.arrays, strict=True):
                copy_into(array, source)
        for index in found:
            if count := saved.pop(keys[index]).count:
                optimizer._index_update_count[index] = count
        if found:
            counts = optimizer._index_update_count.values()
            optimizer.num_update = max(counts, default=optimizer.num_update)


def _arrays_to_save(state: Any) -> list[Any]:
    if isinstance(state, tuple | list):
        return [data for part in state for data in _arrays_to_save(part)]
    if not isinstance(state, NDArray | None):
        raise TypeError(f"only a state of NDArrays can be saved, not one with {state!r}")
    return [] if state is None else [state._data]
