"""A plain training loop, which the examples share."""

import math

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import graphc as mx
from graphc.executor import Executor

Images = NDArray[np.float32]
INPUTS = ("data", "softmax_label")


def bind(network: mx.sym.Symbol, data_shape: tuple[int, ...], *, is_train: bool = True) -> Executor:
    """An executor with initial weights and, for training, gradients for all but the inputs."""
    names = network.list_arguments() if is_train else []
    requests = {name: "write" for name in names if name not in INPUTS}
    executor = network.simple_bind(mx.cpu(), grad_req=requests, data=data_shape)
    initialize(executor)
    return executor


def initialize(executor: Executor) -> None:
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith("weight"):
            mx.random.normal(scale=math.sqrt(2 / math.prod(array.shape[1:])), out=array)
        elif name.endswith(("gamma", "moving_var")):
            array[:] = 1


class Momentum:
    """SGD with momentum and weight decay, at a rate that falls along a cosine."""

    def __init__(self, executor: Executor, rate: float, steps: int) -> None:
        self._rates = iter(rate * (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2)
        self._parameters = [
            (executor.arg_dict[name], gradient, mx.nd.zeros_like(gradient))
            for name, gradient in executor.grad_dict.items()
            if gradient is not None
        ]

    def update(self, rows: int) -> None:
        """The gradients are sums over this many rows."""
        rate = float(next(self._rates))
        for weight, gradient, velocity in self._parameters:
            velocity[:] = 0.9 * velocity - rate * (gradient / rows + 1e-4 * weight)
            weight[:] += velocity


def train(
    executor: Executor, images: Images, labels: Images, batch: int, epochs: int, rate: float
) -> None:
    shuffler = np.random.default_rng(0)
    batches = [
        rows
        for _ in range(epochs)
        for rows in np.array_split(
            shuffler.permutation(len(images)), math.ceil(len(images) / batch)
        )
    ]
    optimizer = Momentum(executor, rate, len(batches))
    progress = tqdm(batches, desc="Training", unit="batch")
    for rows in progress:
        (output,) = executor.forward(is_train=True, data=images[rows], softmax_label=labels[rows])
        executor.backward()
        optimizer.update(len(rows))
        chances = output.asnumpy()[np.arange(len(rows)), labels[rows].astype(int)]
        progress.set_postfix_str(f"loss {-np.log(chances + 1e-12).mean():.3f}", refresh=False)


def accuracy(executor: Executor, images: Images, labels: Images, batch: int) -> float:
    guesses = [
        executor.forward(data=images[start : start + batch])[0].asnumpy().argmax(axis=1)
        for start in range(0, len(images), batch)
    ]
    return float(np.mean(np.concatenate(guesses) == labels))
