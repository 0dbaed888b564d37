"""The job that times graphc's convolutions, alone and with nothing fused, at several tile sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from backends.backend import ARENA, Task
from backends.cuda.backend import CudaBackend
from backends.cuda.launches import Tile
from backends.devices import HOST, Device, Memory
from backends.formula import IDENTITY
from backends.instructions import Convolve, Epilogue, Prologue, WeightGradient
from benchmarks.gpu.card import open_card
from benchmarks.gpu.convolutions import REPEATS, Case, Operands
from benchmarks.gpu.jobs import Emit
from benchmarks.gpu.timing import time_calls
from benchmarks.gpu.workloads import Workload

_RESULT = "result"


def _task(case: Case, backend: CudaBackend) -> Task:
    views, settings = case.layer.views, (case.layer.window, case.layer.groups)
    data, output = (Prologue(x.shape, (x,), IDENTITY) for x in (views["data"], views["output"]))
    result = Epilogue.storing(replace(views[case.result], buffer=_RESULT))
    instruction: Convolve | WeightGradient
    if case.result == "weight":
        instruction = WeightGradient("float32", data, output, *settings, result)
    else:
        transposed = case.result == "data"
        source = output if transposed else data
        instruction = Convolve("float32", source, views["weight"], *settings, transposed, result)
    return Task(instruction, 0, backend.scratch_bytes(instruction))


def _tiles(case: Case, backend: CudaBackend, others: Sequence[Tile]) -> list[Tile | None]:
    """The one that the back end chooses, and then the others. A depthwise layer has none."""
    for launch in backend.launches([_task(case, backend)]):
        if launch.tile:
            return list(dict.fromkeys([launch.tile, *others]))
    return [None]


def _upload(device: Device, operands: Operands, scratch_bytes: int) -> dict[str, Memory]:
    buffers = {
        key: device.take(elements).view(np.uint8) for key, elements in operands.elements.items()
    }
    result = device.allocate(max(map(len, buffers.values())))
    return buffers | {_RESULT: result, ARENA: device.allocate(scratch_bytes)}


def time_convolutions(
    emit: Emit, workload: Workload, precision: str, cases: Sequence[Case]
) -> None:
    device, operands = open_card(workload), Operands(cases)
    usual = CudaBackend(uses_tensor_cores=precision == "TF32")
    backends = [
        [replace(usual, tile=tile) for tile in _tiles(case, usual, workload.tiles)]
        for case in cases
    ]
    tasks: dict[CudaBackend, dict[Case, Task]] = {}
    for case, choices in zip(cases, backends, strict=True):
        for backend in choices:
            tasks.setdefault(backend, {})[case] = _task(case, backend)
    scratch_bytes = max(task.scratch_bytes for own in tasks.values() for task in own.values())
    buffers = _upload(device, operands, scratch_bytes)
    for backend, own in tasks.items():  # loaded together, their kernels compile side by side
        backend.assemble(list(own.values())).link(buffers, device)

    results = buffers[_RESULT].view(np.float32)
    for number, case in enumerate(cases):
        emit({"starting": number})
        places = np.dot(case.sampled_elements, case.layer.views[case.result].strides).tolist()
        for backend in backends[number]:
            for place in places:  # so that the last tile's result cannot stand in
                device.copy(np.full(1, np.nan), results[place : place + 1])
            task = tasks[backend][case]
            routine = backend.assemble([task] * REPEATS).link(buffers, device)
            replay = partial(routine.run, {}, 0)
            replay()
            timing = time_calls(replay, device.synchronize, workload.kernel_seconds)
            values = [float(HOST.take(results[place : place + 1])[0]) for place in places]
            emit(
                {
                    "case": number,
                    "tile": "{}x{}".format(*backend.tile) if backend.tile else "",
                    "is_default": backend is backends[number][0],
                    "launches": len(backend.launches([task])),
                    "seconds": timing.seconds / REPEATS,
                    "error": operands.error(case, values),
                }
            )
