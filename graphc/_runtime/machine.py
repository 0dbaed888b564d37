"""Runs a blueprint's programs on an arena and one set of bound arrays."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from backends.backend import ARENA, PACKS, Packer, Routine, Task
from backends.devices import Memory
from backends.host import load_routine
from backends.sizes import Sizes, capacities
from graphc._array import NDArray, _Version, zeros
from graphc._compiler.graph import Phase
from graphc._compiler.pipeline import Compiled
from graphc._compiler.primitives.boundary import Array, Role
from graphc._devices import explaining_failure
from graphc._runtime.arena import Arena
from graphc._runtime.blueprint import Blueprint, Mode
from graphc._runtime.budget import exact_bytes
from graphc._runtime.collector import collector_paused
from graphc._runtime.packs import Packing
from graphc.base import MXNetError

_WRITTEN = {Phase.FORWARD: Role.OUTPUT, Phase.UPDATE: Role.AUXILIARY, Phase.BACKWARD: Role.GRADIENT}


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """All that it takes to do a forward pass again."""

    mode: Mode
    sizes: Sizes
    seed: int
    versions: Mapping[Array, int]  # of the arrays that it read, if a backward pass can follow


@dataclass
class _Loaded:
    """What a machine has tied to the arena for one mode, each part when it is first needed."""

    program: Compiled
    packing: Packing | None = None
    phases: dict[Phase, tuple[Routine, list[_Version]]] = field(default_factory=dict)


def front(array: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The array's first cells in a shape, or the array itself if it has that shape."""
    if array.shape == shape:
        return array
    return array._view(array._cells.reshape(-1)[: math.prod(shape)].reshape(shape))


@contextmanager
def explaining_shortage(blueprint: Blueprint) -> Iterator[None]:
    """A GPU can run out in any call, since its driver allocates when it sees fit."""
    try:
        yield
    except MemoryError as error:
        raise MXNetError(
            f"{blueprint.context} is out of memory: the plan needs "
            f"{exact_bytes(blueprint.total_bytes)}. Symbol.plan shows what fills them, "
            f"and memory_budget can lower that. {error}"
        ) from None


