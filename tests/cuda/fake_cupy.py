"""The part of CuPy that graphc uses, on host memory and the emulator.

It is as strict as CuPy: arrays do not mix with NumPy's, work needs its device to be current, and
a graph freezes its arguments. test_driver.py holds its signatures against the real ones.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np

from backends.devices import HOST


class Hardware:
    """Two GPUs. `run` is given each launch as (function, grid, threads, argument)."""

    def __init__(self, compile_kernel, run):
        self.compile_kernel, self.run = compile_kernel, run
        self.capability, self.limit_bytes = "90", float("inf")
        self.capacity_bytes, self.used_bytes, self.peak_bytes = 2**34, 0, 0
        self.allocations = self.downloads = self.captures = 0
        self.pinned, self.queued_copies = [], []  # host arrays, and copies from them
        self.waits = []  # the device of each stream that was waited for

    def release(self, size_bytes):
        self.used_bytes -= size_bytes


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


_hardware = None  # a test installs one
_current = _Current()


def _allocated(values):
    size_bytes = values.nbytes
    if _hardware.used_bytes + size_bytes > _hardware.limit_bytes:
        raise MemoryError(f"Out of memory allocating {size_bytes:,} bytes")
    memory = HOST.allocate(size_bytes)
    _hardware.allocations += bool(size_bytes)
    _hardware.used_bytes += size_bytes
    _hardware.peak_bytes = max(_hardware.peak_bytes, _hardware.used_bytes)
    weakref.finalize(memory.base, _hardware.release, size_bytes)
    cells = memory.view(values.dtype).reshape(values.shape)
    if any(values.strides) or values.any():  # so that a large array of zeros touches no page
        cells[...] = values
    return ndarray(cells, _current.devices[-1])


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if not isinstance(value, ndarray):
        return value
    assert value._device == _current.devices[-1], "the array's device is not the current one"
    return value._host


class ndarray:  # noqa: N801
    def __init__(self, host, device):
        self._host, self._device = host, device

    shape = property(lambda self: self._host.shape)
    size = property(lambda self: self._host.size)
    ndim = property(lambda self: self._host.ndim)
    dtype = property(lambda self: self._host.dtype)
    strides = property(lambda self: self._host.strides)
    device = property(lambda self: Device(self._device))
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._host.flags.c_contiguous))
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))

    def _derived(self, host):
        if host.size == 0 or np.may_share_memory(host, self._host):
            return ndarray(host, self._device)
        _operand(self)
        return _allocated(np.asarray(host))

    def reshape(self, *shape):
        return self._derived(self._host.reshape(*shape))

    def view(self, dtype=None):
        return self._derived(self._host.view(dtype or self.dtype))

    def copy(self):
        return _allocated(_operand(self))

    def get(self):
        _hardware.downloads += 1
        return self._host.copy()

    def set(self, arr):
        assert (type(arr), arr.dtype, arr.shape) == (np.ndarray, self.dtype, self.shape)
        assert self.flags.c_contiguous
        if is_memory_pinned(arr.ctypes.data):
            _hardware.queued_copies.append((self._host, arr))
        else:
            self._host[...] = arr

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        return self._derived(self._host[key])

    def __setitem__(self, key, value):
        value = _operand(value)
        assert not np.may_share_memory(value, self._host[key]), "memcpy between overlapping arrays"
        _operand(self)[key] = value

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if "out" not in kwargs:
            return _allocated(ufunc(*map(_operand, inputs), **kwargs))
        (out,) = kwargs.pop("out")
        ufunc(*map(_operand, inputs), out=_operand(out), **kwargs)
        return out

    def __array_function__(self, func, types, args, kwargs):
        assert func is np.shape
        return func(*(array._host for array in args))

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self._host.__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__

    def __dlpack_device__(self):
        return 2, self._device


def zeros(shape, dtype):
    return _allocated(np.broadcast_to(np.zeros((), dtype), shape))


def asarray(a):
    if isinstance(a, ndarray) and a._device == _current.devices[-1]:
        return a
    return _allocated(a._host if isinstance(a, ndarray) else np.asarray(a))


def from_dlpack(array):
    return ndarray(np.from_dlpack(array), array.__dlpack_device__()[1])


class MemoryPool:
    def free_all_blocks(self):
        _hardware.peak_bytes = _hardware.used_bytes

    def total_bytes(self):
        return _hardware.peak_bytes


def get_default_memory_pool():
    return MemoryPool()


class RawKernel:
    def __init__(self, function):
        self._function, self._device = function, _current.devices[-1]

    def __call__(self, grid, block, args):
        (job,), (threads,) = args, block
        assert job.size == 1
        assert 0 < grid[0] < 2**31
        assert 0 < grid[1] < 2**16
        assert self._device == _current.devices[-1]
        _current.streams[-1]._captured.append((self._function, grid, threads, job.tobytes()))


class RawModule:
    def __init__(self, code=None, *, options=()):
        self._code = code

    def get_function(self, name):
        return RawKernel(_hardware.compile_kernel(self._code, name))


class Device:
    def __init__(self, device):
        self._index = device

    mem_info = property(lambda self: (0, _hardware.capacity_bytes))
    compute_capability = property(lambda self: _hardware.capability)

    def __eq__(self, other):
        return self._index == other._index

    __hash__ = None

    def __enter__(self):
        _current.devices.append(self._index)

    def __exit__(self, *args):
        _current.devices.pop()

    def synchronize(self):
        pass


class Stream:
    def __init__(self, *, non_blocking=False):
        self._captured = None

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *args):
        _current.streams.pop()

    def synchronize(self):
        _hardware.waits.append(_current.devices[-1])
        while _hardware.queued_copies:
            np.copyto(*_hardware.queued_copies.pop(0))

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        _hardware.captures += 1
        return Graph(self._captured)


def get_current_stream():
    return Stream()


def is_memory_pinned(data):
    return any(data == array.ctypes.data for array in _hardware.pinned)


class Graph:
    def __init__(self, launches):
        self._launches, self._device = launches, _current.devices[-1]

    def launch(self):
        assert self._device == _current.devices[-1]
        for launch in self._launches:
            _hardware.run(*launch)


class CUDARuntimeError(RuntimeError):
    pass


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    Graph=Graph,
    MemoryPool=MemoryPool,
    get_current_stream=get_current_stream,
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    pinned_memory=SimpleNamespace(is_memory_pinned=is_memory_pinned),
    runtime=SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDeviceCount=lambda: 2),
)
