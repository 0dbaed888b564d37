"""A bound network."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from backends.sizes import Sizes
from graphc._array import NDArray, _numbers
from graphc._compiler.primitives.boundary import Array, Role
from graphc._network.typed import TypedNetwork
from graphc._reports.plan import MemoryPlan
from graphc._runtime.batches import fitted_sizes
from graphc._runtime.blueprint import Mode
from graphc._runtime.checks import checked_shapes, numbers_like
from graphc._runtime.growth import Machines, regrown
from graphc._runtime.machine import ForwardPass, Machine, explaining_shortage, front
from graphc._runtime.profiling import Profile, profile_step
from graphc._runtime.reshaping import reshaped_network
from graphc._runtime.views import Views
from graphc.base import MXNetError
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

    def __init__(self, machine: Machine) -> None:
        self._views = Views(machine)
        self._machines: Machines = {False: machine, True: machine}
        self._last_forward: ForwardPass | None = None
        self.arg_dict: dict[str, NDArray] = {}
        self.grad_dict: dict[str, NDArray | None] = {}
        self.aux_dict: dict[str, NDArray] = {}
        self.outputs: list[NDArray] = []
        self._publish()

    def _publish(self) -> None:
        arrays, network = self._views.arrays, self._network
        for name in network.argument_names:
            self.arg_dict[name] = arrays[Array(Role.ARGUMENT, name)]
            self.grad_dict[name] = arrays.get(Array(Role.GRADIENT, name))
        self.aux_dict |= {name: arrays[Array(Role.AUXILIARY, name)] for name in network.auxiliaries}
        self.outputs = [arrays[Array(Role.OUTPUT, str(n))] for n in range(len(network.outputs))]

    @property
    def _machine(self) -> Machine:
        return self._views.machine

    def _explaining_shortage(self) -> AbstractContextManager[None]:
        return explaining_shortage(self._machine.blueprint)

    @property
    def _network(self) -> TypedNetwork:
        return self._machine.blueprint.network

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
        machines = dict.fromkeys(self._machines.values())
        plans = [MemoryPlan(machine.blueprint, machine.spare_bytes) for machine in machines]
        return max(plans, key=lambda plan: plan.arena_bytes)

    def debug_str(self) -> str:
        """The memory plan, as text."""
        return str(self.memory_plan)

    def forward(self, is_train: bool = False, **inputs: ArrayLike) -> list[NDArray]:
        """Copies `inputs` into the arguments of those names, and computes the outputs.

        Each input may have another number of rows than it was bound with. Its entries in
        `arg_dict` and `grad_dict`, and the outputs, then have the new size. More rows than ever
        before need a new plan and a larger arena. If the inputs are refused, nothing has changed.
        """
        if not isinstance(is_train, int | np.bool):
            raise TypeError("forward takes its inputs by name, as in forward(data=images)")
        with self._machine.arena.lock, self._explaining_shortage():
            mode = Mode(bool(is_train), bool(is_train and self._machine.blueprint.requests))
            values = {name: self._checked_input(name, value) for name, value in inputs.items()}
            shapes = {name: value.shape for name, value in values.items()}
            last = self._last_forward
            # Serving repeats one call, and at batch 1 fitting it again would show in the time.
            if last and last.mode == mode and shapes == self._views.shapes(shapes):
                self._machine.prepare(mode)
                sizes, self._last_forward = last.sizes, None
                self._views.write(values)
            else:
                machine, sizes = self._fit(mode, shapes)
                self._switch(machine, values, sizes)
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
        with self._machine.arena.lock, self._explaining_shortage():
            forward = self._last_forward
            if forward is None:
                raise MXNetError(
                    "backward needs a forward pass first: call forward(is_train=True)."
                )
            if not self._machine.blueprint.requests:
                return
            mode = Mode(forward.mode.is_train, has_backward=True)
            machine, sizes = self._fit(mode, {})
            if machine is not self._machine:  # the forward pass was planned without labels
                self._machine.check_unchanged(forward)
                self._switch(machine, {}, sizes)
                forward = self._last_forward = machine.forward(mode, sizes, forward.seed)
            for head, value in self._checked_heads(mode, out_grads).items():
                front(machine.arrays[head], value.shape)[:] = value
            machine.backward(forward, sizes)

    def profile(self, is_train: bool | None = None, repeats: int = 3) -> Profile:
        """Times each instruction of a step on the present inputs, as the median of `repeats`.

        `is_train` defaults to whether there are gradients, and then the backward pass is included,
        with ones as any `out_grads`. It writes the outputs, and gradients whose `grad_req` is
        "write". Those that accumulate, and the auxiliary states, keep their values. A
        later `backward` needs a new `forward`.
        """
        if operator.index(repeats) < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        with self._machine.arena.lock, self._explaining_shortage():
            has_gradients = bool(self._machine.blueprint.requests)
            trains = has_gradients if is_train is None else bool(is_train)
            mode = Mode(trains, trains and has_gradients)
            machine, sizes = self._fit(mode, {})
            self._switch(machine, {}, sizes)
            return profile_step(machine, mode, sizes, repeats)

    def reshape(
        self,
        /,
        partial_shaping: bool = False,
        allow_up_sizing: bool = False,
        **shapes: Sequence[int],
    ) -> Executor:
        """A new executor for other input shapes, which shares the arena and the weights.

        An array that does not grow shares its memory too, even an output. An argument that grows
        needs `allow_up_sizing`, and one that changes without being named needs `partial_shaping`.
        """
        machine = self._machine
        with machine.arena.lock:
            bound = self._views.arrays
            network = reshaped_network(
                self._network,
                {
                    key.name: x.shape
                    for key, x in bound.items()
                    if key.role in (Role.ARGUMENT, Role.AUXILIARY)
                },
                checked_shapes(shapes),
                partial_shaping=partial_shaping,
                allow_up_sizing=allow_up_sizing,
            )
            offered = {key: machine.arrays.get(key, x) for key, x in bound.items()}
            held_bytes = {key: x._cells.nbytes for key, x in offered.items()}
            blueprint = machine.blueprint.with_network(
                network, held_bytes=held_bytes if machine.blueprint.budget_bytes else None
            )
            return Executor(Machine(blueprint, machine.arena, offered))

    def copy_params_from(
        self,
        arg_params: Mapping[str, ArrayLike],
        aux_params: Mapping[str, ArrayLike] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copies arguments and auxiliary states in by name. If one does not fit, none is copied."""
        groups = (
            (Role.ARGUMENT, arg_params, self.arg_dict),
            (Role.AUXILIARY, aux_params or {}, self.aux_dict),
        )
        with self._machine.arena.lock, self._explaining_shortage():
            copies = []
            for role, given, held in groups:
                for name, value in given.items():
                    if name in held:
                        cells = numbers_like(held[name], value, f"the {role.value} {name!r}")
                        copies.append((held[name], cells))
                    elif not allow_extra_params:
                        raise ValueError(f"the network has no {role.value} called {name!r}")
            for array, cells in copies:
                array[:] = cells

    def _reserve(self, reserved_bytes: Mapping[Array, int]) -> None:
        """Leaves room in the budget for others' arrays, or raises and changes nothing."""
        with self._machine.arena.lock, self._explaining_shortage():
            machines = set(self._machines.values())
            blueprints = {x: x.blueprint.holding(reserved_bytes=reserved_bytes) for x in machines}
            for machine, blueprint in blueprints.items():
                machine.adopt(blueprint)
            self._machine.arena.clear()

    def _fit(self, mode: Mode, given: Mapping[str, tuple[int, ...]]) -> tuple[Machine, Sizes]:
        """A prepared machine that can run inputs of these shapes. It is new if it has to be."""
        machine, views = self._machines[mode.is_train], self._views
        names = views.changeable if machine is self._machine else self._network.argument_names
        sizes = fitted_sizes(machine.blueprint, mode, views.shapes(names) | dict(given))
        if sizes is None:
            shapes = views.shapes(self._network.argument_names) | dict(given)
            self._machines = regrown(self._machines, mode, shapes, given, views.arrays)
            machine = self._machines[mode.is_train]
            sizes = fitted_sizes(machine.blueprint, mode, shapes)
            assert sizes is not None
        machine.prepare(mode)
        return machine, sizes

    def _switch(self, machine: Machine, values: Mapping[str, Any], sizes: Sizes) -> None:
        self._last_forward = None
        try:
            if self._views.show(machine, values, sizes):
                self._publish()
        except BaseException:  # such as Ctrl-C: the user must not hold arrays that no step uses
            self._views.show(machine, {}, sizes, afresh=True)
            self._publish()
            raise

    def _checked_input(self, name: str, value: ArrayLike) -> Any:
        held = self._views.arrays.get(Array(Role.ARGUMENT, name))
        if held is None:
            raise TypeError(f"forward got {name!r}, which is not an argument of the network")
        cells = _numbers(value, repr(name))
        if not (cells.ndim and cells.size):
            raise MXNetError(f"{name!r} got the shape {cells.shape}, which has no rows.")
        if name in self._network.predictor_names and cells.shape[1:] != held.shape[1:]:
            raise MXNetError(
                f"{name!r} got the shape {cells.shape}, but has {held.shape} and forward changes "
                "only the first size. Use reshape for others."
            )
        return cells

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
            if head not in self._machine.blueprint.compiled(mode).reads:
                continue
            if number >= len(out_grads) or out_grads[number] is None:
                raise MXNetError(
                    f"backward needs the gradient of {name!r}, which is not a loss. "
                    "Pass it in out_grads, or wrap that output in MakeLoss or BlockGrad."
                )
            heads[head] = numbers_like(output, out_grads[number], f"the gradient of {name!r}")
        return heads
