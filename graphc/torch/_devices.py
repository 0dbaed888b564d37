"""PyTorch's devices, streams and generators, as the runtime needs them."""

import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

from graphc._runtime.devices import HOST, DeviceArray, queueing_on
from graphc.context import Context, cpu, gpu


def context_of(device: torch.device) -> Context:
    return gpu(device.index or 0) if device.type == "cuda" else cpu()


class Precisions(NamedTuple):
    """What PyTorch allows for float32 on a card, such as "tf32"."""

    convolutions: str
    matrix_products: str


def precisions() -> Precisions:
    backends = torch.backends
    return Precisions(backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)


def has_tf32(context: Context) -> bool:
    """PyTorch allows it even on cards that lack it. A card that is not there is taken to be new."""
    if context.device_type != "gpu":
        return False
    is_absent = context.device_id >= torch.cuda.device_count()
    return bool(is_absent or torch.cuda.get_device_capability(context.device_id) >= (8, 0))


def allocate(size_bytes: int, device: torch.device) -> torch.Tensor:
    """On a card, PyTorch's allocator can make room from its cache. NumPy's asks for huge pages."""
    if device.type == "cpu":
        return torch.from_numpy(HOST.allocate(size_bytes))
    return torch.empty(size_bytes, dtype=torch.uint8, device=device)


class Recycler:
    """Allocates, and on the host reuses the last allocation once no tensor refers to it.

    Fresh pages would cost a few percent of a step. On a card, PyTorch's allocator does the same.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last: tuple[DeviceArray, weakref.ref[DeviceArray]] | None = None  # and its lent view

    def take(self, size_bytes: int) -> torch.Tensor:
        if self._device.type != "cpu":
            return allocate(size_bytes, self._device)
        if self._last and (len(self._last[0]) != size_bytes or self._last[1]() is not None):
            self.clear()
        memory = self._last[0] if self._last else HOST.allocate(size_bytes)
        lent = memory[:]
        self._last = memory, weakref.ref(lent)
        return torch.from_numpy(lent)

    def clear(self) -> None:
        self._last = None


def draw_seed(device: torch.device) -> int:
    """From the device's own generator, and on a card without waiting for it."""
    if device.type == "cpu":
        return int(torch.empty((), dtype=torch.int64, device=device).random_())
    generator = torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # Philox takes only multiples of 4
    return hash((generator.initial_seed(), offset)) % 2**64


class Queue:
    """Orders the runs that share arenas, whichever stream is current for each."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last: torch.cuda.Stream | None = None

    def running_in(self, arena: torch.Tensor) -> AbstractContextManager[object]:
        if self._device.type == "cpu":
            return nullcontext()
        stream = torch.cuda.current_stream(self._device)
        if self._last is not None and self._last != stream:
            stream.wait_stream(self._last)
        self._last = stream
        arena.record_stream(stream)
        return queueing_on(context_of(self._device), stream)
