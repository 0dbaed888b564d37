"""Threads that linger after one call, and serve the next."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import bind, fill_like_a_network, run_step

SIZE = 2**18


def test_teams_that_follow_closely_or_overlap_each_get_all_their_threads(use_cpu):
    use_cpu(threads=5)
    executors = [(mx.sym.var("x") + 1).simple_bind(mx.cpu(), "null", x=(SIZE,)) for _ in range(3)]

    def serve(executor):
        for number in range(150):
            (result,) = executor.forward(x=np.full(SIZE, number, np.float32))
            assert (result.asnumpy() == number + 1).all()
            time.sleep(number % 3 * 0.0005)  # around the time at which threads give up

    with ThreadPoolExecutor(len(executors)) as pool:
        list(pool.map(serve, executors))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="only Linux lists threads")
def test_threads_end_by_themselves_and_survive_a_fork_and_an_exit():
    program = f"""
import os, time
import graphc as mx
from backends.cpu.backend import CpuBackend
from graphc._runtime import targets

targets.backend_for = lambda *_: CpuBackend(threads=4)
executor = (mx.sym.var("x") + 1).simple_bind(mx.cpu(), "null", x=({SIZE},))
before = len(os.listdir("/proc/self/task"))
executor.forward()
while len(os.listdir("/proc/self/task")) > before:
    time.sleep(0.01)
executor.forward()
if not os.fork():
    os._exit(int(executor.forward()[0].asnumpy().min()) + 6)
print(os.waitstatus_to_exitcode(os.wait()[1]))
executor.forward()
"""
    command = [sys.executable, "-W", "ignore", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == ("7\n", "")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux pins threads")
def test_sums_keep_their_bits_when_threads_take_over_each_others_shares(use_cpu):
    use_cpu(threads=7)
    norm = mx.sym.BatchNorm(mx.sym.Convolution(mx.sym.var("x"), kernel=(3, 3), num_filter=9))
    executor = bind(norm, fill_like_a_network(norm, x=(4, 8, 60, 60)), mx.cpu(), grad_req="write")

    def step():
        return {x: y.tobytes() for x, y in run_step(executor).items() if x.startswith("gradient")}

    expected, cores = step(), os.sched_getaffinity(0)
    time.sleep(0.01)  # so that new threads start, on the caller's one core
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert step() == expected
    finally:
        os.sched_setaffinity(0, cores)
