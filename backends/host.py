"""Runs the host calls among some tasks, between the routines that a back end makes of the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from backends.backend import Backend, Code, Routine, Task
from backends.devices import HOST, Device, DeviceArray, Memory
from backends.instructions import HostCall
from backends.sizes import Sizes, evaluate
from backends.views import View


def assemble(backend: Backend, tasks: Sequence[Task]) -> Code:
    """Like the back end's own `assemble`, for tasks that may include host calls."""
    parts: list[Code | HostCall] = []
    for _, group in groupby(tasks, lambda task: isinstance(task.instruction, HostCall)):
        run = list(group)
        calls = [task.instruction for task in run if isinstance(task.instruction, HostCall)]
        parts += calls or [backend.assemble(run)]
    return _Interleaved(parts)


@dataclass(frozen=True, eq=False)
class _Interleaved:
    parts: Sequence[Code | HostCall]

    def link(self, buffers: Mapping[str, Memory], device: Device) -> Routine:
        routines = [
            _Call(x, dict(buffers), device) if isinstance(x, HostCall) else x.link(buffers, device)
            for x in self.parts
        ]
        return routines[0] if len(routines) == 1 else _Chain(routines)


@dataclass(frozen=True)
class _Chain:
    parts: Sequence[Routine]

    def run(self, sizes: Sizes, seed: int) -> None:
        for part in self.parts:
            part.run(sizes, seed)


class _Fetched(NamedTuple):
    """A view's elements, with the bytes that they span."""

    elements: DeviceArray
    on_host: Memory
    on_device: Memory


@dataclass(frozen=True)
class _Call:
    call: HostCall
    buffers: Mapping[str, Memory]
    device: Device

    def run(self, sizes: Sizes, seed: int) -> None:
        call = self.call
        self.device.synchronize()
        with self.device.selected(), np.errstate(all="ignore"):
            operands = [self._fetch(view, sizes) for view in call.operands]
            # The result may lie among other tensors' elements, which have to go back as they came.
            result = self._fetch(call.result, sizes)
            result.elements[...] = call.function(*(operand.elements for operand in operands))
            for written in result, *operands[len(operands) - call.updated_count :]:
                if written.on_host is not written.on_device:
                    self.device.copy(written.on_host, written.on_device)

    def _fetch(self, view: View, sizes: Sizes) -> _Fetched:
        item_bytes, shape = view.item_bytes, [evaluate(n, sizes) for n in view.shape]
        strides = [stride * item_bytes for stride in view.strides]
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        start = evaluate(view.offset, sizes) * item_bytes - before
        original = self.buffers[view.buffer][start : start + sum(map(abs, reaches)) + item_bytes]
        fetched = HOST.take(original)
        return _Fetched(np.ndarray(shape, view.dtype, fetched, before, strides), fetched, original)
