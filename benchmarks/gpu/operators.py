"""The operators that the networks lack: batched products, indexing and conversion.

Each is timed as one step: forward, and backward where an input has a gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import graphc as mx
from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import Emit
from benchmarks.gpu.timing import time_calls
from benchmarks.gpu.workloads import Workload


class Operator(NamedTuple):
    kind: str  # "batch_dot", "take" or "cast"
    inputs: dict[str, NDArray[Any]]
    precision: str = "float32"

    @property
    def differentiated(self) -> list[str]:
        return [name for name, value in self.inputs.items() if value.dtype.kind == "f"]


_SYMBOLS: dict[str, Callable[..., mx.sym.Symbol]] = {
    "batch_dot": mx.sym.batch_dot,
    "take": mx.sym.take,
    "cast": partial(mx.sym.Cast, dtype="float32"),
}


def operators(*, is_small: bool) -> dict[str, Operator]:
    """By title. Small ones are for the emulator and for compute-sanitizer."""
    generator = np.random.default_rng(3)
    batch, length, features = (2, 20, 8) if is_small else (12, 512, 64)
    rows, width, count = (50, 8, 100) if is_small else (50_000, 768, 16_384)
    images = (2, 3, 8, 8) if is_small else (64, 3, 224, 224)

    def normal(*shape: int) -> NDArray[np.float32]:
        return generator.standard_normal(shape, np.float32)

    matrices = {"a": normal(batch, length, features), "b": normal(batch, features, length)}
    product = f"batch_dot of {batch} x {length} x {features} by {batch} x {features} x {length}"
    table, indices = normal(rows, width), generator.integers(0, rows, count)
    padded = np.where(generator.random(count) < 0.5, 0, indices)
    take = f"take of {count} rows from {rows} x"
    return {
        product: Operator("batch_dot", matrices),
        f"{product} in TF32": Operator("batch_dot", matrices, "TF32"),
        f"{take} {width}": Operator("take", {"table": table, "indices": indices}),
        f"{take} {width}, half of them row 0": Operator(
            "take", {"table": table, "indices": padded}
        ),
        f"{take} 1": Operator("take", {"table": normal(rows, 1), "indices": indices}),
        f"Cast of {' x '.join(map(str, images))} from uint8": Operator(
            "cast", {"images": generator.integers(0, 256, images, np.uint8)}
        ),
    }


def bind(operator: Operator, context: mx.Context) -> tuple[Callable[[], None], list[mx.nd.NDArray]]:
    """A function that takes a step, and the arrays that hold the results of the first."""
    inputs = operator.inputs
    shapes: dict[str, Any] = {name: value.shape for name, value in inputs.items()}
    executor = _SYMBOLS[operator.kind](*map(mx.sym.var, inputs)).simple_bind(
        context,
        dict.fromkeys(operator.differentiated, "write"),
        type_dict={name: value.dtype for name, value in inputs.items()},
        optimizations=mx.Optimizations(tf32=operator.precision == "TF32"),
        **shapes,
    )
    executor.copy_params_from(inputs)
    (output,) = executor.forward(is_train=True)
    head = mx.nd.array(np.random.default_rng(4).standard_normal(output.shape, np.float32), context)

    def step() -> None:
        executor.forward(is_train=True)
        if operator.differentiated:
            executor.backward(head)

    step()
    return step, [*executor.outputs, *(x for x in executor.grad_arrays if x is not None)]


def time_operators(emit: Emit, workload: Workload) -> None:
    """The error is the largest difference from the reference, over the largest of its values."""
    open_card(workload)
    for title, operator in operators(is_small=workload.is_emulated).items():
        step, results = bind(operator, mx.gpu())
        _, references = bind(operator, mx.reference())
        pairs = ((x.asnumpy(), y.asnumpy()) for x, y in zip(results, references, strict=True))
        error = float(np.max([np.abs(x - y).max() / np.abs(y).max() for x, y in pairs]))
        timing = time_calls(step, mx.nd.waitall, workload.kernel_seconds)
        record = {"title": title, "kind": operator.kind, "precision": operator.precision}
        emit({**record, "seconds": timing.seconds, "error": error})
