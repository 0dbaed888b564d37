"""Copies between the host and a card that neither has to wait for. They go through pinned memory.

host           refill pinned (once `uploaded`)
own stream         pinned -> buffer (once `consumed`), record `uploaded`
current stream         read buffer (once `uploaded`), record `consumed`
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from backends.cuda.driver import Gpu
from backends.cuda.installation import load_cupy
from backends.devices import ALIGNMENT_BYTES, DeviceArray, Memory


class _Layout(NamedTuple):
    """Arrays that lie one after another."""

    kinds: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]

    @property
    def offsets_bytes(self) -> list[int]:
        """Where each starts, and then where all end."""
        sizes = (prod(shape) * dtype.itemsize for shape, dtype in self.kinds)
        return [0, *accumulate(size + -size % ALIGNMENT_BYTES for size in sizes)]

    def views(self, memory: Memory) -> list[DeviceArray]:
        return [
            memory[start : start + prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
            for (shape, dtype), start in zip(self.kinds, self.offsets_bytes, strict=False)
        ]


def _pinned(cupy: Any, size_bytes: int) -> Memory:
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size_bytes), np.uint8, size_bytes)


class Uploader:
    """Sends arrays to a buffer on the card, beside the work that is queued there."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._cupy = gpu, load_cupy()[0]
        self._stream: Any = None
        self._uploaded: Any = None
        self._consumed: Any = None
        self._pinned: Any = ()
        self._buffer: Any = ()

    def send(
        self, sources: Sequence[DeviceArray], dtypes: Sequence[np.dtype[Any]]
    ) -> list[DeviceArray]:
        """The sources may change at once. Queue whatever reads the results within `reading`."""
        layout = _Layout([(x.shape, dtype) for x, dtype in zip(sources, dtypes, strict=True)])
        size_bytes = layout.offsets_bytes[-1]
        with self._gpu.selected():
            if size_bytes > len(self._buffer):
                self._allocate(size_bytes)
            self._uploaded.synchronize()
            for source, pinned in zip(sources, layout.views(self._pinned), strict=True):
                np.copyto(pinned, source, casting="unsafe")
            self._stream.wait_event(self._consumed)
            self._buffer[:size_bytes].set(self._pinned[:size_bytes], self._stream)
            self._uploaded.record(self._stream)
            return layout.views(self._buffer)

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._gpu.selected():
            self._cupy.cuda.get_current_stream().wait_event(self._uploaded)
        try:
            yield
        finally:
            with self._gpu.selected():
                self._consumed.record()

    def _allocate(self, size_bytes: int) -> None:
        self.release()
        cuda = self._cupy.cuda
        # A blocking stream would wait for all the work of the default one.
        self._stream = cuda.Stream(non_blocking=True)
        self._uploaded, self._consumed = (cuda.Event(disable_timing=True) for _ in range(2))
        self._pinned, buffer = _pinned(self._cupy, size_bytes), self._gpu.allocate(size_bytes)
        self._consumed.record()  # the buffer is being zeroed, and its last owner may still run
        self._buffer = buffer

    def release(self) -> None:
        """CuPy's pools hand memory out again at once, so no copy may be left in flight."""
        if self._stream is not None:
            with self._gpu.selected():
                self._stream.synchronize()
                self._pinned = self._buffer = ()
                self._stream = self._uploaded = self._consumed = None


class Downloader:
    """Fetches arrays as the work that is queued so far will leave them."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._cupy = gpu, load_cupy()[0]
        self._arrived: Any = None
        self._pinned: Any = ()

    def fetch(self, sources: Sequence[Any]) -> list[DeviceArray]:
        """Contiguous arrays. The results are valid from `wait` until the next call."""
        layout = _Layout([(x.shape, x.dtype) for x in sources])
        size_bytes = layout.offsets_bytes[-1]
        with self._gpu.selected():
            if size_bytes > len(self._pinned):
                self.release()
                self._arrived = self._cupy.cuda.Event(disable_timing=True)
                self._pinned = _pinned(self._cupy, size_bytes)
            results = layout.views(self._pinned)
            try:
                for source, result in zip(sources, results, strict=True):
                    source.get(out=result, blocking=False)
            finally:
                self._arrived.record()
        return results

    def wait(self) -> None:
        with self._gpu.selected():
            self._arrived.synchronize()

    def release(self) -> None:
        if self._arrived is not None:
            with self._gpu.selected():
                self._arrived.synchronize()
                self._pinned, self._arrived = (), None
