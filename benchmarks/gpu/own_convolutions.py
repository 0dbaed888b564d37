"""The job that times graphc's convolutions, alone and with nothing fused, at several tile sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backends.backend import ARENA, Task
from backends.cuda.backend import CudaBackend
from backends.cuda.launches import Tile
from backends.devices import HOST, Device, Memory
from backends.dtypes import convert, item_bytes, numpy_dtype
from backends.formula import IDENTITY
from backends.instructions import Convolve, Epilogue, Prologue, WeightGradient
from benchmarks.gpu.card import open_card
from benchmarks.gpu.convolutions import REPEATS, Case, Operands
from benchmarks.gpu.jobs import READY, Emit
from benchmarks.gpu.timing import time_calls
from benchmarks.gpu.workloads import Workload

_RESULT = "result"


def _dtypes(precision: str) -> dict[str, str]:
    """Of each tensor in memory, as in a step."""
    images = "bfloat16" if precision == "bfloat16" else "float32"
    return {"data": images, "weight": "float32", "output": images}


def _task(case: Case, backend: CudaBackend, precision: str) -> Task:
    """Its weight is packed once for all repeats, as a step packs all weights in one launch."""
    dtypes, settings = _dtypes(precision), (case.layer.window, case.layer.groups)
    views = {key: replace(view, dtype=dtypes[key]) for key, view in case.layer.views.items()}
    data, output = (Prologue(x.shape, (x,), IDENTITY) for x in (views["data"], views["output"]))
    result = Epilogue.storing(replace(views[case.result], buffer=_RESULT))
    instruction: Convolve | WeightGradient
    if case.result == "weight":
        instruction = WeightGradient("float32", data, output, *settings, result)
    else:
        transposed = case.result == "data"
        source = output if transposed else data
        instruction = Convolve("float32", source, views["weight"], *settings, transposed, result)
        instruction = replace(instruction, weight_is_constant=True)
    instruction = replace(instruction, rounds_operands=precision == "bfloat16")
    scratch_bytes = backend.scratch_bytes(instruction)
    return Task(instruction, 0, scratch_bytes, pack_offset_bytes=scratch_bytes)


def _arena_bytes(backend: CudaBackend, task: Task) -> int:
    is_packed = isinstance(task.instruction, Convolve)
    pack_bytes = backend.repack_format(task.instruction).size_bytes if is_packed else 0
    return task.pack_offset_bytes + pack_bytes


def _backends(case: Case, precision: str, tiles: Sequence[Tile]) -> list[CudaBackend]:
    """The usual one, and one for each other tile. A depthwise layer has no tile."""
    usual = CudaBackend(uses_tensor_cores=precision == "TF32")
    # Only tensor cores take more than 64 columns.
    others = [tile for tile in tiles if tile[1] <= 64 or precision != "float32"]
    for launch in usual.launches([_task(case, usual, precision)]):
        if launch.tile:
            return [replace(usual, tile=x) for x in dict.fromkeys([launch.tile, *others])]
    return [usual]


def _stored(values: NDArray[np.float32], dtype: str) -> Memory:
    return convert(values, dtype).view(np.uint8)


def _upload(
    device: Device, operands: Operands, precision: str, arena_bytes: int
) -> dict[str, Memory]:
    buffers = {
        key: device.take(_stored(operands.elements[key], dtype))
        for key, dtype in _dtypes(precision).items()
    }
    result = device.allocate(max(map(len, buffers.values())))
    return buffers | {_RESULT: result, ARENA: device.allocate(arena_bytes)}


def time_convolutions(
    emit: Emit, workload: Workload, precision: str, cases: Sequence[Case]
) -> None:
    device, operands = open_card(workload), Operands(cases)
    backends = [_backends(case, precision, workload.tiles) for case in cases]
    tasks: dict[CudaBackend, dict[Case, Task]] = {}
    for case, choices in zip(cases, backends, strict=True):
        for backend in choices:
            tasks.setdefault(backend, {})[case] = _task(case, backend, precision)
    arena_bytes = max(_arena_bytes(x, task) for x, own in tasks.items() for task in own.values())
    buffers = _upload(device, operands, precision, arena_bytes)
    for backend, own in tasks.items():  # loaded together, their kernels compile side by side
        backend.assemble(list(own.values())).link(buffers, device)
    routines = {
        (backend, case): backend.assemble([task] * REPEATS).link(buffers, device)
        for backend, own in tasks.items()
        for case, task in own.items()
    }

    emit(READY)
    for number, case in enumerate(cases):
        emit({"starting": number})
        dtype = _dtypes(precision)[case.result]
        elements = buffers[_RESULT].reshape(-1, item_bytes(dtype))
        places = np.dot(case.sampled_elements, case.layer.views[case.result].strides).tolist()
        samples = [elements[place] for place in places]
        for backend in backends[number]:
            for sample in samples:  # so that the last tile's result cannot stand in
                device.copy(_stored(np.full(1, np.nan, np.float32), dtype), sample)
            task = tasks[backend][case]
            replay = partial(routines[backend, case].run, {}, 0)
            replay()
            timing = time_calls(replay, device.synchronize, workload.kernel_seconds)
            found = np.concatenate([*map(HOST.take, samples)]).view(numpy_dtype(dtype))
            emit(
                {
                    "case": number,
                    "tile": "{}x{}".format(*backend.tile) if backend.tile else "",
                    "is_default": backend is backends[number][0],
                    "launches": len(backend.launches([task])),
                    "seconds": timing.seconds / REPEATS,
                    "error": operands.error(case, convert(found, "float32").tolist()),
                }
            )
