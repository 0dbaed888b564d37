"""Puts the emulator behind mx.gpu(), and tells it which views each launch may touch."""

import importlib.util
import sys
import threading

import numpy as np
import pytest

from backends.cuda import backend
from backends.cuda.params import Address
from backends.cuda.routine import GraphRoutine
from backends.sizes import evaluate
from graphc._runtime import devices as runtime_devices
from tests.backends.cuda.emulator import READABLE, WRITABLE, Access, Emulator

_running = threading.local()


class CheckedRoutine(GraphRoutine):
    def __init__(self, *arguments):
        self._launches = {}
        super().__init__(*arguments)

    def _call(self, launch):
        call = super()._call(launch)
        self._launches[call.argument] = launch
        return call

    def run(self, sizes, seed):
        _running.routine, self._sizes = self, sizes
        try:
            super().run(sizes, seed)
        finally:
            del _running.routine

    def accesses(self, argument):
        """The views of a launch at the sizes of this run, so that stale rows are out of bounds."""
        launch = self._launches[argument]
        item_bytes = np.dtype(launch.dtype).itemsize
        yield Access(self._table.data.ptr, (), (), self._table.nbytes, READABLE)
        for leaf in launch.params.leaves():
            if isinstance(leaf, Address):
                view, memory = leaf.view, self._buffers[leaf.view.buffer]
                access = Access(
                    memory.data.ptr + evaluate(view.offset, self._sizes) * item_bytes,
                    tuple(evaluate(size, self._sizes) for size in view.shape),
                    tuple(stride * item_bytes for stride in view.strides),
                    item_bytes,
                    WRITABLE if leaf.is_written else READABLE,
                )
                start, end = access.ends
                assert memory.data.ptr <= start < end <= memory.data.ptr + memory.nbytes
                yield access


def install(monkeypatch, emulator):
    def run(function, grid, threads, argument):
        emulator.run(function, grid, threads, argument, _running.routine.accesses(argument))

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
    monkeypatch.setattr(runtime_devices, "_gpus", {})
    monkeypatch.setattr(backend, "GraphRoutine", CheckedRoutine)
    return hardware


def install_for_good(folder):
    """For a process that runs no tests. The folder keeps the compiled kernels."""
    folder.mkdir(parents=True, exist_ok=True)
    return install(pytest.MonkeyPatch(), Emulator(folder))
