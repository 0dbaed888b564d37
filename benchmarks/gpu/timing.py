"""Times work that a GPU queues."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

_ROUNDS = 3


class Timing(NamedTuple):
    seconds: float  # the median of the rounds
    spread: float  # from the fastest round to the slowest, as a share of that


def time_calls(call: Callable[[], object], wait: Callable[[], object], seconds: float) -> Timing:
    """Calls follow each other without a wait, as in training. Warm them up first."""

    def mean_seconds(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    count = max(1, int(seconds / _ROUNDS / mean_seconds(1)))
    rounds = [mean_seconds(count) for _ in range(_ROUNDS)]
    median = statistics.median(rounds)
    return Timing(median, (max(rounds) - min(rounds)) / median)
