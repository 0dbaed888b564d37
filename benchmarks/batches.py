"""What it costs to serve batches of changing size on one executor."""

import time

import numpy as np

import graphc as mx
from benchmarks.networks import Network
from benchmarks.steps import bind_filled

_BATCHES, _MAX_ROWS = 200, 48


def time_varying_batches(network: Network) -> tuple[float, float]:
    """Seconds for the same random batches on one executor, and on one bound for each size.

    The two take turns, batch by batch. Only the executors of exact size have run their size before.
    """
    generator = np.random.default_rng(0)
    sizes = generator.integers(1, _MAX_ROWS + 1, _BATCHES).tolist()
    images = generator.standard_normal(network.data_shape(_MAX_ROWS), np.float32)
    shared = bind_filled(network, _MAX_ROWS, is_train=False)
    weights = {
        name: x for name, x in shared.arg_dict.items() if name not in ("data", "softmax_label")
    }
    symbol = network.symbol()
    exact = {
        rows: symbol.bind(
            mx.cpu(), weights | {"data": mx.nd.array(images[:rows])}, aux_states=shared.aux_dict
        )
        for rows in set(sizes)
    }
    for executor in shared, *exact.values():
        executor.forward()

    seconds = [0.0, 0.0]
    for number, rows in enumerate(sizes):
        for side in (0, 1) if number % 2 else (1, 0):
            start = time.perf_counter()
            (shared, exact[rows])[side].forward(data=images[:rows])[0].asnumpy()
            seconds[side] += time.perf_counter() - start
    return seconds[0], seconds[1]
