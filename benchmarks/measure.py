"""Measures one engine on one network in this process, and prints a line of JSON. Linux only.

A training step is forward and backward, with no update. It is in float32 unless the engine has
+bf16. The peak is resident memory above what the process held after its imports, so it counts
weights, scratch and the compiler.
"""

import argparse
import importlib
import json
import re
import time
from pathlib import Path

import numpy as np

import graphc as mx
from benchmarks.engines import ENGINES, export_twin
from benchmarks.networks import NETWORKS
from benchmarks.steps import bind_filled, graphc_step, median_seconds, network_batch, torch_step

_OPTIONS = {
    "graphc": ["bf16"],
    "torch": ["nhwc", "checkpoint", "compile", "graphc", "whole", "bf16"],
    "onnxruntime": [],
    "openvino": ["bf16"],
}


def resident_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    forms = (name + "".join(f"[+{x}]" for x in options) for name, options in _OPTIONS.items())
    parser.add_argument("engine", help=", ".join(forms))
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("mode", choices=["train", "infer"])
    parser.add_argument("--seconds", type=float, default=2, help="the least time to spend on steps")
    parser.add_argument("--budget", help="graphc's memory_budget, or Inductor's share")
    arguments = parser.parse_args()
    engine, *options = arguments.engine.split("+")
    if engine not in _OPTIONS or set(options).difference(_OPTIONS[engine]):
        parser.error(f"there is no engine {arguments.engine!r}")
    network, is_train = NETWORKS[arguments.network], arguments.mode == "train"
    if is_train and engine in ENGINES:
        parser.error(f"{engine} does not train")
    data, labels = network_batch(network, None if is_train else 1)
    if engine == "torch":  # PyTorch is imported only in the processes that measure it
        importlib.import_module("benchmarks.pytorch")
        importlib.import_module("torch._dynamo")
    model = export_twin(network, data) if engine in ENGINES else b""

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle_mib, start = resident_mib("VmRSS"), time.perf_counter()
    if engine == "torch":
        step = torch_step(
            network, data, labels, options, is_train=is_train, budget=arguments.budget
        )
    elif engine in ENGINES:
        step = ENGINES[engine](model, data, options)
    else:
        executor = bind_filled(
            network,
            len(data),
            is_train=is_train,
            memory_budget=arguments.budget,
            optimizations=mx.Optimizations(bfloat16="bf16" in options),
        )
        step = graphc_step(executor, data, labels)
    if not np.isfinite(step()).all():
        raise SystemExit("the output is not finite")
    first_s = time.perf_counter() - start

    step_s = median_seconds(step, arguments.seconds)
    peak_mib = resident_mib("VmHWM") - idle_mib
    print(json.dumps({"step_s": step_s, "first_s": first_s, "peak_mib": peak_mib}))


if __name__ == "__main__":
    main()
