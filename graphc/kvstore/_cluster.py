"""The processes of an MPI job, which train one network together.

Before each exchange, every rank says what it is about to do. A rank that ends says so in the same
way, so one that is out of step gives the others an error where MPI would leave them waiting.
A process that a rank forks is no rank, and must never touch MPI.
"""

import atexit
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
from types import TracebackType
from typing import Any

import numpy as np

from graphc._frontend.array import NDArray
from graphc._runtime.devices import HOST, Communicator, DeviceArray
from graphc.base import MXNetError
from graphc.context import cpu
from graphc.kvstore._mpi import start_mpi
from graphc.kvstore._nccl import connect

# Large enough that latency does not count, and small beside a network's memory.
_MESSAGE_BYTES = 16 * 2**20
_ENDED = "has ended"


class Cluster:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self._report, self._pid = sys.excepthook, os.getpid()
        # By the GPU of every rank, so that all ranks miss an entry together.
        self._communicators: dict[tuple[int | None, ...], Communicator | None] = {}
        if self.size > 1:
            sys.excepthook = self._abort
            atexit.register(self._leave)

    def _abort(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self._report(kind, error, trace)
        if os.getpid() == self._pid:
            sys.stdout.flush()
            sys.stderr.flush()
            self._world.Abort(1)

    def _leave(self) -> None:
        while os.getpid() == self._pid and not self._mpi.Is_finalized():
            if all(task == _ENDED for task, _ in self._world.allgather((_ENDED, None))):
                for communicator in filter(None, self._communicators.values()):
                    communicator.close()
                return

    def gather(self, task: str, value: Any = None) -> list[Any]:
        """Each rank's value. All must be at the same task."""
        if os.getpid() != self._pid:
            raise MXNetError(
                f"This process is a fork of rank {self.rank}, so it cannot train with the others."
            )
        tasks, values = zip(*self._world.allgather((task, value)), strict=True)
        for rank, other in enumerate(tasks):
            if other != task:
                raise MXNetError(
                    f"Rank {self.rank} {task}, but rank {rank} {other}. "
                    "Every rank must train the same network for the same number of steps."
                )
        return list(values)

    def broadcast(self, arrays: Sequence[NDArray]) -> None:
        """Gives every rank the arrays of rank 0."""
        self._announce("is broadcasting", arrays)
        self._through_host(arrays, lambda x: self._world.Bcast(x.view(np.uint8)))

    def sum(self, arrays: Sequence[NDArray]) -> None:
        """Replaces each array by its sum over the ranks. They lie on one device."""
        context = arrays[0].context if arrays else cpu()
        own = context.device_id if context.device_type == "gpu" else None
        gpus = tuple(self._announce("is summing", arrays, own))
        if gpus not in self._communicators and self.size > 1 and set(gpus) != {None}:
            self._communicators[gpus] = connect(context, self.rank, self.gather)
        if communicator := self._communicators.get(gpus):
            for array in arrays:
                array._version.writes += 1
            communicator.sum([array._data for array in arrays])
        else:
            self._through_host(arrays, self._sum_message)

    def _sum_message(self, message: DeviceArray) -> None:
        total = message.astype(np.float32) if message.dtype == np.float16 else message
        self._world.Allreduce(self._mpi.IN_PLACE, total)  # MPI has no float16
        if total is not message:
            message[:] = total

    def _announce(self, task: str, arrays: Sequence[NDArray], value: Any = None) -> list[Any]:
        """NCCL hangs unless the ranks agree on the size and type of every single array."""
        size_bytes = sum(array._data.nbytes for array in arrays)
        checksum = zlib.crc32(repr([(x.size, x._data.dtype.char) for x in arrays]).encode())
        what = f"{len(arrays)} arrays of {size_bytes:,} bytes (sizes and types {checksum:08x})"
        return self.gather(f"{task} {what}", value)

    def _through_host(self, arrays: Sequence[NDArray], call: Callable[[DeviceArray], None]) -> None:
        if self.size == 1:
            return
        size_bytes = sum(array._data.nbytes for array in arrays)
        memory = HOST.allocate(min(size_bytes, _MESSAGE_BYTES))
        for pieces in _messages(arrays):
            ends = list(accumulate(piece.size for piece in pieces))
            dtype = pieces[0]._data.dtype
            message = memory[: ends[-1] * dtype.itemsize].view(dtype)
            parts = list(zip(pieces, np.split(message, ends[:-1]), strict=True))
            for piece, segment in parts:
                HOST.copy(piece._data, segment)
            call(message)
            for piece, segment in parts:
                piece[:] = segment


def _messages(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    """Flat views of one type. Small arrays share a message, and large ones span several."""
    for dtype, group in groupby(arrays, lambda array: array._data.dtype):
        free = capacity = _MESSAGE_BYTES // dtype.itemsize
        pieces: list[NDArray] = []
        for array in group:
            rest = array._data.reshape(-1)
            while rest.size:
                pieces.append(array._view(rest[:free]))
                rest, free = rest[free:], free - pieces[-1].size
                if not free:
                    yield pieces
                    pieces, free = [], capacity
        if pieces:
            yield pieces


@cache
def join_cluster() -> Cluster:
    return Cluster(start_mpi())
