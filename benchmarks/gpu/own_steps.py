"""graphc's training step, forward and backward with no update, on inputs that are on the card."""

import gc
import importlib
import time
from typing import NamedTuple

import numpy as np

import graphc as mx
from benchmarks.gpu.timing import time_calls
from benchmarks.networks import Network
from benchmarks.steps import bind_filled, network_batch
from graphc.executor import Executor

PRECISIONS = ("bfloat16", "TF32", "float32")  # the fastest first


class Cost(NamedTuple):
    step_s: float
    peak_bytes: int  # the most that the engine's allocator held, so no CUDA context counts
    spread: float
    first_s: float  # binding, compiling or autotuning, and the first step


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


def graphc_cost(network: Network, precision: str, seconds: float = 1.0) -> tuple[Cost, int]:
    """Also gives the bytes that the plan promised."""
    pool = importlib.import_module("cupy").get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    start = time.perf_counter()
    executor = bind_with_inputs(network, optimizations_for(precision))
    step(executor)
    mx.nd.waitall()
    first_s = time.perf_counter() - start
    timing = time_calls(lambda: step(executor), mx.nd.waitall, seconds)
    results = [*executor.outputs, *(x for x in executor.grad_arrays if x is not None)]
    if not all(np.isfinite(result.asnumpy()).all() for result in results):
        raise SystemExit("the output or a gradient is not finite")
    # The pool gives nothing back unasked, so what it holds is its peak.
    cost = Cost(timing.seconds, pool.total_bytes(), timing.spread, first_s)
    return cost, executor.memory_plan.total_bytes
