"""What it costs to serve images of changing size."""

import time
from statistics import median

import numpy as np

from benchmarks.networks import Network
from benchmarks.steps import bind_filled

_SIDES, _ROUNDS = range(192, 320, 16), 5


def time_changing_sizes(network: Network) -> tuple[float, float, float]:
    """Median seconds for one image: of a new size, of a size seen before, and of the same size."""
    executor = bind_filled(network, 1, is_train=False)
    changed, repeated = [], []
    for side in [*_SIDES] * _ROUNDS:
        image = np.ones((1, 3, side, side), np.float32)
        start = time.perf_counter()
        executor = executor.reshape(allow_up_sizing=True, data=image.shape)
        executor.forward(data=image)[0].asnumpy()
        middle = time.perf_counter()
        executor.forward(data=image)[0].asnumpy()
        changed.append(middle - start)
        repeated.append(time.perf_counter() - middle)
    return median(changed[: len(_SIDES)]), median(changed[len(_SIDES) :]), median(repeated)
