"""What surrounds a step in `Module.fit`: feeding the card, and summing gradients with NCCL."""

import time
import warnings
from typing import Any

import numpy as np

import graphc as mx
from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import Emit
from benchmarks.gpu.own_steps import optimizations_for
from benchmarks.gpu.workloads import Workload
from benchmarks.steps import random_batch
from graphc.kvstore._nccl import connect


def sum_on_one_rank(emit: Emit, workload: Workload) -> None:
    """It needs no MPI. The sums change nothing, so this shows that NCCL takes the calls."""
    open_card(workload)
    with warnings.catch_warnings(record=True, action="always") as caught:
        communicator = connect(mx.gpu(), 0, lambda task, own: [own])
    if communicator is None:
        emit({"text": f"NCCL did not run. {' '.join(str(x.message) for x in caught)}"})
        return
    values = [np.arange(n + 1, dtype=f"float{16 << n % 3}") for n in range(400)]
    arrays = [mx.nd.array(x, mx.gpu(), x.dtype) for x in values]
    communicator.sum([x._data for x in arrays])
    if not all(np.array_equal(x.asnumpy(), y) for x, y in zip(arrays, values, strict=True)):
        raise SystemExit("a sum over one rank differs from its term")
    communicator.close()
    emit({"text": "NCCL sums float16, float32 and float64 on one rank"})


class _UnfedModule(mx.mod.Module):
    def _start_feeding(self, *_: Any) -> None:
        """Each batch is uploaded once the last has been counted."""


def time_feeding(emit: Emit, workload: Workload) -> None:
    open_card(workload)
    name, count = workload.networks[0], 3 if workload.is_emulated else 50
    network = workload.network(name, workload.timed_batch)
    arrays = random_batch(network.data_shape())

    def step_ms(kind: type[mx.mod.Module], place: mx.Context) -> float:
        data, label = (mx.nd.array(x, place) for x in arrays)
        source = mx.io.ResizeIter(mx.io.NDArrayIter(data, label, len(data)), count)
        batch, times = source.next(), []
        source.data_iter.next = lambda: batch  # type: ignore[method-assign]  # it costs nothing
        module = kind(
            network.symbol(), context=mx.gpu(), optimizations=optimizations_for("bfloat16")
        )
        module.fit(
            source,
            initializer=mx.init.Xavier(),
            num_epoch=1 if workload.is_emulated else 2,
            batch_end_callback=lambda _: times.append(time.perf_counter()),
        )
        return 1000 * float(np.median(np.diff(times)))

    emit(
        {
            "text": f"A step of `fit` on {name} in bfloat16 takes "
            f"{step_ms(mx.mod.Module, mx.cpu()):.2f} ms from the host, "
            f"{step_ms(_UnfedModule, mx.cpu()):.2f} ms with no overlap, and "
            f"{step_ms(mx.mod.Module, mx.gpu()):.2f} ms with the batches on the card"
        }
    )
