"""One step of a network in each engine, from inputs on the host to an output on the host."""

import importlib
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import graphc as mx
from benchmarks.networks import Network, weight_gradients
from graphc.executor import Executor

Step = Callable[[], Any]


def random_batch(shape: tuple[int, ...]) -> tuple[Any, Any]:
    generator = np.random.default_rng(0)
    return generator.standard_normal(shape, np.float32), generator.integers(10, size=shape[0])


def network_batch(network: Network, batch: int | None = None) -> tuple[Any, Any]:
    """As `random_batch`, but a network that segments gets a label for each pixel."""
    data, _ = random_batch(network.data_shape(batch))
    return data, np.random.default_rng(0).integers(network.classes, size=network.label_shape(batch))


def bind_filled(
    network: Network,
    batch: int,
    *,
    is_train: bool,
    context: mx.Context | None = None,
    **options: Any,
) -> Executor:
    symbol = network.symbol()
    requests = weight_gradients(symbol) if is_train else {}
    executor = symbol.simple_bind(
        context or mx.cpu(),
        requests,
        data=network.data_shape(batch),
        softmax_label=network.label_shape(batch),
        **options,
    )
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith("weight"):
            mx.random.normal(scale=math.prod(array.shape[1:]) ** -0.5, out=array)
        elif name.endswith(("gamma", "var")):
            array[:] = 1
    return executor


def graphc_step(executor: Executor, data: Any, labels: Any) -> Step:
    is_train = any(gradient is not None for gradient in executor.grad_arrays)

    def step() -> Any:
        (output,) = executor.forward(is_train, data=data, softmax_label=labels)
        if is_train:
            executor.backward()
        return output.asnumpy()

    return step


def torch_step(
    network: Network,
    data: Any,
    labels: Any,
    options: Sequence[str],
    *,
    is_train: bool,
    budget: str | None = None,
) -> Step:
    """`options` are any of "nhwc", "checkpoint", "bf16" for autocast, and one of two compilers.

    For "graphc", `budget` is a size, and "whole" forbids tiles. For "compile", which is Inductor,
    it is a share from 0 to 1.
    """
    torch, peer = importlib.import_module("torch"), importlib.import_module("benchmarks.pytorch")
    channels_last = torch.channels_last_3d if data.ndim == 5 else torch.channels_last
    layout = channels_last if "nhwc" in options else torch.contiguous_format
    module = peer.build_module(network, checkpoints="checkpoint" in options)
    module = module.to(memory_format=layout).train(is_train)
    run = module
    if "graphc" in options:
        settings = {"memory_budget": budget, "tile": "whole" not in options}
        run = torch.compile(module, backend="graphc", options=settings)
    elif "compile" in options:
        config = importlib.import_module("torch._functorch.config")
        config.activation_memory_budget = float(budget or 1)  # type: ignore[attr-defined]
        run = torch.compile(module)
    images = torch.from_numpy(data).contiguous(memory_format=layout)
    classes = torch.from_numpy(labels)

    def step() -> Any:
        with torch.set_grad_enabled(is_train):
            with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in options):
                output = run(images).float()
            if is_train:
                module.zero_grad()
                torch.nn.functional.cross_entropy(output, classes).backward()
        return output.detach().numpy()

    return step


def median_seconds(step: Step, least_seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < least_seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
