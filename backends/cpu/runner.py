"""Runs the launches of a routine: one native call, on a team of threads.

    worker():                           the calling thread runs it first
        thread = the next number, from an atomic counter
        start up to two more threads on worker(), and wait until all threads have started
        for each stage:
            run(share = thread)
            if the stage is not complete soon: run(each other share)
            wait until it is complete
        if thread == 0: wait until the others have finished

    run(share), unless another thread has claimed it:
        for each launch of the stage with share < launch.threads:
            launch.kernel(launch.record, share, launch.threads)

Threads start each other in a binary tree, so that many cores do not wait for one to start them all.
On crowded cores, one that is running takes over the shares of those that are not. Scratch and
partial results belong to a share, so the bits of a result do not depend on who ran it.
"""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from backends.backend import Code, Routine
from backends.cpu import amx
from backends.cpu.arguments import Bases, Field, Placed, Stage
from backends.cpu.barriers import Waiter, add_atomically, exchange, load_atomically
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.jit import address_of
from backends.cpu.linking import ArgumentTable, Assembler, LinkedTable
from backends.cpu.target import Target
from backends.cpu.threads import (
    ARRIVALS,
    CLAIMS,
    MAILBOX,
    NEXT_THREAD,
    STARTED,
    UNFINISHED,
    WORDS_APART,
    Helper,
    Team,
    mailbox_address,
    start,
)
from backends.cpu.values import Int, Pointer
from backends.devices import Device, Memory
from backends.errors import DeviceError
from backends.sizes import Sizes

F = TypeVar("F")

_CANCELLED = 2**32  # what a failure to start a thread adds to the count of those started
_CHILDREN = 2


class _LaunchRecord(NamedTuple, Generic[F]):
    kernel: F
    record: F
    threads: F


class _StageRecord(NamedTuple, Generic[F]):
    launches: F
    launch_count: F
    shares: F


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
            self._run_stages(code, team, thread, waiter)
        if code.target.has_amx:
            amx.release(code)
        with code.when(thread.equals(0)):
            waiter.wait_until(counters + UNFINISHED, 0)

    def _run_stages(self, code: Builder, team: Team[Int], thread: Int, waiter: Waiter) -> None:
        counters = code.words(team.counters)
        done, due = counters + ARRIVALS, code.variable(code.word(0))
        has_taken_over = code.variable(code.word(0))
        with code.loop(0, team.stage_count) as number:
            stage = code.record(_StageRecord[Int], team.stages, number)
            due.value += stage.shares
            with code.when(thread < stage.shares):
                _run_share(code, counters, stage, number, thread)
            with code.when(has_taken_over.value.equals(0)):
                waiter.spin_until(done, due.value)
            has_taken_over.value = code.word(0)
            with code.when(load_atomically(code, done) < due.value):
                with code.loop(0, stage.shares) as share:
                    has_taken_over.value |= _run_share(code, counters, stage, number, share)
                waiter.wait_until(done, due.value)


def _run_share(
    code: Builder, counters: Pointer[Int], stage: _StageRecord[Int], number: Int, share: Int
) -> Int:
    """Gives 1 if this thread ran it. A claim holds the number of the next stage to claim."""
    claim, has_run = counters + CLAIMS + share * WORDS_APART, code.variable(code.word(0))
    seen = load_atomically(code, claim)
    with code.when(seen <= number), code.when(exchange(code, claim, seen, number + 1)):
        with code.loop(0, stage.launch_count) as index:
            launch = code.record(_LaunchRecord[Int], stage.launches, index)
            with code.when(share < launch.threads):
                code.call(launch.kernel, launch.record, share, launch.threads)
        add_atomically(code, counters + ARRIVALS)
        has_run.value = code.word(1)
    return has_run.value


def assemble(stages: Iterable[tuple[Stage, Bases]], target: Target) -> Code:
    assembler = Assembler()
    merged: list[tuple[list[_LaunchRecord[Field]], int]] = []
    for stage, bases in stages:
        shares = max(launch.threads for launch in stage)
        # Work that has one share is in order without a barrier.
        if not merged or max(merged[-1][1], shares) > 1:
            merged.append(([], shares))
        merged[-1][0].extend(
            _LaunchRecord(x.kernel, assembler.add(x.record, bases), x.threads) for x in stage
        )
    if not merged:
        return _Empty()
    threads = max(shares for _, shares in merged)
    records = [_StageRecord[Field](own, len(own), shares) for own, shares in merged]
    counter_words = CLAIMS + threads * WORDS_APART
    counters = assembler.add((0,) * counter_words, {})
    team = Team[Field](records, len(records), threads, Worker(), Helper(), counters)
    placed_team = assembler.add(team, {})
    return _NativeCode(assembler.finish(target), placed_team, counters, counter_words)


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
    counter_words: int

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
        self._counters = table.words[code.counters.offset_bytes // WORD_BYTES :][
            : code.counter_words
        ]
        entry_point = address_of(Worker(), code.table.target)
        self._worker = ctypes.CFUNCTYPE(None, ctypes.c_int64)(entry_point)

    def run(self, sizes: Sizes, seed: int) -> None:
        self._table.update(sizes, seed)
        self._counters[:] = 0
        self._counters[MAILBOX] = mailbox_address()
        self._worker(self._team)
        if self._counters[STARTED] >= _CANCELLED:
            raise OSError("could not start a thread; set OMP_NUM_THREADS to use fewer")
