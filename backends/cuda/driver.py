"""A GPU, through CuPy. Work is queued on CuPy's current stream."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from backends.cuda import arrays
from backends.cuda.installation import check_compiler, load_cupy
from backends.cuda.launches import Kernel
from backends.cuda.selection import selected
from backends.devices import DeviceArray, Memory, is_same_view, overlaps
from backends.errors import DeviceError

# Left to itself, NVRTC fuses a product with a sum wherever both land in one kernel, so a value that
# is computed twice could differ from itself. Kernels call fma where they want one.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")


class Call(NamedTuple):
    kernel: Kernel
    grid: tuple[int, int]
    threads: int
    argument: bytes


def gpu_count() -> int:
    try:
        return load_cupy()[1]
    except DeviceError:
        return 0


class Gpu:
    def __init__(self, index: int) -> None:
        """Raises MemoryError if the card has no memory for a context."""
        self._cupy, count = load_cupy()
        if not 0 <= index < count:
            raise DeviceError(f"this machine's GPUs are numbered from 0 to {count - 1}")
        self.index = index
        self._device = self._cupy.cuda.Device(index)
        self._capturing = threading.Lock()  # CUDA forbids waiting for a device meanwhile
        self._functions: dict[Kernel, Any] = {}
        with self.selected():
            self.capability = int(self._device.compute_capability)  # 90 stands for 9.0
            check_compiler(self._cupy, self.capability)
            self.capacity_bytes = int(self._device.mem_info[1])

    def selected(self) -> AbstractContextManager[object]:
        return selected(self._cupy, self.index)

    def synchronize(self) -> None:
        with self.selected(), self._capturing:
            self._device.synchronize()

    def allocate(self, size_bytes: int) -> Memory:
        with self.selected():
            memory: Memory = self._cupy.zeros(size_bytes, np.uint8)
        return memory

    def borrow(self, address: int, size_bytes: int) -> Memory:
        cuda = self._cupy.cuda
        with self.selected():
            start = cuda.MemoryPointer(cuda.UnownedMemory(address, size_bytes, None, self.index), 0)
            memory: Memory = self._cupy.ndarray((size_bytes,), np.uint8, start)
        return memory

    @contextmanager
    def queueing_on(self, stream: object) -> Iterator[None]:
        """The stream is another library's, and speaks CUDA's stream protocol."""
        with self.selected(), self._cupy.cuda.Stream.from_external(stream):
            yield

    def release_unused(self) -> None:
        with self.selected(), self._capturing:
            self._cupy.get_default_memory_pool().free_all_blocks()

    def take(self, elements: Any) -> DeviceArray:
        is_on_host = isinstance(elements, np.ndarray)
        if not is_on_host and elements.device.id == self.index:
            own: DeviceArray = elements
            return own
        if not is_on_host:
            with selected(self._cupy, elements.device.id):
                elements = elements if elements.flags.c_contiguous else elements.copy()
                self._finish_stream()  # streams of different GPUs do not wait for each other
        with self.selected():
            own = arrays.upload(self._cupy, elements)
            if not is_on_host or self._is_pinned(elements):
                self._finish_stream()
        return own

    def _finish_stream(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def _is_pinned(self, elements: DeviceArray) -> bool:
        """A copy from pinned memory is only queued, and its owner may refill it at once."""
        return bool(self._cupy.cuda.pinned_memory.is_memory_pinned(elements.ctypes.data))

    def adopt(self, exporter: object) -> DeviceArray:
        """The memory of any array on this GPU that speaks DLPack."""
        with self.selected():
            is_own = isinstance(exporter, self._cupy.ndarray)
            elements: Any = exporter if is_own else self._cupy.from_dlpack(exporter)
        own: DeviceArray = elements
        return own

    def copy(self, source: DeviceArray, destination: Any) -> None:
        with self.selected():
            if isinstance(source, np.ndarray) and destination.flags.c_contiguous:
                destination.set(source.astype(destination.dtype, copy=False))
                if self._is_pinned(source):
                    self._finish_stream()
            elif not is_same_view(source, destination):
                self.assign(destination, (...,), source)

    def assign(self, destination: DeviceArray, key: tuple[Any, ...], value: DeviceArray) -> None:
        with self.selected():
            if value.ndim or not isinstance(value, np.ndarray):
                value = self.take(value)
                # CuPy would use memcpy for two arrays of one layout, even if they overlap.
                value = value.copy() if overlaps(value, [destination]) else value
            arrays.assign(self._cupy, destination, key, value)

    def compute(
        self, function: np.ufunc, left: Any, right: Any, out: DeviceArray | None = None
    ) -> DeviceArray:
        with self.selected():
            return arrays.compute(self._cupy, function, left, right, out)

    def record(self, calls: Sequence[Call]) -> Callable[[], None]:
        """A function that queues all the calls as one CUDA graph."""
        self._compile(call.kernel for call in calls)
        with self.selected(), self._capturing, self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for kernel, grid, threads, argument in calls:
                    # An array of one element is passed by value.
                    params = np.frombuffer(argument, f"V{len(argument)}")
                    self._functions[kernel](grid, (threads,), (params,))
            except BaseException:
                with suppress(RuntimeError):  # a spoiled capture ends in an error that says less
                    stream.end_capture()
                raise
            held = [stream.end_capture()]

        def replay() -> None:
            with self.selected():
                held[0].launch()

        weakref.finalize(replay, self._destroy, held)
        return replay

    def _destroy(self, graphs: list[Any]) -> None:
        """The garbage collector may run in a thread that is still on card 0."""
        with suppress(RuntimeError), self.selected():  # as after a fault, or in a forked child
            graphs.clear()

    def _compile(self, kernels: Iterable[Kernel]) -> None:
        def load(kernel: Kernel) -> Any:
            with self.selected():
                module = self._cupy.RawModule(code=kernel.source, options=COMPILER_OPTIONS)
                return module.get_function(kernel.name)

        missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._functions]
        with ThreadPoolExecutor() as pool:  # NVRTC runs outside the interpreter's lock
            self._functions.update(zip(missing, pool.map(load, missing), strict=True))
