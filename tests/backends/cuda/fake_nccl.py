"""The part of `cupy.cuda.nccl` that graphc uses, for the stand-in for CuPy. MPI does the sums.

As NCCL does, it takes bare addresses, runs a group only at its end, and refuses ranks that share
a card. Where NCCL would hang, as when ranks differ in a call, it fails.
"""

import ctypes
import importlib
import os
from types import SimpleNamespace

import numpy as np

_TYPES = {6: np.float16, 7: np.float32, 8: np.float64}


class NcclError(RuntimeError):
    pass


def make(cupy):
    groups, launches = [], []

    def launch(calls):
        launches.append(len(calls))
        for call in calls:
            call()

    def gather(size, value):
        if size == 1:
            return [value]
        return importlib.import_module("mpi4py.MPI").COMM_WORLD.allgather(value)

    class NcclCommunicator:
        def __init__(self, ndev, commId, rank):  # noqa: N803
            assert (type(commId), len(commId)) == (bytes, 128)
            self._size, self._device, self._pid = ndev, cupy.cuda.runtime.getDevice(), os.getpid()
            ids, ranks, cards = zip(*gather(ndev, (commId, rank, self._device)), strict=True)
            assert (set(ids), sorted(ranks)) == ({commId}, [*range(ndev)])
            if len(set(cards)) < ndev:
                raise NcclError("NCCL_ERROR_INVALID_USAGE: invalid usage")

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):  # noqa: N802
            assert (op, self._device) == (0, cupy.cuda.runtime.getDevice())
            assert stream == cupy.cuda.get_current_stream().ptr, "it would race with the step"

            def at(address):
                size_bytes = count * np.dtype(_TYPES[datatype]).itemsize
                memory = (ctypes.c_char * size_bytes).from_address(address)
                return np.frombuffer(memory, _TYPES[datatype])

            def call():
                terms = gather(self._size, at(sendbuf))
                assert len({(x.size, x.dtype) for x in terms}) == 1
                at(recvbuf)[:] = sum(terms[1:], terms[0])

            groups[-1].append(call) if groups else launch([call])

        def destroy(self):
            assert os.getpid() == self._pid
            self._device = None

    return SimpleNamespace(
        available=True,
        NCCL_SUM=0,
        NCCL_FLOAT16=6,
        NCCL_FLOAT32=7,
        NCCL_FLOAT64=8,
        NcclCommunicator=NcclCommunicator,
        NcclError=NcclError,
        get_unique_id=lambda: os.urandom(128),
        groupStart=lambda: groups.append([]),
        groupEnd=lambda: launch(groups.pop()),
        _launches=launches,  # the number of calls in each
    )
