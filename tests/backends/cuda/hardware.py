"""Puts the emulator behind mx.gpu(), and tells it which views each launch may touch."""

import importlib.util
import sys
import threading

import pytest

from backends.cuda import backend
from backends.cuda.routine import GraphRoutine
from backends.sizes import evaluate
from graphc._runtime import devices as runtime_devices
from tests.backends.cuda import fake_nccl
from tests.backends.cuda.emulator import READABLE, WRITABLE, Access, Emulator

_BYTE_ALIASES = 2**62  # as in emulator.cpp
_running = threading.local()


class CheckedRoutine(GraphRoutine):
    def __init__(self, *arguments):
        self._addresses = []  # of each launch in turn, since two kernels may have one argument
        super().__init__(*arguments)

    def _relocated(self, relocatable):
        self._addresses.append(relocatable.addresses)
        return super()._relocated(relocatable)

    def run(self, sizes, seed):
        _running.routine, self._sizes, self._to_come = self, sizes, iter(self._addresses)
        try:
            super().run(sizes, seed)
        finally:
            del _running.routine

    def accesses(self):
        """The next launch's views at this run's sizes, so that stale rows are out of bounds."""
        yield Access(self._table.data.ptr, (), (), self._table.nbytes, READABLE)
        for table in self._steps, *self._constants.values():
            yield Access(table.data.ptr, (), (), table.nbytes, READABLE)
        views = [*map(self._access, next(self._to_come))]
        wide, narrow = ([x.ends for x in views if (x.item_bytes < 4) == y] for y in (False, True))
        # A merged launch may reuse memory for another type. A byte must have only one record.
        is_mixed = any(x[0] < y[1] and y[0] < x[1] for x in wide for y in narrow)
        for access in views:
            yield _byte_by_byte(access) if is_mixed or access.item_bytes < 4 else access

    def _access(self, address):
        view, memory = address.view, self._buffers[address.view.buffer]
        access = Access(
            memory.data.ptr + evaluate(view.offset, self._sizes) * view.item_bytes,
            tuple(evaluate(size, self._sizes) for size in view.shape),
            tuple(stride * view.item_bytes for stride in view.strides),
            view.item_bytes,
            WRITABLE if address.is_written else READABLE,
        )
        start, end = access.ends
        assert memory.data.ptr <= start < end <= memory.data.ptr + memory.nbytes
        return access


def _byte_by_byte(access):
    """The emulator tracks words, so it tracks narrower elements at aliases of a word per byte."""
    return access._replace(
        address=_BYTE_ALIASES + 4 * access.address,
        strides_bytes=tuple(4 * stride for stride in access.strides_bytes),
        item_bytes=4 * access.item_bytes,
    )


def install(monkeypatch, emulator):
    def run(function, grid, threads, argument):
        emulator.run(function, grid, threads, argument, _running.routine.accesses())

    # A copy of its own, so that what an earlier test left to the garbage collector is not counted.
    spec = importlib.util.find_spec("tests.backends.cuda.fake_cupy")
    fake_cupy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fake_cupy)
    hardware = fake_cupy._hardware
    hardware.compile_kernel, hardware.run = emulator.compile, run
    # Some of the real CuPy's modules import more when they are first looked at, as Hypothesis looks
    # at every module. They would find the stand-in, and stay broken.
    for name in [name for name in sys.modules if name.startswith("cupy")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    hardware.nccl = fake_nccl.make(fake_cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", hardware.nccl)
    monkeypatch.setattr(runtime_devices, "_gpus", {})
    monkeypatch.setattr(backend, "GraphRoutine", CheckedRoutine)
    return hardware


def install_for_good(folder):
    """For a process that runs no tests. The folder keeps the compiled kernels."""
    folder.mkdir(parents=True, exist_ok=True)
    return install(pytest.MonkeyPatch(), Emulator(folder))
