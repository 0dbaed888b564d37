"""Sums arrays over the cards of several processes, with NCCL."""

import ctypes
import importlib
import socket
import warnings
from collections.abc import Sequence
from typing import Any

from backends.cuda.driver import Gpu
from backends.cuda.installation import load_cupy, nccl_advice
from backends.devices import DeviceArray, address_of
from backends.errors import DeviceError

_GROUP_SIZE = 1024  # older releases of NCCL refuse groups of more than 2,048


class Communicator:
    """One rank's end. Making it involves no other rank; `join` and `sum` involve them all."""

    def __init__(self, gpu: Gpu) -> None:
        """Raises DeviceError if there is no NCCL."""
        self._gpu, self._cupy = gpu, load_cupy()[0]
        with warnings.catch_warnings(action="ignore"):  # CuPy's own, about a missing library
            self._nccl: Any = importlib.import_module("cupy.cuda.nccl")
        if not self._nccl.available:
            raise DeviceError(f"CuPy cannot load NCCL. {nccl_advice(self._cupy)}")
        with gpu.selected():
            # Ranks may number the cards differently, as under CUDA_VISIBLE_DEVICES.
            bus = self._cupy.cuda.runtime.deviceGetPCIBusId(gpu.index)
        self.card = f"{bus} of {socket.gethostname()}"

    def unique_id(self) -> object:
        """One rank makes it, and all give it to `join`."""
        with self._gpu.selected():
            return self._nccl.get_unique_id()

    def join(self, unique_id: object, rank: int, size: int) -> None:
        with self._gpu.selected():
            self._ranks = self._nccl.NcclCommunicator(size, unique_id, rank)
        # CuPy destroys it with its last reference. A forked child would so end its parent's.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._ranks))

    def sum(self, arrays: Sequence[DeviceArray]) -> None:
        """Queues sums in place. NCCL launches those of a group together, so none is packed."""
        nccl = self._nccl
        with self._gpu.selected():
            stream = self._cupy.cuda.get_current_stream().ptr
            calls = [
                (address_of(x), x.size, getattr(nccl, f"NCCL_{x.dtype.name.upper()}"))
                for x in arrays
                if x.size
            ]
            for start in range(0, len(calls), _GROUP_SIZE):
                nccl.groupStart()
                try:
                    for address, count, dtype in calls[start : start + _GROUP_SIZE]:
                        self._ranks.allReduce(address, address, count, dtype, nccl.NCCL_SUM, stream)
                finally:
                    nccl.groupEnd()

    def close(self) -> None:
        self._gpu.synchronize()
        with self._gpu.selected():
            self._ranks.destroy()
