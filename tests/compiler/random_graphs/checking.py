"""A mode in which the host runs one instruction at a time, and watches all memory around it.

Before an instruction, each byte of the arena that holds no value yet to be read becomes NaN. After
it, only the bytes that its step declares may have changed. Every array lies between guards of NaN.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from backends import host
from backends.devices import ALIGNMENT_BYTES, Host
from graphc._runtime.loaded import LoadedExecutable

NAN, GUARD_BYTES = 0xFF, 4 * ALIGNMENT_BYTES


@contextmanager
def checking():
    allocate, run, guarded = Host.allocate, LoadedExecutable.run, []

    def allocate_guarded(host, size_bytes):
        memory = allocate(host, size_bytes + 2 * GUARD_BYTES)
        memory[:GUARD_BYTES] = memory[-GUARD_BYTES:] = NAN
        guarded.append(memory)
        return memory[GUARD_BYTES:-GUARD_BYTES]

    def run_watched(loaded, phase, *arguments):
        with mock.patch.object(loaded, "_routine", return_value=Watched(loaded, phase)):
            run(loaded, phase, *arguments)
        for memory in guarded:
            is_whole = (memory[:GUARD_BYTES] == NAN).all() and (memory[-GUARD_BYTES:] == NAN).all()
            assert is_whole, f"a guard of {len(memory) - 2 * GUARD_BYTES} bytes was written to"

    with mock.patch.object(Host, "allocate", allocate_guarded):  # noqa: SIM117
        with mock.patch.object(LoadedExecutable, "run", run_watched):
            yield


class Watched:
    """A routine. It takes only addresses from the plan, and lifetimes from the steps."""

    def __init__(self, loaded, phase):
        self._loaded, self._executable, self._phase = loaded, loaded.executable, phase

    def run(self, sizes, seed):
        executable, made, last_reads = self._executable, {}, {}
        for number, operation in enumerate(executable.lowered.operations):
            last_reads |= dict.fromkeys(operation.step.all_reads, number)
            for part in operation.step.all_writes:
                made.setdefault(part.tensor, number)
        memory = self._loaded.arena.memory
        for number, operation in enumerate(executable.lowered.operations):
            if operation.phase is not self._phase or not executable.runs(operation):
                continue
            live = (x for x, end in last_reads.items() if made.get(x.tensor, 0) < number <= end)
            np.putmask(memory, self._outside(live, len(memory)), NAN)
            before = memory.copy()
            self._loaded.link(host.assemble(executable.target, [executable.task(operation)])).run(
                sizes, seed
            )
            strays = (before != memory) & self._outside(operation.step.all_writes, len(memory))
            assert not strays.any(), f"{operation.step.label} wrote to byte {strays.argmax()}"

    def _outside(self, parts, size_bytes):
        assignment, is_outside = self._executable.assignment, np.ones(size_bytes, bool)
        for part in parts:
            placement = assignment.placements[part.tensor]
            if not placement.tensor.external:
                place = placement.footprint.cover(part.footprint)
                start = assignment.regions[placement.tensor].offset_bytes + place.offset_bytes
                shape, strides = (place.rows, place.row_bytes), (place.pitch_bytes, 1)
                np.ndarray(shape, bool, is_outside, start, strides)[:] = False
        return is_outside
