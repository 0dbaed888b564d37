"""Lowers Resample to kernels/resampling.cuh."""

from backends.cuda.direct import launch_direct
from backends.cuda.formulas import ONE_LANE, Lanes, prologue_struct
from backends.cuda.launches import LoweringContext, Template
from backends.cuda.params import Constant, Member, Table
from backends.instructions import Epilogue, Resample

_TEMPLATE = Template("Direct<Params, Resample>", ("direct", "resampling"))


def lower_resample(context: LoweringContext, instruction: Resample) -> None:
    result, matrix = instruction.result, instruction.matrix
    others = range(1, len(result.shape))
    order = 0, *sorted(others, key=lambda x: (result.shape[x] != 1, -abs(result.strides[x])))
    last = order[-1]
    # The lanes of a vector share their weights, so they cannot lie along the resampled axis.
    lanes = (
        ONE_LANE
        if last == instruction.axis
        else Lanes(last, context.vector_width(result.shape[last]))
    )
    members: dict[str, Member] = {
        "axis": Constant(instruction.axis),
        "starts": Table.of(matrix.starts, "int32"),
        "columns": Table.of(matrix.columns, "int32"),
        "weights": Table.of(matrix.weights, context.dtype),
        "data": prologue_struct(context, instruction.data, lanes),
    }
    launch_direct(context, _TEMPLATE, Epilogue.storing(result), order, lanes, members)