class Machine:
    """Replays a forward pass when backward finds that the arena no longer holds it."""

    def __init__(
        self, blueprint: Blueprint, arena: Arena, offered: Mapping[Array, NDArray]
    ) -> None:
        """It uses the memory of each offered array that is large enough, and allocates the rest."""
        self.blueprint, self.arena = blueprint, arena
        self.arrays = dict(offered)  # each as large as was planned, or larger
        self._prepared: set[Mode] = set()
        self._buffers: dict[str, Memory] = {}
        self._room_bytes = 0
        self.prepare(blueprint.main_mode)

    def adopt(self, blueprint: Blueprint) -> None:
        """Changes to another plan for the same network and arrays."""
        self.blueprint = blueprint
        self._prepared.clear()

    @property
    def spare_bytes(self) -> int:
        """What it holds beyond its plan, since it shares memory that was made for other shapes."""
        planned = self.blueprint.array_bytes()
        spare = sum(max(x._cells.nbytes - planned.get(key, 0), 0) for key, x in self.arrays.items())
        working_bytes = self.blueprint.total_bytes - sum(planned.values())
        return spare + max(len(self.arena.memory) + len(self.arena.packs) - working_bytes, 0)

    def _add_arrays(self) -> None:
        network, offered, arrays = self.blueprint.network, self.arrays, {}
        for key, entry in self.blueprint.arrays().items():
            shape, dtype = capacities(network.shapes[entry]), network.dtypes[entry]
            array = offered.get(key)
            if array is None or array.size < math.prod(shape) or array.dtype != np.dtype(dtype):
                array = zeros(shape, self.blueprint.context, dtype)
            arrays[key] = array
        self.arrays = arrays
        self._buffers = {str(key): x._cells.reshape(-1).view(np.uint8) for key, x in arrays.items()}

    def prepare(self, mode: Mode) -> None:
        """Compiles a mode and makes room for it. Call it before running in that mode."""
        blueprint = self.blueprint
        with explaining_shortage(blueprint):
            if mode not in self._prepared:
                blueprint.compiled(mode)
                blueprint.check_fits(self.arena.device.capacity_bytes)
                self._add_arrays()
                self._prepared.add(mode)
                self._room_bytes = blueprint.room_bytes()
            program = blueprint.compiled(mode)
            sizes = program.layout.arena_bytes, program.lowered.pack_bytes
            self.arena.reserve(*sizes, self._room_bytes)

    def forward(self, mode: Mode, sizes: Sizes, seed: int) -> ForwardPass:
        self.arena.stamp = None
        self.pack(mode)
        self._run(mode, Phase.FORWARD, sizes, seed)
        if mode.is_train:
            self._run(mode, Phase.UPDATE, sizes, seed)
        reads = self.blueprint.compiled(mode).reads if self.blueprint.requests else {}
        versions = {
            array: self.arrays[array]._version.writes
            for array, phase in reads.items()
            if phase is Phase.FORWARD
        }
        done = ForwardPass(mode, sizes, seed, versions)
        self.arena.stamp = done if mode.has_backward else None
        return done

    def backward(self, forward: ForwardPass, sizes: Sizes) -> None:
        mode = Mode(forward.mode.is_train, has_backward=True)
        must_replay = self.arena.stamp is not forward
        self.check_unchanged(forward, None if must_replay else self.blueprint.compiled(mode).reread)
        self.arena.stamp = None  # the backward pass overwrites what was saved
        if must_replay:
            self._run(mode, Phase.FORWARD, sizes, forward.seed)
        self._run(mode, Phase.BACKWARD, sizes, forward.seed)

    def check_unchanged(self, forward: ForwardPass, only: Collection[Array] | None = None) -> None:
        for array in forward.versions if only is None else only:
            writes = forward.versions[array]
            if self.arrays[array]._version.writes != writes:
                raise MXNetError(
                    f"backward has to repeat the forward pass, but the {array.role.value} "
                    f"{array.name!r} has changed since. Call forward(is_train=True) again."
                )

    @property
    def _all_buffers(self) -> dict[str, Memory]:
        return self._buffers | {ARENA: self.arena.memory, PACKS: self.arena.packs}

    def load(self, tasks: Sequence[Task]) -> Routine:
        """Ties tasks to this machine's memory. `pack` has to come before they run."""
        with explaining_failure(self.blueprint.context), explaining_shortage(self.blueprint):
            return load_routine(self.blueprint.backend, tasks, self._all_buffers, self.arena.device)

    def _loaded(self, mode: Mode) -> _Loaded:
        """A blueprint that gives up its packs compiles again, which outdates what was loaded."""
        program, modes = self.blueprint.compiled(mode), self.arena.routines.setdefault(self, {})
        if mode not in modes or modes[mode].program is not program:
            modes[mode] = _Loaded(program)
        loaded: _Loaded = modes[mode]
        return loaded

    def pack(self, mode: Mode) -> None:
        """Brings the mode's packed weights up to date."""
        loaded, backend = self._loaded(mode), self.blueprint.backend
        if weights := loaded.program.lowered.packed:
            if loaded.packing is None:
                assert isinstance(backend, Packer)
                with explaining_failure(self.blueprint.context):
                    routine = backend.load_packing(loaded.program.tasks(*Phase), self._all_buffers)
                loaded.packing = Packing(routine, [self.arrays[key] for key in weights])
            loaded.packing.refresh(self.arena)

    def _run(self, mode: Mode, phase: Phase, sizes: Sizes, seed: int) -> None:
        loaded = self._loaded(mode)
        if phase not in loaded.phases:
            written = [x._version for key, x in self.arrays.items() if key.role is _WRITTEN[phase]]
            with collector_paused():
                loaded.phases[phase] = self.load(loaded.program.tasks(phase)), written
        routine, written = loaded.phases[phase]
        for version in written:
            version.writes += 1
        routine.run(sizes, seed)
