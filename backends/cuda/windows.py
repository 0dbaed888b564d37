"""Lowers what works channel by channel, pooling and depthwise convolution, to sweeps."""

from math import gcd

from backends.cuda.formulas import Lanes, source_record
from backends.cuda.launches import Template, Workshop
from backends.cuda.records import Constant, Divisor, Member, Record
from backends.cuda.sweeps import copy_to_scratch, sweep
from backends.formula import IDENTITY
from backends.instructions import (
    CHANNELS_LAST,
    PER_CHANNEL,
    Convolve,
    Epilogue,
    Output,
    Pool,
    PoolGradient,
    Prologue,
    Reduction,
    WeightGradient,
    Window,
)
from backends.sizes import capacity
from backends.views import View


def axis_records(window: Window, source: Prologue, *, transposed: bool) -> dict[str, Member]:
    """What walks.cuh needs to know of each axis of the image."""
    records: dict[str, Member] = {}
    for axis, name in enumerate(("down", "across")):
        stride, dilation = window.stride[axis], window.dilation[axis]
        common = gcd(stride, dilation)
        records[name] = Record(
            {
                "transposed": Constant(transposed),
                "source_size": source.shape[2 + axis],
                "taps": Divisor(window.kernel[axis]),
                "stride": Divisor(stride),
                "dilation": Divisor(dilation),
                "padding": window.padding[axis],
                # Transposed, these lead from one tap that falls on the stride to the next.
                "tap_step": Divisor(stride // common),
                "source_step": -(dilation // common),
            }
        )
    return records


def _template(core: str) -> Template:
    return Template(f"Sweep<Job, {core}>", ("sweeps", "walks", "windows"))


def lower_pooling(shop: Workshop, instruction: Pool | PoolGradient) -> None:
    source, is_gradient = instruction.data, isinstance(instruction, PoolGradient)
    lanes = Lanes(1, shop.lanes_for(source.shape[1]))
    members = axis_records(instruction.window, source, transposed=is_gradient)
    members["source"] = source_record(shop, source, lanes)
    if isinstance(instruction, Pool):
        core = f"Pool{instruction.pooling.value.title()}"
    elif instruction.argmax:
        core, members["choice"] = "UnpoolChosen", source_record(shop, instruction.argmax, lanes)
    else:
        core = "PoolSum"
    sweep(shop, _template(core), instruction.epilogue, CHANNELS_LAST, lanes, members)


def is_depthwise(instruction: Convolve | WeightGradient) -> bool:
    weight = instruction.weight if isinstance(instruction, Convolve) else instruction.destination
    return instruction.groups > 1 and weight.shape[1] == 1


def lower_depthwise(shop: Workshop, instruction: Convolve) -> None:
    weight = _filters_as_channels(instruction.weight)
    lanes, multiplier = _depthwise_lanes(shop, weight, instruction.groups)
    members = {
        **axis_records(instruction.window, instruction.data, transposed=instruction.transposed),
        "multiplier": multiplier,
        "source": source_record(shop, instruction.data, lanes),
        "weight": source_record(shop, copy_to_scratch(shop, weight, CHANNELS_LAST), lanes),
    }
    sweep(shop, _template("Depthwise"), instruction.epilogue, CHANNELS_LAST, lanes, members)


def lower_depthwise_correlation(shop: Workshop, instruction: WeightGradient) -> None:
    """A sum over the pixels, for each filter and tap."""
    weight = _filters_as_channels(instruction.destination)
    lanes, multiplier = _depthwise_lanes(shop, weight, instruction.groups)
    members = {
        **axis_records(instruction.window, instruction.data, transposed=False),
        "multiplier": multiplier,
        "data": source_record(shop, instruction.data, lanes),
        "gradient": source_record(shop, instruction.gradient, lanes),
    }
    sums = Output(weight.with_axes(0, 1, None, None, 2, 3), Reduction.SUM)
    shape = (*instruction.gradient.shape, *instruction.window.kernel)
    epilogue = Epilogue(shape, (), IDENTITY, (sums,), PER_CHANNEL)
    sweep(shop, _template("DepthwiseTerm"), epilogue, (0, 2, 3, 4, 5, 1), lanes, members)


def _filters_as_channels(weight: View) -> View:
    return weight.with_axes(None, 0, 2, 3)


def _depthwise_lanes(shop: Workshop, weight: View, groups: int) -> tuple[Lanes, Divisor]:
    multiplier = capacity(weight.shape[1]) // groups
    return Lanes(1, shop.lanes_for(groups) if multiplier == 1 else 1), Divisor(multiplier)
