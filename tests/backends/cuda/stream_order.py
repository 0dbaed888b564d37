"""What CUDA promises of the order of work on streams, for the stand-in for CuPy.

Kernels run at once, and a copy from or to pinned memory runs as late as it may, so a missing wait
gives stale values. A copy that might instead run too early, or read memory that the host has
refilled, fails an assertion. Each stream and the host have a clock: for every stream, how much of
its work is known to lie behind them.
"""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds


@dataclass(eq=False)
class _Copy:
    stream: object
    time: int
    destination: np.ndarray
    values: np.ndarray
    pinned_source: np.ndarray | None
    is_done: bool = False


class StreamOrder:
    def __init__(self):
        self._host, self._copies, self._uses = Counter(), [], deque(maxlen=256)
        self._last_launch = None, 0
        self.overlaps = []  # for each upload from pinned memory: may a graph still be running?

    def _queue(self, stream):
        stream._clock[stream] += 1
        return stream._clock[stream]

    def _is_behind(self, stream, other, time):
        return time <= max(stream._clock[other], self._host[other])

    def use(self, stream, elements):
        self._uses.append((stream, self._queue(stream), *byte_bounds(elements)))

    def launch(self, stream):
        self._last_launch = stream, self._queue(stream)

    def upload(self, stream, source, destination):
        start, end = byte_bounds(destination)
        for other, time, low, high in self._uses:
            is_apart = end <= low or high <= start
            assert is_apart or self._is_behind(stream, other, time), "a race between streams"
        self._check_sources()
        self.overlaps.append(not self._is_behind(stream, *self._last_launch))
        self._copies.append(_Copy(stream, self._queue(stream), destination, source.copy(), source))

    def download(self, stream, source, destination):
        self._copies.append(_Copy(stream, self._queue(stream), destination, source.copy(), None))

    def stream_waits(self, stream, clock):
        stream._clock |= clock
        for copy in self._copies:
            if copy.pinned_source is not None and copy.time <= clock[copy.stream]:
                self._run(copy)

    def host_waits(self, clock):
        self._check_sources()
        self._host |= clock
        for copy in [x for x in self._copies if x.time <= self._host[x.stream]]:
            self._run(copy)
            self._copies.remove(copy)

    def _run(self, copy):
        if not copy.is_done:
            copy.destination[...], copy.is_done = copy.values, True

    def _check_sources(self):
        for copy in self._copies:
            if copy.pinned_source is not None:
                is_intact = copy.pinned_source.tobytes() == copy.values.tobytes()
                assert is_intact, "pinned memory was refilled while a copy may have been reading it"
