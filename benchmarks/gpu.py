"""DenseNet training on the first GPU, beside PyTorch with cuDNN, in time and device memory.

Memory is the most that each engine's allocator held, so neither's CUDA context counts. PyTorch is
timed in both layouts, with cuDNN's autotuner, and the faster one stands.
"""

import gc
import importlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import graphc as mx
from benchmarks.networks import NETWORKS, Network
from benchmarks.steps import (
    Step,
    bind_filled,
    graphc_step,
    median_seconds,
    random_batch,
    torch_step,
)
from benchmarks.tables import Row, mebibytes, print_table

_SECONDS = 1.0


class Cost(NamedTuple):
    step_s: float
    peak_bytes: int


def _warm_up(step: Step) -> None:
    if not np.isfinite([step() for _ in range(2)]).all():
        raise SystemExit("the output is not finite")


def graphc_cost(network: Network, *, tf32: bool) -> tuple[Cost, int]:
    """Also gives the bytes that the plan promised."""
    pool = importlib.import_module("cupy").get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    executor = bind_filled(
        network,
        network.training_batch,
        is_train=True,
        context=mx.gpu(),
        optimizations=mx.Optimizations(tf32=tf32),
    )
    step = graphc_step(executor, *random_batch(network.data_shape()))
    _warm_up(step)
    # The pool gives nothing back unasked, so what it holds is its peak.
    cost = Cost(median_seconds(step, _SECONDS), pool.total_bytes())
    return cost, executor.memory_plan.total_bytes


def torch_cost(network: Network, layout: str, *, tf32: bool) -> Cost:
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    gc.collect()
    step = torch_step(network, *random_batch(network.data_shape()), ["cuda", layout], is_train=True)
    _warm_up(step)
    torch.cuda.empty_cache()  # of the workspaces that the autotuner tried
    torch.cuda.reset_peak_memory_stats()
    return Cost(median_seconds(step, _SECONDS), torch.cuda.max_memory_reserved())


def comparison() -> Iterator[Row]:
    yield (
        *("Network", "Precision", "graphc", "PyTorch", "Ratio"),
        *("`total_bytes`", "graphc's pool", "PyTorch's pool"),
    )
    for name in "densenet-bc-100", "densenet-121":
        for tf32 in False, True:
            own, planned_bytes = graphc_cost(NETWORKS[name], tf32=tf32)
            peer = min(torch_cost(NETWORKS[name], layout, tf32=tf32) for layout in ("nchw", "nhwc"))
            yield (
                name,
                "TF32" if tf32 else "float32",
                *(f"{cost.step_s * 1000:.1f} ms" for cost in (own, peer)),
                f"{peer.step_s / own.step_s:.2f}",
                *map(mebibytes, (planned_bytes, own.peak_bytes, peer.peak_bytes)),
            )


if __name__ == "__main__":
    print(importlib.import_module("torch").cuda.get_device_name(), end="\n\n")
    print_table(comparison())
