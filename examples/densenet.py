"""DenseNet-BC (Huang et al., 2017) for small images, and a plain loop that trains it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import graphc as mx

Images = NDArray[np.float32]
INPUTS = ("data", "softmax_label")


def densenet(blocks: Sequence[int], growth: int, classes: int) -> mx.sym.Symbol:
    """`blocks` has the number of layers in each dense block."""

    def activate(x: mx.sym.Symbol, name: str) -> mx.sym.Symbol:
        normal = mx.sym.BatchNorm(x, fix_gamma=False, eps=1e-5, name=f"{name}_norm")
        return mx.sym.Activation(normal, act_type="relu", name=f"{name}_relu")

    def convolve(x: mx.sym.Symbol, filters: int, size: int, name: str) -> mx.sym.Symbol:
        window = {"kernel": (size, size), "pad": (size // 2, size // 2)}
        return mx.sym.Convolution(x, num_filter=filters, no_bias=True, name=name, **window)

    channels = 2 * growth
    x = convolve(mx.sym.Variable("data"), channels, 3, "stem")
    for block, layers in enumerate(blocks, 1):
        if block > 1:
            channels //= 2
            name = f"transition{block}"
            x = convolve(activate(x, name), channels, 1, name)
            x = mx.sym.Pooling(
                x, pool_type="avg", kernel=(2, 2), stride=(2, 2), name=f"{name}_pool"
            )
        for layer in range(1, layers + 1):
            name = f"block{block}_layer{layer}"
            narrow = convolve(activate(x, f"{name}_1x1"), 4 * growth, 1, f"{name}_1x1")
            features = convolve(activate(narrow, f"{name}_3x3"), growth, 3, f"{name}_3x3")
            x = mx.sym.Concat(x, features, dim=1, name=name)
            channels += growth
    pooled = mx.sym.Pooling(activate(x, "head"), pool_type="avg", global_pool=True)
    scores = mx.sym.FullyConnected(pooled, num_hidden=classes, name="scores")
    return mx.sym.SoftmaxOutput(scores, normalization="batch", name="softmax")


def bind(network: mx.sym.Symbol, data_shape: tuple[int, ...]) -> mx.executor.Executor:
    """An executor with initial weights, and gradients for everything but the inputs."""
    requests = {name: "write" for name in network.list_arguments() if name not in INPUTS}
    executor = network.simple_bind(mx.cpu(), grad_req=requests, data=data_shape)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith("weight"):
            mx.random.normal(scale=math.sqrt(2 / math.prod(array.shape[1:])), out=array)
        elif name.endswith(("gamma", "moving_var")):
            array[:] = 1
    return executor


def train(
    executor: mx.executor.Executor,
    images: Images,
    labels: Images,
    batch: int,
    epochs: int,
    rate: float,
) -> None:
    """SGD with momentum and weight decay, at a rate that falls along a cosine."""
    parameters = [
        (executor.arg_dict[name], gradient, mx.nd.zeros_like(gradient))
        for name, gradient in executor.grad_dict.items()
        if gradient is not None
    ]
    shuffler = np.random.default_rng(0)
    batches = [
        rows
        for _ in range(epochs)
        for rows in np.array_split(
            shuffler.permutation(len(images)), math.ceil(len(images) / batch)
        )
    ]
    progress = tqdm(batches, desc="Training", unit="batch")
    for step, rows in enumerate(progress):
        (output,) = executor.forward(is_train=True, data=images[rows], softmax_label=labels[rows])
        executor.backward()
        step_rate = rate * (1 + math.cos(math.pi * step / len(batches))) / 2
        for weight, gradient, velocity in parameters:
            velocity[:] = 0.9 * velocity - step_rate * (gradient + 1e-4 * weight)
            weight[:] += velocity
        chances = output.asnumpy()[np.arange(len(rows)), labels[rows].astype(int)]
        progress.set_postfix_str(f"loss {-np.log(chances + 1e-12).mean():.3f}", refresh=False)


def accuracy(executor: mx.executor.Executor, images: Images, labels: Images, batch: int) -> float:
    guesses = [
        executor.forward(data=images[start : start + batch])[0].asnumpy().argmax(axis=1)
        for start in range(0, len(images), batch)
    ]
    return float(np.mean(np.concatenate(guesses) == labels))
