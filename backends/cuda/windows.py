"""Lowers pooling and depthwise convolution to the direct kernel, with kernels/windows.cuh."""

from collections.abc import Sequence
from math import gcd

from backends.cuda.direct import launch_direct, pack_weight
from backends.cuda.formulas import Lanes, factor, prologue_struct
from backends.cuda.launches import LoweringContext, Template
from backends.cuda.params import Constant, Divisor, Member, Struct
from backends.formula import IDENTITY
from backends.instructions import (
    Convolve,
    Epilogue,
    Output,
    Pool,
    PoolGradient,
    Prologue,
    Reduction,
    WeightGradient,
    Window,
    channels_last,
    spatial_axes,
)
from backends.sizes import capacity
from backends.views import View


def window_members(
    window: Window, data: Prologue, *, transposed: bool, **by_axis: Sequence[Member]
) -> dict[str, Member]:
    """What taps.cuh needs to know of each side of the image, and what `by_axis` adds to that."""
    axes = []
    for axis, (stride, dilation) in enumerate(zip(window.stride, window.dilation, strict=True)):
        common = gcd(stride, dilation)
        members: dict[str, Member] = {
            "transposed": Constant(transposed),
            "input_size": data.shape[2 + axis],
            "taps": Divisor(window.kernel[axis]),
            "stride": Divisor(stride),
            "dilation": Divisor(dilation),
            "padding": window.padding[axis],
            # Transposed, these lead from one tap that meets an input to the next.
            "tap_step": Divisor(stride // common),
            "input_step": -(dilation // common),
        }
        axes.append(Struct(members | {name: values[axis] for name, values in by_axis.items()}))
    return {"spatial_rank": Constant(len(axes)), "axes": tuple(axes)}


def _template(op: str) -> Template:
    return Template(f"Direct<Params, {op}>", ("direct", "taps", "windows"))


def lower_pooling(context: LoweringContext, instruction: Pool | PoolGradient) -> None:
    data, is_gradient = instruction.data, isinstance(instruction, PoolGradient)
    lanes = Lanes(1, context.vector_width(data.shape[1]))
    members = window_members(instruction.window, data, transposed=is_gradient)
    members["data"] = prologue_struct(context, data, lanes)
    if isinstance(instruction, Pool):
        op = f"Pool{instruction.pooling.value.title()}"
    elif instruction.argmax:
        op, members["argmax"] = (
            "MaxPoolGradient",
            prologue_struct(context, instruction.argmax, lanes),
        )
    else:
        op = "PoolSum"
    order = channels_last(len(data.shape))
    launch_direct(context, _template(op), instruction.epilogue, order, lanes, members)


def is_depthwise(instruction: Convolve | WeightGradient) -> bool:
    weight = instruction.weight if isinstance(instruction, Convolve) else instruction.destination
    return instruction.groups > 1 and weight.shape[1] == 1


def lower_depthwise(context: LoweringContext, instruction: Convolve) -> None:
    weight = _filters_as_channels(instruction.weight)
    order = channels_last(len(weight.shape))
    lanes, multiplier = _depthwise_lanes(context, weight, instruction.groups)
    members = {
        **window_members(instruction.window, instruction.data, transposed=instruction.transposed),
        "multiplier": multiplier,
        "data": prologue_struct(context, factor(instruction, instruction.data), lanes),
        "weight": prologue_struct(context, pack_weight(context, instruction, weight, order), lanes),
    }
    launch_direct(context, _template("Depthwise"), instruction.epilogue, order, lanes, members)


def lower_depthwise_weight_gradient(context: LoweringContext, instruction: WeightGradient) -> None:
    """A sum over the pixels, for each filter and tap."""
    weight = _filters_as_channels(instruction.destination)
    lanes, multiplier = _depthwise_lanes(context, weight, instruction.groups)
    members = {
        **window_members(instruction.window, instruction.data, transposed=False),
        "multiplier": multiplier,
        "data": prologue_struct(context, factor(instruction, instruction.data), lanes),
        "gradient": prologue_struct(context, factor(instruction, instruction.gradient), lanes),
    }
    sides = spatial_axes(len(weight.shape))
    sums = Output(weight.with_axes(0, 1, *(None for _ in sides), *sides), Reduction.SUM)
    shape = (*instruction.gradient.shape, *instruction.window.kernel)
    epilogue = Epilogue(shape, (), IDENTITY, (sums,), (0, *sides))
    order = channels_last(len(shape))
    launch_direct(context, _template("DepthwiseWeightGradient"), epilogue, order, lanes, members)


def _filters_as_channels(weight: View) -> View:
    return weight.with_axes(None, 0, *spatial_axes(len(weight.shape)))


def _depthwise_lanes(context: LoweringContext, weight: View, groups: int) -> tuple[Lanes, Divisor]:
    multiplier = capacity(weight.shape[1]) // groups
    return Lanes(1, context.vector_width(groups) if multiplier == 1 else 1), Divisor(multiplier)
