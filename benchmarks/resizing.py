"""Linear resizing beside `torch.nn.functional.interpolate`, alone and between two convolutions."""

import time
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

import graphc as mx

_PAIRS = 30


class Resizing(NamedTuple):
    shape: tuple[int, ...]
    side: int  # each of the new ones
    align_corners: bool = False
    is_between_convolutions: bool = False  # of 1x1, from one channel and back to one


RESIZINGS = (
    *(
        Resizing((1, channels, 256, 256), 512, align_corners, is_between)
        for channels, align_corners in ((3, False), (21, False), (21, True))
        for is_between in (False, True)
    ),
    *(Resizing((1, 21, side, side), new) for side, new in ((64, 512), (512, 256), (512, 1024))),
    Resizing((1, 16, 48, 48, 48), 96),
)


def speed_over_pytorch(case: Resizing, is_train: bool) -> float:
    """The median ratio over steps of graphc and of PyTorch that take turns.

    Between convolutions, both have channels last, and their times include the convolutions.
    graphc's training step includes copying the output's gradient into the executor.
    """
    import torch  # noqa: PLC0415 - only this table needs it in the measuring process

    batch, channels, *sides = case.shape
    kernel, is_volume = (1,) * len(sides), len(sides) == 3
    shape = (batch, 1, *sides) if case.is_between_convolutions else case.shape
    mode: Literal["bilinear", "trilinear"] = "trilinear" if is_volume else "bilinear"
    generator = np.random.default_rng(0)
    values = {"data": generator.standard_normal(shape, np.float32)}
    head = generator.standard_normal((*shape[:2], *[case.side] * len(sides)), np.float32)

    def convolved(x: mx.sym.Symbol, name: str, inputs: int, filters: int) -> mx.sym.Symbol:
        if not case.is_between_convolutions:
            return x
        values[name] = generator.standard_normal((filters, inputs, *kernel), np.float32)
        weight = mx.sym.var(name)
        return mx.sym.Convolution(x, weight, kernel=kernel, num_filter=filters, no_bias=True)

    symbol = convolved(mx.sym.var("data"), "before", 1, channels)
    symbol = mx.sym.interpolate(symbol, case.side, mode=mode, align_corners=case.align_corners)
    symbol = convolved(symbol, "after", channels, 1)
    executor = symbol.simple_bind(mx.cpu(), {"data": "write" if is_train else "null"}, data=shape)
    executor.copy_params_from(values)

    data, *weights = map(torch.from_numpy, values.values())
    data.requires_grad_(is_train)
    functional = torch.nn.functional
    convolve = functional.conv3d if is_volume else functional.conv2d
    layout = torch.channels_last_3d if is_volume else torch.channels_last

    def own() -> None:
        executor.forward(is_train=is_train)
        if is_train:
            executor.backward(head)

    def peer() -> None:
        x = convolve(data, weights[0]).contiguous(memory_format=layout) if weights else data
        x = functional.interpolate(x, case.side, mode=mode, align_corners=case.align_corners)
        x = convolve(x, weights[1]) if weights else x
        if is_train:
            torch.autograd.grad(x, data, torch.from_numpy(head))

    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(_PAIRS):
        for step, times in zip((own, peer), seconds, strict=True):
            time.sleep(0.02)  # for PyTorch's threads to stop spinning
            step()
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    return median(theirs / ours for ours, theirs in zip(*seconds, strict=True))
