"""A bound network."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from backends.sizes import Sizes, Varying, evaluate
from graphc._compiler.primitives.boundary import Array, Role
from graphc._reports.plan import MemoryPlan
from graphc._runtime.batches import check_shape, solve_sizes
from graphc._runtime.blueprint import Blueprint, Mode
from graphc._runtime.machine import ForwardPass, Machine
from graphc.base import MXNetError
from graphc.ndarray import NDArray, _host
from graphc.random import _next_seed

__all__ = ["Executor"]


class Executor:
    """Runs a symbol on arrays that it holds. `Symbol.simple_bind` and `Symbol.bind` make one.

    Attributes:
        arg_dict: The arguments by name. Write into these arrays, as in `arg_dict["w"][:] = value`.
        grad_dict: Their gradients, with None where `grad_req` is "null".
        aux_dict: The auxiliary states, such as BatchNorm's running statistics.
        outputs: The results. Each forward pass writes into the same memory.
    """

    def __init__(self, blueprint: Blueprint, given: Mapping[Array, NDArray]) -> None:
        self._blueprint, self._network = blueprint, blueprint.network
        self._machine = Machine(blueprint, given)
        self._lock = threading.Lock()
        self._last_forward: ForwardPass | None = None
        # The present first size of each argument for which that can vary.
        self._rows = {
            name: first.capacity
            for name, entry in self._network.arguments.items()
            if isinstance(first := self._network.shapes[entry][0], Varying)
        }
        arrays, names = self._machine.arrays, self._network.arguments
        self.arg_dict = {name: arrays[Array(Role.ARGUMENT, name)] for name in names}
        self.grad_dict = {name: arrays.get(Array(Role.GRADIENT, name)) for name in names}
        self.aux_dict = {
            name: arrays[Array(Role.AUXILIARY, name)] for name in self._network.auxiliaries
        }
        self.outputs = [
            arrays[Array(Role.OUTPUT, str(n))] for n in range(len(self._network.outputs))
        ]

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self.arg_dict.values())

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        return list(self.grad_dict.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        return list(self.aux_dict.values())

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return {
            entry.name: out for entry, out in zip(self._network.outputs, self.outputs, strict=True)
        }

    @property
    def memory_plan(self) -> MemoryPlan:
        """The plan in use."""
        return MemoryPlan(self._blueprint)

    def forward(self, is_train: bool = False, **inputs: ArrayLike) -> list[NDArray]:
        """Copies `inputs` into the arguments of those names, and computes the outputs.

        An input may have fewer rows than it was bound with. Its entries in `arg_dict` and
        `grad_dict`, and the outputs, then have the new size. If this raises, nothing has changed.
        """
        mode = Mode(bool(is_train), bool(is_train and self._blueprint.requests))
        with self._lock:
            values = {name: self._checked_input(name, value) for name, value in inputs.items()}
            rows = self._rows | {name: len(values[name]) for name in values if name in self._rows}
            sizes = self._sizes(mode, rows)

            self._last_forward = None
            self._resize(rows, sizes)
            for name, value in values.items():
                self._prefix(Array(Role.ARGUMENT, name), len(value))[:] = value
            self._last_forward = self._machine.forward(mode, sizes, _next_seed())
            return self.outputs

    def backward(
        self,
        out_grads: ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike] | None = None,
        is_train: bool = True,
    ) -> None:
        """Computes the gradients of the last forward pass, in the mode that it ran in.

        `out_grads` are the gradients of the outputs, in order or by name. Losses need none.
        `is_train` is accepted for MXNet's sake and has no effect.
        """
        with self._lock:
            forward = self._last_forward
            if forward is None:
                raise MXNetError(
                    "backward needs a forward pass first: call forward(is_train=True)."
                )
            if not self._blueprint.requests:
                return
            mode = Mode(forward.is_train, has_backward=True)
            sizes = self._sizes(mode, self._rows)
            for head, value in self._checked_heads(mode, out_grads).items():
                self._prefix(head, len(value))[:] = value
            self._machine.backward(forward, sizes)

    def copy_params_from(
        self,
        arg_params: Mapping[str, ArrayLike],
        aux_params: Mapping[str, ArrayLike] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copies arguments and auxiliary states in by name. If one does not fit, none is copied."""
        copies = []
        for role, given, held in (
            (Role.ARGUMENT, arg_params, self.arg_dict),
            (Role.AUXILIARY, aux_params or {}, self.aux_dict),
        ):
            for name, value in given.items():
                if name in held:
                    copies.append(
                        (held[name], _like(held[name], value, f"the {role.value} {name!r}"))
                    )
                elif not allow_extra_params:
                    raise ValueError(f"the network has no {role.value} called {name!r}")
        for array, value in copies:
            array[:] = value

    def _checked_input(self, name: str, value: ArrayLike) -> Any:
        entry = self._network.arguments.get(name)
        if entry is None:
            raise TypeError(f"forward got {name!r}, which is not an argument of the network")
        cells = _numbers(value, self._network.dtypes[entry], repr(name))
        check_shape(name, cells.shape, self._network.shapes[entry])
        # One input may be another's bound array, which an earlier copy would overwrite.
        is_bound = isinstance(value, NDArray) and any(
            value._version is array._version for array in self.arg_dict.values()
        )
        return cells.copy() if is_bound else cells

    def _checked_heads(self, mode: Mode, out_grads: Any) -> dict[Array, Any]:
        names = [entry.name for entry in self._network.outputs]
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in names]
        elif not isinstance(out_grads, list | tuple):
            out_grads = [out_grads]
        if len(out_grads) > len(names):
            raise MXNetError(f"backward got {len(out_grads)} gradients for the outputs {names}.")
        heads = {}
        for number, (name, output) in enumerate(zip(names, self.outputs, strict=True)):
            head = Array(Role.HEAD, str(number))
            if head not in self._blueprint.compiled(mode).reads:
                continue
            if number >= len(out_grads) or out_grads[number] is None:
                raise MXNetError(
                    f"backward needs the gradient of {name!r}, which is not a loss. "
                    "Pass it in out_grads, or wrap that output in MakeLoss or BlockGrad."
                )
            heads[head] = _like(output, out_grads[number], f"the gradient of {name!r}")
        return heads

    def _sizes(self, mode: Mode, rows: Mapping[str, int]) -> Sizes:
        program, network = self._machine.prepare(mode), self._network
        read = {}
        for name, count in rows.items():
            first = network.shapes[network.arguments[name]][0]
            if Array(Role.ARGUMENT, name) in program.reads and isinstance(first, Varying):
                read[name] = first, count
        return solve_sizes(read, program.varying_sizes)

    def _resize(self, rows: Mapping[str, int], sizes: Sizes) -> None:
        for name, count in rows.items():
            if count != self._rows[name]:
                self.arg_dict[name] = self._prefix(Array(Role.ARGUMENT, name), count)
                if name in self._blueprint.requests:
                    self.grad_dict[name] = self._prefix(Array(Role.GRADIENT, name), count)
                self._rows[name] = count
        counts = [
            evaluate(self._network.shapes[entry][0], sizes) for entry in self._network.outputs
        ]
        if counts != [len(output) for output in self.outputs]:
            self.outputs = [
                self._prefix(Array(Role.OUTPUT, str(n)), count) for n, count in enumerate(counts)
            ]

    def _prefix(self, array: Array, rows: int) -> NDArray:
        whole = self._machine.arrays[array]
        return whole if rows == len(whole) else whole[:rows]


def _numbers(value: ArrayLike, dtype: Any, what: str) -> Any:
    try:
        return np.asarray(_host(value), dtype)
    except (TypeError, ValueError) as error:
        raise MXNetError(f"{what} must be an array of numbers: {error}") from None


def _like(array: NDArray, value: ArrayLike, what: str) -> Any:
    cells = _numbers(value, array.dtype, what)
    if cells.shape != array.shape:
        raise MXNetError(f"{what} must have the shape {array.shape}, not {cells.shape}.")
    return cells
