"""An executor before it has memory: a typed network and the programs compiled from it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from backends.backend import Backend
from backends.cuda.backend import CudaBackend
from backends.reference import ReferenceBackend
from graphc._compiler.gradients import Request
from graphc._compiler.options import Optimizations
from graphc._compiler.pipeline import Compiled, compile_network
from graphc._compiler.primitives.boundary import Array, Role
from graphc._network.layers import Entry
from graphc._network.typed import TypedNetwork
from graphc.base import MXNetError
from graphc.context import Context

GradientRequests = str | Sequence[str] | Mapping[str, str]


class Mode(NamedTuple):
    is_train: bool
    has_backward: bool


def backend_for(context: Context, options: Optimizations) -> Backend:
    if not isinstance(context, Context):
        raise TypeError(f"ctx must be a Context, such as cpu(), not {context!r}")
    if context.device_type == "reference":
        return ReferenceBackend()
    if context.device_type == "gpu":
        return CudaBackend(uses_tensor_cores=options.tf32)
    # Imported late, since loading LLVM would double the time that importing graphc takes.
    from backends.cpu.backend import CpuBackend  # noqa: PLC0415

    return CpuBackend()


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


class Blueprint:
    def __init__(
        self,
        network: TypedNetwork,
        context: Context,
        grad_req: GradientRequests,
        options: Optimizations | None,
        main_mode: Mode | None = None,
    ) -> None:
        if not isinstance(options, Optimizations | None):
            raise TypeError(f"optimizations must be an Optimizations, not {options!r}")
        self.network, self.context = network, context
        self._options = options or Optimizations()
        self.backend = backend_for(context, self._options)
        self._grad_req = requests_by_name(network.argument_names, grad_req)
        self.requests = {
            name: Request(
                self._grad_req[name] == "add", network.shapes[entry], network.dtypes[entry]
            )
            for name, entry in network.arguments.items()
            if self._grad_req[name] != "null"
        }
        self._programs: dict[Mode, Compiled] = {}
        # The mode that the executor is planned for. Others are compiled when they are first run.
        self.main_mode = main_mode or Mode(
            is_train=bool(self.requests), has_backward=bool(self.requests)
        )
        self.compiled(self.main_mode)

    def with_network(self, network: TypedNetwork, main_mode: Mode | None = None) -> "Blueprint":
        return Blueprint(network, self.context, self._grad_req, self._options, main_mode)

    def compiled(self, mode: Mode) -> Compiled:
        if mode not in self._programs:
            requests = self.requests if mode.has_backward else {}
            self._programs[mode] = compile_network(
                self.network, requests, self.backend, self._options, is_train=mode.is_train
            )
        return self._programs[mode]

    @property
    def largest_mode(self) -> Mode:
        """The one, of those compiled so far, that sets the size of the arena."""
        return max(self._programs, key=lambda mode: self._programs[mode].layout.arena_bytes)

    @property
    def total_bytes(self) -> int:
        arrays = sum(map(self.network.size_bytes, self.arrays().values()))
        return arrays + self.compiled(self.largest_mode).layout.arena_bytes

    def arrays(self) -> dict[Array, Entry]:
        """Every array that an executor holds, with the tensor whose shape and type it has."""
        network = self.network
        arrays = {Array(Role.ARGUMENT, name): entry for name, entry in network.arguments.items()}
        arrays |= {Array(Role.GRADIENT, name): network.arguments[name] for name in self.requests}
        arrays |= {
            Array(Role.AUXILIARY, name): entry for name, entry in network.auxiliaries.items()
        }
        for number, entry in enumerate(network.outputs):
            arrays[Array(Role.OUTPUT, str(number))] = entry
            head = Array(Role.HEAD, str(number))
            if any(head in program.reads for program in self._programs.values()):
                arrays[head] = entry
        return arrays
