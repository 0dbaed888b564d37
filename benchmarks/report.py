"""Prints the tables of docs/performance.md. Run nothing else meanwhile."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial

import graphc as mx
from benchmarks.batches import time_varying_batches
from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.tables import Row, mebibytes, print_table

_MEASURED = ("densenet-bc-100", "densenet-121", "resnet-50", "mobilenet")
_BUDGETS_MIB = {
    "densenet-bc-100": 192,
    "densenet-121": 340,
    "resnet-50": 700,
    "densenet-bc-1000": 900,
}
_ROUNDS = 3

# Both favour PyTorch: it takes no page faults while timed, and keeps no free heap while weighed.
_ALLOCATOR = {
    "step_s": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)},
    "peak_mib": {"MALLOC_MMAP_THRESHOLD_": str(2**17)},
}


def _measure(figure: str, engine: str, network: str, *options: str) -> float:
    seconds = "2" if figure == "step_s" else "0"
    command = [sys.executable, "-m", "benchmarks.measure", engine, network, "train"]
    command += ["--seconds", seconds, *options]
    output = subprocess.check_output(command, env=os.environ | _ALLOCATOR[figure])
    return float(json.loads(output)[figure])


def plans(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        "Network",
        "Batch",
        "`total_bytes`",
        "`arena_bytes`",
        "Arena over lower bound",
        "`naive_bytes`",
    )
    for name in networks or NETWORKS:
        network = NETWORKS[name]
        symbol = network.symbol()
        plan = symbol.plan(grad_req=weight_gradients(symbol), data=network.data_shape())
        total, arena, naive = map(mebibytes, (plan.total_bytes, plan.arena_bytes, plan.naive_bytes))
        ratio = f"{plan.arena_bytes / plan.lower_bound_bytes:.3f}"
        yield name, str(network.training_batch), total, arena, ratio, naive


def memory(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "graphc", "PyTorch", "PyTorch, checkpointed"
    for name in networks or _MEASURED:
        engines = ["graphc", "torch"] + ["torch+checkpoint"] * name.startswith("densenet")
        peaks = [f"{_measure('peak_mib', engine, name):,.0f} MiB" for engine in engines]
        yield name, *peaks, *[""] * (3 - len(peaks))


def time(networks: Sequence[str]) -> Iterator[Row]:
    """The engines take turns, since the speed of a shared machine drifts."""
    yield "Network", "graphc", "PyTorch, channels last", "Ratio"
    for name in networks or _MEASURED:
        rounds = [
            [_measure("step_s", e, name) for e in ("graphc", "torch+nhwc")] for _ in range(_ROUNDS)
        ]
        own, peer = (f"{statistics.median(times):.2f} s" for times in zip(*rounds, strict=True))
        yield name, own, peer, f"{statistics.median(theirs / ours for ours, theirs in rounds):.2f}"


def budgets(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Budget", "`total_bytes`", "Process peak", "Step time over plain", '`"min"`'
    for name in networks or _BUDGETS_MIB:
        network = NETWORKS[name]
        symbol = network.symbol()
        plan = partial(symbol.plan, mx.cpu(), weight_gradients(symbol), data=network.data_shape())
        smallest = plan(memory_budget="min").total_bytes
        budget = _BUDGETS_MIB.get(name, 0) * 2**20 or smallest
        option = "--budget", str(budget)
        ratio = statistics.median(
            _measure("step_s", "graphc", name, *option) / _measure("step_s", "graphc", name)
            for _ in range(_ROUNDS)
        )
        peak = _measure("peak_mib", "graphc", name, *option) * 2**20
        sizes = map(mebibytes, (budget, plan(memory_budget=budget).total_bytes, peak))
        yield name, *sizes, f"{ratio:.2f}", mebibytes(smallest)


def batches(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "One executor", "An executor for each size", "Ratio"
    for name in networks or ["mobilenet"]:
        shared, exact = time_varying_batches(NETWORKS[name])
        yield name, f"{shared:.1f} s", f"{exact:.1f} s", f"{shared / exact:.3f}"


def main() -> None:
    tables = {table.__name__: table for table in (plans, memory, time, budgets, batches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    parser.add_argument("--network", choices=NETWORKS, action="append", default=[])
    arguments = parser.parse_args()
    for name in arguments.table or tables:
        print_table(tables[name](arguments.network))


if __name__ == "__main__":
    main()
