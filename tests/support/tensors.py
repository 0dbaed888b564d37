"""Runs a single instruction on views of any type and layout."""

import numpy as np

import graphc as mx
from backends.backend import ARENA, PACKS, Task
from backends.devices import HOST
from backends.views import View, dense_strides
from graphc._runtime import targets
from graphc._runtime.devices import device_for

FLOAT_DTYPES = ("bfloat16", "float16", "float32", "float64")
GUARD = 0xA5


class Tensors:
    """Views with a buffer each, in which every byte that is not theirs must stay as it is.

    A bfloat16 view is indexed as its bits.
    """

    def __init__(self):
        self._buffers, self._views = {}, []

    def add(self, shape, dtype, values=None, *, order=None, step=1, offset=3):
        strides = tuple(step * stride for stride in dense_strides(shape, order))
        view = View(f"tensor{len(self._views)}", offset, shape, strides, dtype)
        size_bytes = (np.prod(shape) * step + 64) * view.item_bytes
        self._buffers[view.buffer] = np.full(size_bytes, GUARD, "uint8")
        self._views.append(view)
        if values is not None:
            self[view][...] = values
        return view

    def add_numbers(self, values, dtype, **layout):
        """The type must hold the values exactly."""
        if dtype == "bfloat16":
            values = np.asarray(values, "float32").view("uint32") >> 16
        return self.add(values.shape, dtype, values, **layout)

    def numbers(self, view):
        """With bfloat16 as float32."""
        if view.dtype == "bfloat16":
            return (self[view].astype("uint32") << 16).view("float32")
        return self[view]

    def __getitem__(self, view):
        return self._array(view, self._buffers[view.buffer])

    @staticmethod
    def _array(view, buffer):
        strides = [stride * view.item_bytes for stride in view.strides]
        dtype = "uint16" if view.dtype == "bfloat16" else view.dtype
        return np.ndarray(view.shape, dtype, buffer, view.offset * view.item_bytes, strides)

    def run(self, context, instruction):
        backend, device = targets.backend_for(context, mx.Optimizations()), device_for(context)
        scratch_bytes = backend.scratch_bytes(instruction)
        buffers = {name: device.take(buffer) for name, buffer in self._buffers.items()}
        memory = buffers | {ARENA: device.allocate(scratch_bytes), PACKS: device.allocate(0)}
        backend.assemble([Task(instruction, 0, scratch_bytes)]).link(memory, device).run({}, 0)
        self._buffers = {name: HOST.take(buffer) for name, buffer in buffers.items()}
        for view in self._views:
            untouched = np.full_like(self._buffers[view.buffer], GUARD)
            self._array(view, untouched)[...] = self[view]
            assert untouched.tobytes() == self._buffers[view.buffer].tobytes(), view
