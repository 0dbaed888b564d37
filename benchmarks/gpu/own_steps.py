"""graphc's training step, forward and backward with no update, on inputs that are on the card."""

import gc
import importlib
from typing import Any, NamedTuple

import numpy as np

import graphc as mx
from benchmarks.gpu.timing import time_calls
from benchmarks.networks import Network
from benchmarks.steps import bind_filled, network_batch
from graphc.executor import Executor


class Cost(NamedTuple):
    step_s: float
    peak_bytes: int  # the most that the engine's allocator held, so no CUDA context counts
    spread: float


def optimizations_for(precision: str) -> mx.Optimizations:
    return mx.Optimizations(tf32=precision == "TF32", bfloat16=precision == "bfloat16")


def bind_with_inputs(network: Network, options: mx.Optimizations) -> Executor:
    executor = bind_filled(
        network, network.training_batch, is_train=True, context=mx.gpu(), optimizations=options
    )
    data, labels = network_batch(network)
    executor.copy_params_from({"data": data, "softmax_label": labels})
    return executor


def step(executor: Executor) -> None:
    executor.forward(is_train=True)
    executor.backward()


def warmed_up(network: Network, precision: str) -> Executor:
    gc.collect()
    _pool().free_all_blocks()
    executor = bind_with_inputs(network, optimizations_for(precision))
    step(executor)
    mx.nd.waitall()
    return executor


def step_cost(executor: Executor, seconds: float) -> Cost:
    timing = time_calls(lambda: step(executor), mx.nd.waitall, seconds)
    results = [*executor.outputs, *(x for x in executor.grad_arrays if x is not None)]
    if not all(np.isfinite(result.asnumpy()).all() for result in results):
        raise SystemExit("the output or a gradient is not finite")
    # The pool gives nothing back unasked, so what it holds is its peak.
    return Cost(timing.seconds, _pool().total_bytes(), timing.spread)


def _pool() -> Any:
    return importlib.import_module("cupy").get_default_memory_pool()
