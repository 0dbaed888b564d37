"""Runs the launches of a routine: one native call, on a team of threads.

    worker():                           the calling thread runs it first
        thread = the next number, from an atomic counter
        start up to two more threads on worker(), and wait until all threads have started
        for each launch:
            if thread < launch.threads:
                launch.kernel(launch.record, thread, launch.threads)
            if the launch ends a stage:
                barrier
        if thread == 0: wait until the others have finished

Threads start each other in a binary tree, so that many cores do not wait for one to start them all.
"""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.backend import Code, Routine
from backends.cpu import amx
from backends.cpu.arguments import Bases, Field, Placed, Stage
from backends.cpu.barriers import Waiter, add_atomically
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.jit import address_of
from backends.cpu.linking import ArgumentTable, Assembler, LinkedTable
from backends.cpu.target import Target
from backends.cpu.threads import (
    ARRIVALS,
    COUNTER_WORDS,
    MAILBOX,
    NEXT_THREAD,
    STARTED,
    UNFINISHED,
    Helper,
    Team,
    mailbox_address,
    start,
)
from backends.cpu.values import Int
from backends.devices import Device, Memory
from backends.errors import DeviceError
from backends.sizes import Sizes

F = TypeVar("F")

_CANCELLED = 2**32  # what a failure to start a thread adds to the count of those started
_CHILDREN = 2


class _Entry(NamedTuple, Generic[F]):
    kernel: F
    record: F
    threads: F
    barrier_after: F


@dataclass(frozen=True)
class Worker(Kernel):
    """What each thread runs. If a thread cannot start, none runs anything."""

    dtype: str = "float32"
    arity = 1

    def emit(self, code: Builder) -> None:
        (address,) = code.arguments
        team = code.record(Team[Int], address)
        counters, waiter = code.words(team.counters), Waiter(code)
        thread = add_atomically(code, counters + NEXT_THREAD)
        first = thread * _CHILDREN + 1
        with code.loop(first, (first + _CHILDREN).minimum(team.threads)):
            has_started = start(code, address, team, waiter)
            add_atomically(code, counters + STARTED, has_started.choose(code.word(1), _CANCELLED))
        with code.when(waiter.wait_until(counters + STARTED, team.threads - 1) < _CANCELLED):
            self._run_entries(code, team, thread, waiter)
        if code.target.has_amx:
            amx.release(code)
        with code.when(thread.equals(0)):
            waiter.wait_until(counters + UNFINISHED, 0)

    def _run_entries(self, code: Builder, team: Team[Int], thread: Int, waiter: Waiter) -> None:
        arrivals, due = code.words(team.counters) + ARRIVALS, code.variable(code.word(0))
        with code.loop(0, team.entry_count) as index:
            entry = code.record(_Entry[Int], team.entries, index)
            with code.when(thread < entry.threads):
                code.call(entry.kernel, entry.record, thread, entry.threads)
            with code.when(entry.barrier_after > 0):
                due.value += team.threads
                add_atomically(code, arrivals)
                waiter.wait_until(arrivals, due.value)


def assemble(stages: Iterable[tuple[Stage, Bases]], target: Target) -> Code:
    assembler = Assembler()
    entries: list[_Entry[Field]] = []
    threads = earlier_width = 1
    for stage, bases in stages:
        width = max(launch.threads for launch in stage)
        # Work that stays on thread 0 is in order without a barrier.
        if entries and max(earlier_width, width) > 1:
            entries[-1] = entries[-1]._replace(barrier_after=1)
        entries += [
            _Entry(launch.kernel, assembler.add(launch.record, bases), launch.threads, 0)
            for launch in stage
        ]
        threads, earlier_width = max(threads, width), width
    if not entries:
        return _Empty()
    counters = assembler.add((0,) * COUNTER_WORDS, {})
    team = Team[Field](entries, len(entries), threads, Worker(), Helper(), counters)
    placed_team = assembler.add(team, {})
    return _NativeCode(assembler.finish(target), placed_team, counters)


class _Empty:
    """The code of no launches, which is its own routine."""

    def link(self, buffers: Mapping[str, Memory], device: Device) -> Routine:
        return self

    def run(self, sizes: Sizes, seed: int) -> None:
        pass


@dataclass(frozen=True, eq=False)
class _NativeCode:
    table: ArgumentTable
    team: Placed
    counters: Placed

    def link(self, buffers: Mapping[str, Memory], device: Device) -> Routine:
        if "windows" in self.table.target.triple:
            raise DeviceError(
                "its kernels need POSIX threads. On Windows, run under WSL or on mx.reference()."
            )
        return NativeRoutine(self, buffers)


class NativeRoutine:
    def __init__(self, code: _NativeCode, buffers: Mapping[str, Memory]) -> None:
        self._table = table = LinkedTable(code.table, buffers)
        self._team = table.address + code.team.offset_bytes
        self._counters = table.words[code.counters.offset_bytes // WORD_BYTES :][:COUNTER_WORDS]
        entry_point = address_of(Worker(), code.table.target)
        self._worker = ctypes.CFUNCTYPE(None, ctypes.c_int64)(entry_point)

    def run(self, sizes: Sizes, seed: int) -> None:
        self._table.update(sizes, seed)
        self._counters[:] = 0
        self._counters[MAILBOX] = mailbox_address()
        self._worker(self._team)
        if self._counters[STARTED] >= _CANCELLED:
            raise OSError("could not start a thread; set OMP_NUM_THREADS to use fewer")
