"""What a back end offers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from backends.devices import Device, Memory
from backends.instructions import Instruction
from backends.sizes import Sizes

ARENA, PACKS = "arena", "packs"
DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Task:
    """An instruction, and the bytes of the ARENA buffer that it may use as scratch."""

    instruction: Instruction
    scratch_offset_bytes: int
    scratch_bytes: int
    pack_offset_bytes: int = 0  # of the bytes that it keeps in the PACKS buffer


class PackFormat(NamedTuple):
    """Instructions that have the same weight and the same format can share one packed copy."""

    size_bytes: int
    order: Hashable


class Routine(Protocol):
    """Tasks that are tied to their buffers. It keeps those alive, and is not re-entrant."""

    def run(self, sizes: Sizes, seed: int) -> None:
        """Runs the tasks in order, or on a GPU queues them. `seed` has 64 bits."""


class Backend(Protocol):
    def scratch_bytes(self, instruction: Instruction) -> int:
        """Depends on shapes alone, so it can be asked before the tensors have their places."""

    def load(self, tasks: Sequence[Task], buffers: Mapping[str, Memory], device: Device) -> Routine:
        """`device` holds the buffers."""

    def listing(self, tasks: Sequence[Task]) -> str:
        """The source of the kernels that these tasks need."""


@runtime_checkable
class Packer(Protocol):
    """A back end that is faster if it may keep steady weights in the PACKS buffer."""

    def pack_format(self, instruction: Instruction) -> PackFormat: ...

    def load_packing(self, tasks: Sequence[Task], buffers: Mapping[str, Memory]) -> Routine:
        """It has to run before these tasks, and after each change to their steady weights."""
