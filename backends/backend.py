"""What a back end offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from backends.instructions import Instruction
from backends.sizes import Sizes

ARENA = "arena"
ALIGNMENT_BYTES = 64
DTYPES = ("float32", "float64")

Memory = NDArray[np.uint8]


@dataclass(frozen=True)
class Task:
    """An instruction, and the bytes of the ARENA buffer that it may use as scratch."""

    instruction: Instruction
    scratch_offset_bytes: int
    scratch_bytes: int


class Routine(Protocol):
    """Tasks that are tied to their buffers. It keeps those alive, and is not re-entrant."""

    def run(self, sizes: Sizes, seed: int) -> None:
        """Runs the tasks in order. `seed` has 64 bits."""


class Backend(Protocol):
    def scratch_bytes(self, instruction: Instruction) -> int:
        """Depends on shapes alone, so it can be asked before the tensors have their places."""

    def load(self, tasks: Sequence[Task], buffers: Mapping[str, Memory]) -> Routine: ...

    def listing(self, tasks: Sequence[Task]) -> str:
        """The source of the kernels that these tasks need."""


def allocate(size_bytes: int) -> Memory:
    """Zeroed host memory that starts on a cache line."""
    padded = np.zeros(size_bytes + ALIGNMENT_BYTES, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT_BYTES
    return padded[start : start + size_bytes]
