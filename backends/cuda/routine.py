"""Ties launches to device memory, as one CUDA graph that serves every batch size and seed."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from backends.cuda.driver import Call, Gpu
from backends.cuda.launches import Launch
from backends.cuda.params import WORD_BYTES, Address, Relocation, Table
from backends.devices import Memory, address_of
from backends.noise import Seed
from backends.sizes import Sizes, SymbolicSize, evaluate


class RelocatableCall(NamedTuple):
    """A launch as source text and packed parameters, which lack only their addresses."""

    call: Call
    relocations: tuple[Relocation, ...]

    @classmethod
    def of(cls, launch: Launch) -> Self:
        argument, relocations = launch.params.pack(launch.dtype)
        return cls(Call(launch.kernel, launch.grid, launch.threads, argument), relocations)

    @property
    def addresses(self) -> list[Address]:
        return [target for _, target in self.relocations if isinstance(target, Address)]


class GraphRoutine:
    """Kernels read the seed and the symbolic sizes from a table, which each run updates."""

    def __init__(
        self, gpu: Gpu, calls: Sequence[RelocatableCall], buffers: Mapping[str, Memory]
    ) -> None:
        self._gpu, self._buffers = gpu, dict(buffers)
        self._starts = {name: address_of(memory) for name, memory in buffers.items()}
        targets = dict.fromkeys(target for call in calls for _, target in call.relocations)
        self._constants = {x: self._uploaded(x) for x in targets if isinstance(x, Table)}
        entries = [x for x in targets if isinstance(x, SymbolicSize | Seed)]
        self._table = gpu.allocate(len(entries) * WORD_BYTES)
        self._entries = {x: address_of(self._table) + n * WORD_BYTES for n, x in enumerate(entries)}
        self._sent: list[int] = []
        self._replay = gpu.record([self._relocated(call) for call in calls]) if calls else None

    def _uploaded(self, table: Table) -> Memory:
        memory = self._gpu.allocate(len(table.content))
        self._gpu.copy(np.frombuffer(table.content, np.uint8), memory)
        return memory

    def _relocated(self, relocatable: RelocatableCall) -> Call:
        argument = bytearray(relocatable.call.argument)
        for position_bytes, target in relocatable.relocations:
            if isinstance(target, Address):
                address = self._starts[target.view.buffer] + target.offset_bytes
            elif isinstance(target, Table):
                address = address_of(self._constants[target])
            else:
                address = self._entries[target]
            struct.pack_into("Q", argument, position_bytes, address)
        return relocatable.call._replace(argument=bytes(argument))

    def run(self, sizes: Sizes, seed: int) -> None:
        words = [seed if isinstance(x, Seed) else evaluate(x, sizes) for x in self._entries]
        if words != self._sent:
            self._sent = []  # in case of an interrupt
            self._gpu.copy(np.array(words, np.uint64).view(np.uint8), self._table)
            self._sent = words
        if self._replay:
            self._replay()
