"""An executor before it has memory: a typed network and the programs compiled from it."""

import copy
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.backend import DTYPES, Backend
from backends.cuda.backend import CudaBackend
from backends.forking import fork_lock
from backends.reference import ReferenceBackend
from graphc._compiler.fitting import fit
from graphc._compiler.gradients import Request
from graphc._compiler.options import Optimizations
from graphc._compiler.pipeline import Compiled, compile_network
from graphc._compiler.primitives.boundary import Array, Role
from graphc._network.layers import Entry
from graphc._network.typed import TypedNetwork
from graphc._runtime.budget import Budget, exact_bytes, shortage
from graphc._runtime.collector import collector_paused
from graphc.base import MXNetError
from graphc.context import Context

GradientRequests = str | Sequence[str] | Mapping[str, str]


class Mode(NamedTuple):
    """`is_train` picks how layers behave, and `has_backward` whether gradients are planned too."""

    is_train: bool
    has_backward: bool


_INFERENCE = Mode(is_train=False, has_backward=False)


def backend_for(context: Context, options: Optimizations) -> Backend:
    if not isinstance(context, Context):
        raise TypeError(f"ctx must be a Context, such as cpu(), not {context!r}")
    if context.device_type == "reference":
        return ReferenceBackend()
    if context.device_type == "gpu":
        return CudaBackend(uses_tensor_cores=options.tf32)
    with fork_lock:
        # Imported late, since loading LLVM would double the time that importing graphc takes.
        from backends.cpu.backend import CpuBackend  # noqa: PLC0415

        return CpuBackend(uses_winograd=options.winograd)


def requests_by_name(names: Sequence[str], grad_req: GradientRequests) -> dict[str, str]:
    """Each argument's "write", "add" or "null", from any of the forms that MXNet takes."""
    if isinstance(grad_req, str):
        requests = dict.fromkeys(names, grad_req)
    elif isinstance(grad_req, Mapping):
        requests = {name: grad_req.get(name, "null") for name in names}
    elif not isinstance(grad_req, list | tuple):
        raise TypeError(f"grad_req must be a string, a list or a dict, not {grad_req!r}")
    elif len(grad_req) == len(names):
        requests = dict(zip(names, grad_req, strict=True))
    else:
        raise MXNetError(
            f"grad_req has {len(grad_req)} entries for the {len(names)} arguments {names}"
        )
    for name, request in requests.items():
        if request not in ("write", "add", "null"):
            raise MXNetError(
                f"grad_req for {name!r} must be 'write', 'add' or 'null', not {request!r}"
            )
    return requests


def _pack_bytes(programs: Collection[Compiled]) -> int:
    return max(program.lowered.pack_bytes for program in programs)


def _working_bytes(programs: Collection[Compiled]) -> int:
    """The arena that they share, and the packs that one of them may keep."""
    return max(program.layout.arena_bytes for program in programs) + _pack_bytes(programs)


