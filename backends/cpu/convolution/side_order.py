"""Loop interchange among a volume's sides, which strides make free.

Winograd's method runs over the last two sides. A window such as 3 x 3 x 1 can use it only if its
sides are taken in another order.
"""

from dataclasses import astuple, replace
from typing import Any, TypeVar

from backends.cpu.convolution.winograd import TAPS
from backends.instructions import Convolve, Epilogue, Prologue, WeightGradient, Window
from backends.views import View, picked

T = TypeVar("T", Convolve, WeightGradient)


def with_best_side_order(instruction: T) -> T:
    window = instruction.window
    suits = [
        axis == (TAPS, 1, 1)
        for axis in zip(window.kernel, window.stride, window.dilation, strict=True)
    ]
    if sum(suits) < 2 or all(suits[-2:]):
        return instruction
    order: list[int] = sorted(range(len(suits)), key=suits.__getitem__)
    axes = 0, 1, *(2 + side for side in order)
    tensors: dict[str, Any] = {
        name: field.with_axes(*axes)
        for name, field in vars(instruction).items()
        if isinstance(field, View | Prologue | Epilogue)
    }
    window = Window(*(picked(sizes, order, 0) for sizes in astuple(window)))
    return replace(instruction, window=window, **tensors)
