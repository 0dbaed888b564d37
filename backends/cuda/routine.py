"""Ties launches to device memory, as one CUDA graph that serves every batch size and seed."""

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple, Self

import numpy as np

from backends.cuda.driver import Call, Gpu
from backends.cuda.launches import Kernel, Launch
from backends.cuda.merging import MergedLaunch
from backends.cuda.params import WORD_BYTES, Address, Relocation, Table
from backends.devices import Memory, address_of
from backends.noise import Seed
from backends.sizes import Sizes, SymbolicSize, evaluate

# Step and MergedParams of kernels/merged.cuh
_STEP, _MERGED_PARAMS = struct.Struct("QIIII"), struct.Struct("QQii")


class Argument(NamedTuple):
    """Packed parameters, which lack only their addresses."""

    packed: bytes
    relocations: tuple[Relocation, ...]


class RelocatableCall(NamedTuple):
    """A launch as source text and packed parameters. A merged one has those of each step."""

    kernel: Kernel
    grid: tuple[int, int]
    threads: int
    arguments: tuple[Argument, ...]
    steps: tuple[tuple[int, int, int, int], ...] = ()  # each one's kind, first block and grid
    head_count: int = 0

    @classmethod
    def of(cls, launch: Launch | MergedLaunch) -> Self:
        parts = (launch,) if isinstance(launch, Launch) else launch.steps
        arguments = tuple(Argument(*part.params.pack(part.dtype)) for part in parts)
        call = cls(launch.kernel, launch.grid, launch.threads, arguments)
        if isinstance(launch, Launch):
            return call
        starts = accumulate((prod(part.grid) for part in parts[:-1]), initial=0)
        rows = zip(launch.kinds, starts, parts, strict=True)
        steps = tuple((kind, start, *part.grid) for kind, start, part in rows)
        return call._replace(steps=steps, head_count=len(launch.heads))

    @property
    def targets(self) -> list[Address | Table | SymbolicSize | Seed]:
        return [target for argument in self.arguments for _, target in argument.relocations]

    @property
    def addresses(self) -> list[Address]:
        return [target for target in self.targets if isinstance(target, Address)]

    @property
    def table_bytes(self) -> int:
        """A merged launch keeps a count of finished blocks, its steps and their Params there."""
        if not self.steps:
            return 0
        return WORD_BYTES + sum(_STEP.size + len(argument.packed) for argument in self.arguments)


class GraphRoutine:
    """Kernels read the seed and the symbolic sizes from a table, which each run updates."""

    def __init__(
        self, gpu: Gpu, calls: Sequence[RelocatableCall], buffers: Mapping[str, Memory]
    ) -> None:
        self._gpu, self._buffers = gpu, dict(buffers)
        self._starts = {name: address_of(memory) for name, memory in buffers.items()}
        targets = dict.fromkeys(target for call in calls for target in call.targets)
        self._constants = {x: self._uploaded(x) for x in targets if isinstance(x, Table)}
        entries = [x for x in targets if isinstance(x, SymbolicSize | Seed)]
        self._table = gpu.allocate(len(entries) * WORD_BYTES)
        self._entries = {x: address_of(self._table) + n * WORD_BYTES for n, x in enumerate(entries)}
        self._sent: list[int] = []
        self._steps = gpu.allocate(sum(call.table_bytes for call in calls))
        self._steps_content = bytearray()
        relocated = [self._relocated(call) for call in calls]
        if self._steps_content:
            gpu.copy(np.frombuffer(self._steps_content, np.uint8), self._steps)
        self._replay = gpu.record(relocated) if calls else None

    def _uploaded(self, table: Table) -> Memory:
        memory = self._gpu.allocate(len(table.content))
        self._gpu.copy(np.frombuffer(table.content, np.uint8), memory)
        return memory

    def _relocated(self, call: RelocatableCall) -> Call:
        arguments = [*map(self._filled, call.arguments)]
        argument = self._add_steps(call, arguments) if call.steps else arguments[0]
        return Call(call.kernel, call.grid, call.threads, argument)

    def _add_steps(self, call: RelocatableCall, arguments: Sequence[bytes]) -> bytes:
        """Appends the table of a merged launch, and gives the kernel's argument."""
        counter = address_of(self._steps) + len(self._steps_content)
        first_step = counter + WORD_BYTES
        address = first_step + len(arguments) * _STEP.size
        self._steps_content += bytes(WORD_BYTES)
        for step, argument in zip(call.steps, arguments, strict=True):
            self._steps_content += _STEP.pack(address, *step)
            address += len(argument)
        self._steps_content += b"".join(arguments)
        return _MERGED_PARAMS.pack(first_step, counter, call.head_count, len(arguments))

    def _filled(self, relocatable: Argument) -> bytes:
        argument = bytearray(relocatable.packed)
        for position_bytes, target in relocatable.relocations:
            if isinstance(target, Address):
                address = self._starts[target.view.buffer] + target.offset_bytes
            elif isinstance(target, Table):
                address = address_of(self._constants[target])
            else:
                address = self._entries[target]
            struct.pack_into("Q", argument, position_bytes, address)
        return bytes(argument)

    def run(self, sizes: Sizes, seed: int) -> None:
        words = [seed if isinstance(x, Seed) else evaluate(x, sizes) for x in self._entries]
        if words != self._sent:
            self._sent = []  # in case of an interrupt
            self._gpu.copy(np.array(words, np.uint64).view(np.uint8), self._table)
            self._sent = words
        if self._replay:
            self._replay()