class Blueprint:
    def __init__(
        self,
        network: TypedNetwork,
        context: Context,
        grad_req: GradientRequests,
        options: Optimizations | None,
        budget: Budget = None,
        main_mode: Mode | None = None,
        held_bytes: Mapping[Array, int] | None = None,
        reserved_bytes: Mapping[Array, int] | None = None,
    ) -> None:
        """`held_bytes` are of arrays that the executor has already, and that it would keep.

        `reserved_bytes` are of others' arrays that count against the budget whatever the shapes.
        """
        if not isinstance(options, Optimizations | None):
            raise TypeError(f"optimizations must be an Optimizations, not {options!r}")
        self.network, self.context = network, context
        self._budget, self._held_bytes = budget, held_bytes or {}
        self.reserved_bytes = reserved_bytes or {}
        self._options = options or Optimizations()
        self.backend = backend_for(context, self._options)
        self._grad_req = requests_by_name(network.argument_names, grad_req)
        self.requests = {
            name: Request(
                self._grad_req[name] == "add", network.shapes[entry], network.dtypes[entry]
            )
            for name, entry in network.arguments.items()
            if self._grad_req[name] != "null" and network.dtypes[entry] in DTYPES
        }
        self._programs: dict[Mode, Compiled] = {}
        # Weights that are being trained change too often, and a copy would cost training memory.
        self._keeps_packs = self._options.keep_packs and not self.requests and budget != "min"
        # The mode that the executor is planned for. Others are compiled when they are first run.
        self.main_mode = main_mode or Mode(
            is_train=bool(self.requests), has_backward=bool(self.requests)
        )
        # Whoever trains will predict too, so a budget that forbids it is refused from the start.
        self._add_programs(self.main_mode, *([] if budget is None else [_INFERENCE]))
        if self.budget_bytes is not None:  # as without a budget, the plan is the main mode's
            self._programs = {self.main_mode: self._programs[self.main_mode]}

    def with_network(
        self,
        network: TypedNetwork,
        main_mode: Mode | None = None,
        held_bytes: Mapping[Array, int] | None = None,
    ) -> "Blueprint":
        settings = self.context, self._grad_req, self._options, self._budget
        return Blueprint(network, *settings, main_mode, held_bytes, self.reserved_bytes)

    def holding(
        self,
        held_bytes: Mapping[Array, int] | None = None,
        reserved_bytes: Mapping[Array, int] | None = None,
    ) -> "Blueprint":
        """The same network with arrays this large, which may leave its arena less of the budget."""
        other = copy.copy(self)  # so that the programs that still fit are not compiled again
        if held_bytes is not None:
            other._held_bytes = held_bytes
        if reserved_bytes is not None:
            other.reserved_bytes = reserved_bytes
        room_bytes = other.room_bytes()
        other._programs = {
            mode: program
            for mode, program in self._programs.items()
            if program.layout.arena_bytes <= room_bytes
        }
        other.compiled(other.main_mode)
        return other

    def compiled(self, mode: Mode) -> Compiled:
        if mode not in self._programs:
            self._add_programs(mode)
        return self._programs[mode]

    def _add_programs(self, *modes: Mode) -> None:
        """Adds all of them, or raises MemoryBudgetError and adds none."""
        programs = dict(self._programs)
        with collector_paused():
            if self._keeps_packs:
                programs |= {x: self._compile(x, keeps_packs=True) for x in dict.fromkeys(modes)}
                if _working_bytes(programs.values()) <= self.room_bytes(*programs.values()):
                    self._programs = programs
                    return
                modes, programs = tuple(programs), {}  # packs are the first thing to give up
            for mode in dict.fromkeys(modes):
                plain = self._compile(mode)
                room_bytes = (
                    0 if self._budget == "min" else self.room_bytes(plain, *programs.values())
                )
                # They share the arena, so one gains nothing by being smaller than another.
                limit_bytes = max([room_bytes, *(x.layout.arena_bytes for x in programs.values())])
                programs[mode] = fit(plain, limit_bytes, self.backend, self._options)
        largest = max(programs.values(), key=lambda program: program.layout.arena_bytes)
        if self.budget_bytes and largest.layout.arena_bytes > self.room_bytes(*programs.values()):
            problem = f"The plan does not fit memory_budget, {exact_bytes(self.budget_bytes)}."
            raise shortage(
                problem, self.budget_bytes, self.array_bytes(*programs.values()), largest
            )
        self._programs, self._keeps_packs = programs, False

    def _compile(self, mode: Mode, *, keeps_packs: bool = False) -> Compiled:
        requests = self.requests if mode.has_backward else {}
        options = replace(self._options, keep_packs=keeps_packs and mode == _INFERENCE)
        return compile_network(
            self.network, requests, self.backend, options, is_train=mode.is_train
        )

    def room_bytes(self, *further: Compiled) -> int:
        """What the budget leaves for the arena and the packs."""
        if self.budget_bytes is None:
            return sys.maxsize
        return self.budget_bytes - sum(self.array_bytes(*further).values())

    def check_fits(self, device_bytes: int) -> None:
        """The operating system would grant too much memory, and kill the process later."""
        if self.total_bytes > device_bytes and self._keeps_packs:
            self._keeps_packs = False
            self._programs = {mode: self._compile(mode) for mode in self._programs}
        if self.total_bytes > device_bytes:
            problem = (
                f"The plan needs {exact_bytes(self.total_bytes)}, "
                f"and {self.context} has {exact_bytes(device_bytes)}."
            )
            smallest = fit(self._compile(self.largest_mode), 0, self.backend, self._options)
            raise shortage(problem, device_bytes, self.array_bytes(), smallest, is_device=True)

    @property
    def budget_bytes(self) -> int | None:
        return self._budget if isinstance(self._budget, int) else None

    @property
    def largest_mode(self) -> Mode:
        """The one, of those compiled so far, that sets the size of the arena."""
        return max(self._programs, key=lambda mode: self._programs[mode].layout.arena_bytes)

    @property
    def total_bytes(self) -> int:
        return sum(self.array_bytes().values()) + _working_bytes(self._programs.values())

    @property
    def pack_bytes(self) -> int:
        return _pack_bytes(self._programs.values())

    def array_bytes(self, *further: Compiled) -> dict[Array, int]:
        sizes = {key: self.network.size_bytes(x) for key, x in self.arrays(*further).items()}
        sizes |= {key: max(held, sizes.get(key, 0)) for key, held in self._held_bytes.items()}
        own = {key: size for key, size in sizes.items() if key.role is not Role.OPTIMIZER}
        return own | dict(self.reserved_bytes)

    def arrays(self, *further: Compiled) -> dict[Array, Entry]:
        """Every array that the programs need, with the tensor whose shape and type it has."""
        network = self.network
        arrays = {Array(Role.ARGUMENT, name): entry for name, entry in network.arguments.items()}
        arrays |= {Array(Role.GRADIENT, name): network.arguments[name] for name in self.requests}
        arrays |= {
            Array(Role.AUXILIARY, name): entry for name, entry in network.auxiliaries.items()
        }
        for number, entry in enumerate(network.outputs):
            arrays[Array(Role.OUTPUT, str(number))] = entry
            head = Array(Role.HEAD, str(number))
            if any(head in program.reads for program in (*self._programs.values(), *further)):
                arrays[head] = entry
        return arrays
