"""Checks that a recomputed value has the bits of the first one."""

import numpy as np

from backends.devices import HOST
from backends.sizes import evaluate
from tests.harness import heads_for


def compare_repeats(executor):
    """Runs a training step one instruction at a time, and counts the values that it compared."""
    executor.backward(heads_for(executor.forward(is_train=True)))
    machine, forward = executor._machine, executor._last_forward
    program = machine.blueprint.compiled(forward.mode)
    groups = {id(job): group for group, job in program.lowered.kernels.items()}
    repeated = {group.stored[0] for group in groups.values() if group.is_repeat}
    first_values, compared = {}, 0
    for job in filter(program.runs, program.lowered.jobs):
        task, group = program.task(job), groups.get(id(job))
        machine.load([task]).run(forward.sizes, forward.seed)
        for number, node in enumerate(group.stored if group else ()):
            if node in repeated and hasattr(task.instruction, "sink"):
                view = task.instruction.sink.outputs[number].view
                bits = _bytes(HOST.take(machine.arena.memory), view, node.dtype, forward.sizes)
                is_same = first_values.setdefault(node, bits) == bits
                assert is_same, f"{node.layer} differs when it is recomputed"
                compared += group.is_repeat
    return compared


def _bytes(arena, view, dtype, sizes):
    item_bytes = np.dtype(dtype).itemsize
    shape = [evaluate(size, sizes) for size in view.shape]
    strides = [stride * item_bytes for stride in view.strides]
    offset_bytes = evaluate(view.offset, sizes) * item_bytes
    return np.ndarray(shape, dtype, arena, offset_bytes, strides).tobytes()
