"""Code is lowered once for each alignment of its buffers, and linking only fills in addresses."""

from unittest.mock import Mock

import numpy as np
import pytest

from backends.backend import Task
from backends.cuda import backend
from backends.instructions import Epilogue, Map
from backends.views import View
from graphc._runtime.devices import device_for


def conversion(source_dtype):
    source, result = View("x", 0, (8,), (1,), source_dtype), View("y", 0, (8,), (1,), "float32")
    return Task(Map("float32", Epilogue.copying(source, result)), 0, 0)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_each_alignment_is_lowered_once(dtype, gpu, monkeypatch):
    lowering = Mock(wraps=backend._lower_piece)
    monkeypatch.setattr(backend, "_lower_piece", lowering)
    device, code = device_for(gpu), backend.CudaBackend().assemble([conversion(dtype)])
    assert lowering.call_count == 1

    elements = device.take(np.arange(32, dtype=dtype))
    runs = []
    for start, lowerings in (0, 1), (16, 1), (1, 2), (17, 2), (0, 2):
        buffers = {"x": elements[start : start + 8].view("uint8"), "y": device.allocate(32)}
        runs.append((start, buffers["y"], code.link(buffers, device)))
        assert lowering.call_count == lowerings
    for start, result, routine in runs:
        routine.run({}, 0)
        assert result.view("float32").get().tolist() == list(range(start, start + 8))


def test_code_is_hashed_by_identity():
    first, second = (backend.CudaBackend().assemble([conversion("uint8")]) for _ in range(2))
    assert len({first, second, first}) == 2
