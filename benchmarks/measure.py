"""Measures one engine on one network in this process, and prints a line of JSON. Linux only.

A training step is forward and backward in float32, with no update. The peak is resident memory
above what the process held after its imports, so it counts weights, scratch and the compiler.
"""

import argparse
import importlib
import json
import math
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphc as mx
from benchmarks.networks import NETWORKS, Network, weight_gradients

Step = Callable[[], Any]


def bind_filled(network: Network, batch: int, *, is_train: bool) -> mx.executor.Executor:
    symbol = network.symbol()
    requests = weight_gradients(symbol) if is_train else {}
    executor = symbol.simple_bind(mx.cpu(), requests, data=network.data_shape(batch))
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith("weight"):
            mx.random.normal(scale=math.prod(array.shape[1:]) ** -0.5, out=array)
        elif name.endswith(("gamma", "var")):
            array[:] = 1
    return executor


def _graphc_step(network: Network, data: Any, labels: Any, *, is_train: bool) -> Step:
    executor = bind_filled(network, len(data), is_train=is_train)

    def step() -> Any:
        (output,) = executor.forward(is_train, data=data, softmax_label=labels)
        if is_train:
            executor.backward()
        return output.asnumpy()

    return step


def _torch_step(
    network: Network, data: Any, labels: Any, options: list[str], *, is_train: bool
) -> Step:
    torch, peer = importlib.import_module("torch"), importlib.import_module("benchmarks.pytorch")
    layout = torch.channels_last if "nhwc" in options else torch.contiguous_format
    module = peer.build_module(network, checkpoints="checkpoint" in options)
    module = module.to(memory_format=layout).train(is_train)
    run = torch.compile(module) if "compile" in options else module
    images, classes = (
        torch.from_numpy(data).contiguous(memory_format=layout),
        torch.from_numpy(labels),
    )

    def step() -> Any:
        with torch.set_grad_enabled(is_train):
            output = run(images)
            if is_train:
                module.zero_grad()
                torch.nn.functional.cross_entropy(output, classes).backward()
        return output.detach().numpy()

    return step


def _resident_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "engine", help="graphc, or torch with any of +nhwc, +checkpoint and +compile"
    )
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("mode", choices=["train", "infer"])
    parser.add_argument("--seconds", type=float, default=2, help="the least time to spend on steps")
    arguments = parser.parse_args()
    engine, *options = arguments.engine.split("+")
    if engine not in ("graphc", "torch") or set(options) - {"nhwc", "checkpoint", "compile"}:
        parser.error(f"there is no engine {arguments.engine!r}")
    network, is_train = NETWORKS[arguments.network], arguments.mode == "train"
    generator = np.random.default_rng(0)
    data = generator.standard_normal(network.data_shape(None if is_train else 1), np.float32)
    labels = generator.integers(10, size=len(data))
    if engine == "torch":  # PyTorch is imported only in the processes that measure it
        importlib.import_module("benchmarks.pytorch")
        importlib.import_module("torch._dynamo")

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle_mib, start = _resident_mib("VmRSS"), time.perf_counter()
    if engine == "torch":
        step = _torch_step(network, data, labels, options, is_train=is_train)
    else:
        step = _graphc_step(network, data, labels, is_train=is_train)
    if not np.isfinite(step()).all():
        raise SystemExit("the output is not finite")
    first_s = time.perf_counter() - start

    times: list[float] = []
    while len(times) < 3 or sum(times) < arguments.seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak_mib = _resident_mib("VmHWM") - idle_mib
    print(
        json.dumps({"step_s": statistics.median(times), "first_s": first_s, "peak_mib": peak_mib})
    )


if __name__ == "__main__":
    main()
