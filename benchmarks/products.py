"""A batch of matrix products and their two gradients, beside `torch.bmm`."""

import time
from statistics import median

import numpy as np

import graphc as mx

SHAPES = (12, 512, 64), (12, 64, 512)
_PAIRS = 200


def time_batched_products() -> tuple[float, float, float]:
    """Median seconds of graphc and of PyTorch, which take turns, and graphc's median speed-up.

    graphc's step includes copying the output's gradient into the executor.
    """
    import torch  # noqa: PLC0415 - only this table needs it in the measuring process

    generator = np.random.default_rng(0)
    left, right = (generator.standard_normal(shape, np.float32) for shape in SHAPES)
    head = generator.standard_normal((left @ right).shape, np.float32)
    symbol = mx.sym.batch_dot(mx.sym.var("left"), mx.sym.var("right"))
    executor = symbol.simple_bind(mx.cpu(), left=left.shape, right=right.shape)
    executor.copy_params_from({"left": left, "right": right})
    tensors = [torch.from_numpy(x).requires_grad_() for x in (left, right)]

    def own() -> None:
        executor.forward(is_train=True)
        executor.backward(head)

    def peer() -> None:
        torch.autograd.grad(torch.bmm(*tensors), tensors, torch.from_numpy(head))

    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(_PAIRS):
        for step, times in zip((own, peer), seconds, strict=True):
            time.sleep(0.02)  # for PyTorch's threads to stop spinning
            step()
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    ratios = (theirs / ours for ours, theirs in zip(*seconds, strict=True))
    return median(seconds[0]), median(seconds[1]), median(ratios)
