"""Where memory lives: on the host, or on a GPU."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

ALIGNMENT_BYTES = 64

# An array of NumPy's or of CuPy's, which has the same methods and takes NumPy's functions.
Cells = NDArray[Any]
Memory = NDArray[np.uint8]


class DeviceError(RuntimeError):
    """A device cannot be used. The message tells the user what to do about it."""


class Device(Protocol):
    def allocate(self, size_bytes: int) -> Memory:
        """Zeroed and aligned. Raises MemoryError if there is no room."""

    def take(self, cells: Cells) -> Cells:
        """The same values on this device: the array itself if it is here already."""

    def copy(self, source: Cells, destination: Cells) -> None:
        """From anywhere to this device, between arrays of one shape that may overlap."""

    def selected(self) -> AbstractContextManager[object]:
        """Hold it to compute on this device's arrays."""

    def synchronize(self) -> None:
        """Waits until all queued work is done."""


class Host:
    def allocate(self, size_bytes: int) -> Memory:
        padded = np.zeros(size_bytes + ALIGNMENT_BYTES, np.uint8)
        start = -padded.ctypes.data % ALIGNMENT_BYTES
        return padded[start : start + size_bytes]

    def take(self, cells: Cells) -> Cells:
        foreign: Any = cells
        return cells if isinstance(cells, np.ndarray) else np.asarray(foreign.get())

    def copy(self, source: Cells, destination: Cells) -> None:
        destination[...] = self.take(source)

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self) -> None:
        pass


HOST = Host()


def overlaps(cells: Cells, others: Iterable[Cells]) -> bool:
    """Whether the array may share memory with one of the others, wherever each of them is."""
    return any(
        isinstance(cells, np.ndarray) == isinstance(other, np.ndarray)
        and np.may_share_memory(cells, other)
        for other in others
    )


def is_shareable(cells: Cells) -> bool:
    """Whether kernels, which take an address and a shape but no strides, can use it in place."""
    return cells.flags.carray if isinstance(cells, np.ndarray) else cells.flags.c_contiguous
