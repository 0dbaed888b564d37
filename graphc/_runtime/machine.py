"""Runs a blueprint's programs on one arena and one set of bound arrays."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from backends.backend import ARENA, Routine, allocate
from backends.sizes import Sizes, capacities
from graphc._compiler.graph import Phase
from graphc._compiler.pipeline import Compiled
from graphc._compiler.primitives.boundary import Array, Role
from graphc._runtime.blueprint import Blueprint, Mode
from graphc.base import MXNetError
from graphc.ndarray import NDArray, zeros


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """All that it takes to do a forward pass again."""

    is_train: bool
    seed: int
    versions: Mapping[Array, int]  # of the arrays that it read


class Machine:
    """Knows which forward pass the arena holds, and replays one when backward needs another."""

    def __init__(self, blueprint: Blueprint, given: Mapping[Array, NDArray]) -> None:
        self.blueprint = blueprint
        self.arrays = dict(given)  # at their capacity
        self._arena = allocate(0)
        self._routines: dict[tuple[Mode, Phase], Routine] = {}
        self._prepared: set[Mode] = set()
        self._saved: ForwardPass | None = None
        self.prepare(blueprint.main_mode)

    def prepare(self, mode: Mode) -> Compiled:
        """Compiles a mode and makes room for it. Call it before running in that mode."""
        blueprint, network = self.blueprint, self.blueprint.network
        program = blueprint.compiled(mode)
        if mode in self._prepared:
            return program
        arena_bytes = program.layout.arena_bytes
        if arena_bytes > len(self._arena):
            self._saved = None
            self._routines.clear()
            self._arena = allocate(arena_bytes)
        for array, entry in blueprint.arrays().items():
            if array not in self.arrays:
                shape = capacities(network.shapes[entry])
                self.arrays[array] = zeros(shape, blueprint.context, network.dtypes[entry])
        self._prepared.add(mode)
        return program

    def forward(self, mode: Mode, sizes: Sizes, seed: int) -> ForwardPass:
        self._saved = None
        self._run(mode, Phase.FORWARD, sizes, seed)
        if mode.is_train:
            self._run(mode, Phase.UPDATE, sizes, seed)
        reads = self.blueprint.compiled(mode).reads
        versions = {
            array: self.arrays[array]._version.writes
            for array, phase in reads.items()
            if phase is Phase.FORWARD
        }
        done = ForwardPass(mode.is_train, seed, versions)
        self._saved = done if mode.has_backward else None
        return done

    def backward(self, forward: ForwardPass, sizes: Sizes) -> None:
        mode = Mode(forward.is_train, has_backward=True)
        saved, self._saved = self._saved, None  # the backward pass overwrites what was saved
        if saved is not forward:
            for array, writes in forward.versions.items():
                if self.arrays[array]._version.writes != writes:
                    raise MXNetError(
                        f"backward has to repeat the forward pass, but the {array.role.value} "
                        f"{array.name!r} has changed since. Call forward(is_train=True) again."
                    )
            self._run(mode, Phase.FORWARD, sizes, forward.seed)
        self._run(mode, Phase.BACKWARD, sizes, forward.seed)

    def _run(self, mode: Mode, phase: Phase, sizes: Sizes, seed: int) -> None:
        if (mode, phase) not in self._routines:
            buffers = {
                str(key): array._cells.reshape(-1).view(np.uint8)
                for key, array in self.arrays.items()
            }
            tasks = self.blueprint.compiled(mode).tasks(phase)
            self._routines[mode, phase] = self.blueprint.backend.load(
                tasks, buffers | {ARENA: self._arena}
            )
        for key, array in self.arrays.items():
            if key.role is _WRITTEN[phase]:
                array._version.writes += 1
        self._routines[mode, phase].run(sizes, seed)


_WRITTEN = {Phase.FORWARD: Role.OUTPUT, Phase.UPDATE: Role.AUXILIARY, Phase.BACKWARD: Role.GRADIENT}
