"""Lowers pooling and depthwise convolution.

Windows that share their inputs go to kernels/stencil.cuh where a tile fits. The rest go to the
direct kernel, with kernels/windows.cuh.
"""

from collections.abc import Sequence
from math import gcd, prod

from backends.cuda.direct import launch_direct, pack_weight, widest_lanes
from backends.cuda.formulas import Lanes, factor, prologue_struct
from backends.cuda.launches import LoweringContext, Template
from backends.cuda.params import Constant, Divisor, Member, Struct
from backends.cuda.stencil import Stencil, choose_tiling, launch_stencil
from backends.dtypes import item_bytes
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

_MAX_TAPS_OF_EIGHT_LANES = 9  # a larger window keeps too many inputs in registers
_MAX_SUMS_BYTES = 288  # that a thread can keep of a weight's gradient without spilling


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
    window, epilogue = instruction.window, instruction.epilogue
    inputs, is_gradient = {"data": instruction.data}, isinstance(instruction, PoolGradient)
    if isinstance(instruction, Pool):
        op = f"Pool{instruction.pooling.value.title()}"
    elif instruction.argmax:
        op, inputs["argmax"] = "MaxPoolGradient", instruction.argmax
    else:
        op = "PoolSum"
    lanes = widest_lanes(context, 1, epilogue, *inputs.values())
    overlaps = any(taps > stride for taps, stride in zip(window.kernel, window.stride, strict=True))
    stencil = Stencil(window, is_gradient, inputs, epilogue.shape, _stencil_lanes(lanes, window))
    if (overlaps or is_gradient) and (tiling := choose_tiling(context, stencil)):
        launch_stencil(context, f"Stencil<Params, stencil::{op}>", stencil, tiling, epilogue, {})
        return
    members = window_members(window, instruction.data, transposed=is_gradient)
    members |= {name: prologue_struct(context, x, lanes) for name, x in inputs.items()}
    order = channels_last(len(epilogue.shape))
    launch_direct(context, _template(op), epilogue, order, lanes, members)


def _stencil_lanes(lanes: Lanes, window: Window) -> Lanes:
    is_small = prod(window.kernel) <= _MAX_TAPS_OF_EIGHT_LANES
    return lanes if is_small else lanes._replace(width=min(lanes.width, 4))


def is_depthwise(instruction: Convolve | WeightGradient) -> bool:
    weight = instruction.weight if isinstance(instruction, Convolve) else instruction.destination
    return instruction.groups > 1 and weight.shape[1] == 1


def lower_depthwise(context: LoweringContext, instruction: Convolve) -> None:
    weight = _filters_as_channels(instruction.weight)
    order = channels_last(len(weight.shape))
    lanes, multiplier = _depthwise_lanes(context, weight, instruction)
    stencil = Stencil(
        instruction.window,
        instruction.transposed,
        {"data": instruction.data},
        instruction.epilogue.shape,
        _stencil_lanes(lanes, instruction.window),
        instruction.rounds_operands,
    )
    if multiplier.value == 1 and (tiling := choose_tiling(context, stencil)):
        own = {"weight": prologue_struct(context, factor(instruction, weight), stencil.lanes)}
        kernel_type = "Stencil<Params, stencil::Depthwise>"
        launch_stencil(context, kernel_type, stencil, tiling, instruction.epilogue, own)
        return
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
    window, gradient = instruction.window, factor(instruction, instruction.gradient)
    lanes, multiplier = _depthwise_lanes(context, weight, instruction)
    sides = spatial_axes(len(weight.shape))
    sums = Output(weight.with_axes(0, 1, *(None for _ in sides), *sides), Reduction.SUM)
    epilogue = Epilogue((*gradient.shape, *window.kernel), (), IDENTITY, (sums,), (0, *sides))

    width = lanes.width
    while width > 1 and width * prod(window.kernel) * item_bytes(context.dtype) > _MAX_SUMS_BYTES:
        width //= 2
    inputs, rounds = {"data": instruction.data}, instruction.rounds_operands
    stencil = Stencil(window, False, inputs, gradient.shape, Lanes(1, width), rounds)
    if multiplier.value == 1 and (tiling := choose_tiling(context, stencil)):
        own = {"gradient": prologue_struct(context, gradient, stencil.lanes)}
        kernel_type = "StencilDepthwiseWeightGradient<Params>"
        launch_stencil(context, kernel_type, stencil, tiling, epilogue, own)
        return
    members = {
        **window_members(window, instruction.data, transposed=False),
        "multiplier": multiplier,
        "data": prologue_struct(context, factor(instruction, instruction.data), lanes),
        "gradient": prologue_struct(context, gradient, lanes),
    }
    order = channels_last(len(epilogue.shape))
    launch_direct(context, _template("DepthwiseWeightGradient"), epilogue, order, lanes, members)


def _filters_as_channels(weight: View) -> View:
    return weight.with_axes(None, 0, *spatial_axes(len(weight.shape)))


def _depthwise_lanes(
    context: LoweringContext, weight: View, instruction: Convolve | WeightGradient
) -> tuple[Lanes, Divisor]:
    """They set the order of a weight gradient's sums, so they ignore the types of the views."""
    multiplier = capacity(weight.shape[1]) // instruction.groups
    dtype = "bfloat16" if instruction.rounds_operands else context.dtype
    width = context.vector_width(instruction.groups, dtype=dtype) if multiplier == 1 else 1
    return Lanes(1, width), Divisor(multiplier)
