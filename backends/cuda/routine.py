"""Ties launches to device memory, as one graph that serves every batch size and seed."""

from collections.abc import Mapping, Sequence

import numpy as np

from backends.cuda.driver import Call, Gpu
from backends.cuda.launches import Launch
from backends.cuda.params import WORD_BYTES, Address, Seed
from backends.devices import Memory, address_of
from backends.sizes import Sizes, SymbolicSize, evaluate


class GraphRoutine:
    """Kernels read the seed and the varying sizes from a table, which each run updates."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch], buffers: Mapping[str, Memory]) -> None:
        self._gpu, self._buffers = gpu, dict(buffers)
        leaves = (leaf for launch in launches for leaf in launch.params.leaves())
        self._entries = list(dict.fromkeys(x for x in leaves if isinstance(x, SymbolicSize | Seed)))
        self._table = gpu.allocate(len(self._entries) * WORD_BYTES)
        self._sent: list[int] = []
        calls = [self._call(launch) for launch in launches]
        self._replay = gpu.record(calls) if calls else None

    def _call(self, launch: Launch) -> Call:
        def locate(leaf: Address | SymbolicSize | Seed) -> int:
            if not isinstance(leaf, Address):
                return address_of(self._table) + self._entries.index(leaf) * WORD_BYTES
            offset = leaf.view.offset if isinstance(leaf.view.offset, int) else 0
            start = address_of(self._buffers[leaf.view.buffer])
            return start + offset * np.dtype(launch.dtype).itemsize

        argument = launch.params.pack(launch.dtype, locate)
        return Call(launch.kernel, launch.grid, launch.threads, argument)

    def run(self, sizes: Sizes, seed: int) -> None:
        words = [seed if isinstance(x, Seed) else evaluate(x, sizes) for x in self._entries]
        if words != self._sent:
            self._sent = []  # in case of an interrupt
            self._gpu.copy(np.array(words, np.uint64).view(np.uint8), self._table)
            self._sent = words
        if self._replay:
            self._replay()
