"""The recipe that the examples share: SGD with momentum, at a rate that falls along a cosine."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphc as mx

Images = NDArray[np.float32]
INITIALIZER = mx.init.Xavier("gaussian", "in", magnitude=2)


def recipe(rate: float, steps: int) -> dict[str, Any]:
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=rate)
    return {"lr_scheduler": schedule, "momentum": 0.9, "wd": 1e-4}


def train(
    network: mx.sym.Symbol,
    images: Images,
    labels: Images,
    batch: int,
    epochs: int,
    *,
    bfloat16: bool = False,
) -> mx.mod.Module:
    """Shows the plan, and then fits."""
    mx.random.seed(0)
    np.random.seed(0)  # for the order of the batches
    batches = mx.io.NDArrayIter(images, labels, batch, shuffle=True)
    module = mx.mod.Module(network, optimizations=mx.Optimizations(bfloat16=bfloat16))
    module.bind(batches.provide_data, batches.provide_label)
    print(module.memory_plan, end="\n\n", flush=True)
    settings = recipe(rate=0.1, steps=epochs * math.ceil(len(images) / batch))
    module.fit(batches, optimizer_params=settings, initializer=INITIALIZER, num_epoch=epochs)
    return module


def accuracy(module: mx.mod.Module, images: Images, labels: Images, batch: int) -> float:
    ((_, score),) = module.score(mx.io.NDArrayIter(images, labels, batch), "accuracy")
    return score
