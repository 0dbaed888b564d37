"""Prints how memory and time hold up over long runs, deep networks and crowded cores."""

import copy
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

import graphc as mx
from backends.cpu.jit import object_code
from backends.cpu.runner import Worker
from backends.cpu.target import host_target
from benchmarks.measure import resident_mib
from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.processes import take_turns
from benchmarks.steps import bind_filled, graphc_step, median_seconds, random_batch
from benchmarks.tables import Row, mebibytes, print_table


def long_runs() -> Iterator[Row]:
    yield "Work", "Resident after a tenth", "At the end"
    symbol, shape = mx.zoo.densenet(10), (4, 3, 8, 8)
    data, labels = map(mx.nd.array, random_batch(shape))
    module = mx.mod.Module(symbol)
    module.bind([("data", shape)], [("softmax_label", shape[:1])])
    module.init_params()
    module.init_optimizer(optimizer="adam")

    def step(number: int) -> None:
        rows = slice(1 + number % len(data))
        module.forward_backward(mx.io.DataBatch([data[rows]], [labels[rows]]))
        module.update()

    def bind(number: int) -> None:
        fresh = copy.copy(symbol)  # which has nothing cached
        fresh.simple_bind(mx.cpu(), "null", data=(1 + number % 4, *shape[1:])).forward()

    def compile_again(number: int) -> None:
        object_code(Worker().source(host_target()), host_target())

    def resident_after(work: Callable[[int], None], count: int) -> str:
        for number in range(count):
            work(number)
        return f"{resident_mib('VmRSS'):.1f} MiB"

    yield "10,000 training steps", resident_after(step, 1000), resident_after(step, 9000)
    yield "1,000 binds, dropped", resident_after(bind, 100), resident_after(bind, 900)
    yield "1,000 compilations", *(resident_after(compile_again, count) for count in (100, 900))


def _time_bind(name: str) -> tuple[float, int]:
    mx.zoo.densenet(10).simple_bind(mx.cpu(), data=(1, 3, 8, 8))  # which imports the back end
    symbol = NETWORKS[name].symbol()
    requests, start = weight_gradients(symbol), time.perf_counter()
    executor = symbol.simple_bind(mx.cpu(), requests, data=(16, 3, 32, 32))
    return time.perf_counter() - start, executor.memory_plan.arena_bytes


def depth() -> Iterator[Row]:
    yield "Network, at batch 16", "`simple_bind`", "Ratio", "Arena", "Ratio"
    names, arena_bytes = ("densenet-bc-100", "densenet-bc-1000"), {}

    def in_fresh_process(name: str) -> float:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, arena_bytes[name] = pool.apply(_time_bind, [name])
        return seconds

    results = take_turns(*(partial(in_fresh_process, name) for name in names), rounds=5)
    for name, (seconds, ratio) in zip(names, results, strict=True):
        size = arena_bytes[name]
        growth = size / arena_bytes[names[0]]
        yield name, f"{seconds:.2f} s", f"{ratio:.1f}", mebibytes(size), f"{growth:.1f}"


def crowding() -> Iterator[Row]:
    """The smaller batch has less work between two barriers."""
    network, batches = NETWORKS["densenet-bc-40"], (64, 16)
    yield "Other busy processes", *(x for n in batches for x in (f"Batch {n}", "Over none"))
    executors = (bind_filled(network, batch, is_train=True) for batch in batches)
    steps = [graphc_step(x, *random_batch(x.arg_dict["data"].shape)) for x in executors]
    for step in steps:
        step()
    times = []
    for count in 0, 1, 2, 6:
        with ExitStack() as stack:
            for _ in range(count):
                rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(rival.kill)
            times.append([median_seconds(step, 4) for step in steps])
        pairs = zip(times[-1], times[0], strict=True)
        yield str(count), *(x for own, free in pairs for x in (f"{own:.2f} s", f"{own / free:.1f}"))


def importing() -> Iterator[Row]:
    yield "Statement", "Time"
    program = "import time; s = time.perf_counter(); import graphc; print(time.perf_counter() - s)"
    with tempfile.TemporaryDirectory() as folder:
        # The first run writes the bytecode that pip would have.
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        run = partial(subprocess.check_output, [sys.executable, "-c", program], env=variables)
        times = [float(run()) for _ in range(10)][1:]
    yield "`import graphc`", f"{median(times):.2f} s"


TABLES = importing, long_runs, depth, crowding


def main() -> None:
    for table in TABLES:
        print_table(table())


if __name__ == "__main__":
    main()
