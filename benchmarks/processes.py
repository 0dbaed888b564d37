"""Takes each measurement in a fresh process."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

# Both favour the peers: they take no page faults while timed, and keep no free heap while weighed.
_TIMING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_WEIGHING = {"MALLOC_MMAP_THRESHOLD_": str(2**17)}


def measure(figure: str, *arguments: str, variables: Mapping[str, str] | None = None) -> float:
    """One figure of `benchmarks.measure`, run with these arguments and environment variables."""
    return figures_of("benchmarks.measure", figure, *arguments, variables=variables)[figure]


def figures_of(
    module: str, figure: str, *arguments: str, variables: Mapping[str, str] | None = None
) -> dict[str, float]:
    """All that a measuring program prints, in a run that is set up for one of them."""
    seconds = "2" if figure == "step_s" else "0"
    command = [sys.executable, "-m", module, *arguments, "--seconds", seconds]
    allocator = _WEIGHING if figure == "peak_mib" else _TIMING
    return _figures(command, {**allocator, **(variables or {})})


def figures_with_default_allocator(module: str, *arguments: str) -> dict[str, float]:
    """For a program that measures both engines, as a user's process would run them."""
    return _figures([sys.executable, "-m", module, *arguments], {})


def measure_training(*arguments: str, ranks: int | None = None) -> dict[str, float]:
    """The figures of `benchmarks.training`: on all cores, or on `ranks` of one thread each."""
    command = [sys.executable, "-m", "benchmarks.training", *arguments]
    if ranks is None:
        return _figures(command, {})
    launcher = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)]
    return _figures([*launcher, *command, "--kvstore", "dist_sync"], {"OMP_NUM_THREADS": "1"})


def _figures(command: list[str], variables: Mapping[str, str]) -> dict[str, float]:
    output = subprocess.check_output(command, env={**os.environ, **variables})
    figures: dict[str, float] = json.loads(output.splitlines()[-1])
    return figures


class Result(NamedTuple):
    seconds: float
    ratio: float  # to the first contender


def take_turns(*contenders: Callable[[], float], rounds: int = 3) -> list[Result]:
    """Medians over rounds in which each has one turn, since a shared machine's speed drifts."""
    times = [[contender() for contender in contenders] for _ in range(rounds)]
    return [
        Result(
            statistics.median(turns[index] for turns in times),
            statistics.median(turns[index] / turns[0] for turns in times),
        )
        for index in range(len(contenders))
    ]
