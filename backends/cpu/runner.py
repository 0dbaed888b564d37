"""Runs the launches of a routine: one native call, which starts and joins its own threads.

No thread outlives a call, so none idles between steps, and a fork finds nothing to repair. Each
thread starts two more, so that many cores do not wait for one to start them all.
"""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from backends.cpu.arguments import ArgumentTable, Bases, Field, Stage
from backends.cpu.barriers import Waiter
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.jit import address_of
from backends.cpu.target import Target
from backends.cpu.values import (
    INT32,
    WORD,
    Int,
    Pointer,
    call_external,
)
from backends.devices import Memory
from backends.errors import DeviceError
from backends.sizes import Sizes

F = TypeVar("F")

# The words that threads share, each on a cache line of its own.
_TICKETS, _STARTED, _ARRIVALS, _SHARED_WORDS = 0, 16, 32, 48
_CANCELLED = 2**32  # what a failure to start a thread adds to the count of those started
_CHILDREN = 2


class _Entry(NamedTuple, Generic[F]):
    kernel: F
    record: F
    threads: F
    barrier_after: F


class _Team(NamedTuple, Generic[F]):
    entries: F
    entry_count: F
    threads: F
    worker: F
    shared: F
    handles: F


def _increment(code: Builder, word: Pointer[Int], step: Int | int = 1) -> Int:
    return Int(code.raw, code.raw.atomic_rmw("add", word.raw, code.word(step).raw, "acq_rel"))


@dataclass(frozen=True)
class Worker(Kernel):
    """One thread's walk through the launches. If a thread cannot start, none runs anything."""

    dtype: str = "float32"
    arity = 1

    def emit(self, code: Builder) -> None:
        (address,) = code.arguments
        team = code.record(_Team[Int], address)
        shared, handles = code.words(team.shared), code.words(team.handles)
        thread, waiter = _increment(code, shared + _TICKETS), Waiter(code)
        first = thread * _CHILDREN + 1
        children = first, (first + _CHILDREN).minimum(team.threads)
        with code.loop(*children) as child:
            arguments = [(handles + child).raw, WORD(0), team.worker.raw, address.raw]
            status = Int(code.raw, call_external(code.raw, "pthread_create", INT32.raw, arguments))
            with code.when(~status.equals(0)):
                handles[child] = code.word(0)
            _increment(code, shared + _STARTED, status.equals(0).choose(code.word(1), _CANCELLED))
        with code.when(waiter.wait_until(shared + _STARTED, team.threads - 1) < _CANCELLED):
            self._run_entries(code, team, thread, waiter)
        with code.loop(*children) as child, code.when(~handles[child].equals(0)):
            call_external(code.raw, "pthread_join", INT32.raw, [handles[child].raw, WORD(0)])

    def _run_entries(self, code: Builder, team: _Team[Int], thread: Int, waiter: Waiter) -> None:
        arrivals, due = code.words(team.shared) + _ARRIVALS, code.variable(code.word(0))
        with code.loop(0, team.entry_count) as index:
            entry = code.record(_Entry[Int], team.entries, index)
            with code.when(thread < entry.threads):
                code.call(entry.kernel, entry.record, thread, entry.threads)
            with code.when(entry.barrier_after > 0):
                due.value += team.threads
                _increment(code, arrivals)
                waiter.wait_until(arrivals, due.value)


class NativeRoutine:
    def __init__(
        self, stages: Iterable[tuple[Stage, Bases]], buffers: Mapping[str, Memory], target: Target
    ) -> None:
        if "windows" in target.triple:
            raise DeviceError(
                "its kernels need POSIX threads. On Windows, run under WSL or on mx.reference()."
            )
        self._table = ArgumentTable(target, buffers)
        entries: list[_Entry[Field]] = []
        threads = earlier_width = 1
        for stage, bases in stages:
            width = max(launch.threads for launch in stage)
            # Work that stays on thread 0 is in order without a barrier.
            if entries and max(earlier_width, width) > 1:
                entries[-1] = entries[-1]._replace(barrier_after=1)
            entries += [
                _Entry(launch.kernel, self._table.add(launch.record, bases), launch.threads, 0)
                for launch in stage
            ]
            threads, earlier_width = max(threads, width), width

        self._shared = np.zeros(_SHARED_WORDS + threads, np.int64)
        shared = self._shared.ctypes.data
        handles = shared + _SHARED_WORDS * WORD_BYTES
        team = self._table.add(
            _Team[Field](entries, len(entries), threads, Worker(), shared, handles), {}
        )
        self._team = self._table.seal() + team.offset_bytes
        self._worker = ctypes.CFUNCTYPE(None, ctypes.c_int64)(address_of(Worker(), target))

    def run(self, sizes: Sizes, seed: int) -> None:
        self._table.update(sizes, seed)
        self._shared[:] = 0
        self._worker(self._team)
        if self._shared[_STARTED] >= _CANCELLED:
            raise OSError("could not start a thread; set OMP_NUM_THREADS to use fewer")
