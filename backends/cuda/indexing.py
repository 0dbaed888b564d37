"""Lowers Gather and ScatterAdd to kernels/indexing.cuh.

A scatter-add first sorts its indices by row, in scratch, so that each element of the result finds
its own terms by binary search.
"""

from backends.cuda.direct import launch_direct, launch_grid_stride
from backends.cuda.formulas import ONE_LANE, Lanes, StructWriter, block, prologue_struct
from backends.cuda.launches import LoweringContext, Template
from backends.cuda.params import Address, Constant, Divisor, Member, Struct
from backends.instructions import Epilogue, Gather, IndexMode, ScatterAdd
from backends.sizes import Size, capacity
from backends.views import View

_FILES = ("direct", "indexing")
# The runs that one pass of the sort merges. More take fewer launches, but more searches for a key.
_MERGE_WAYS = 8


def lower_gather(context: LoweringContext, instruction: Gather) -> None:
    table, lanes = instruction.table, _column_lanes(context, instruction.result)
    members = _index_members(context, instruction.indices, instruction.mode, table.shape[1])
    members["table"] = prologue_struct(context, table, lanes)
    template = Template("Direct<Params, Gather>", _FILES)
    launch_direct(context, template, Epilogue.storing(instruction.result), range(3), lanes, members)


def lower_scatter_add(context: LoweringContext, instruction: ScatterAdd) -> None:
    keys, lanes = _sort_keys(context, instruction), _column_lanes(context, instruction.result)
    members: dict[str, Member] = {
        "keys": Address(keys),
        "keys_by_batch": keys.broadcast(keys.shape).strides[0],
        "count": keys.shape[1],
        "pitch": capacity(keys.shape[1]),
        "updates": prologue_struct(context, instruction.updates, lanes),
    }
    template = Template("Direct<Params, ScatterAdd>", _FILES)
    launch_direct(context, template, Epilogue.storing(instruction.result), range(3), lanes, members)


def _sort_keys(context: LoweringContext, instruction: ScatterAdd) -> View:
    """Gives the sorted keys as (batch, count), with a batch of 1 if all have the same indices."""
    indices = instruction.indices
    batch, count = indices.shape
    pitch = capacity(count)
    run_lengths = [1]
    while run_lengths[-1] * _MERGE_WAYS < pitch:
        run_lengths.append(run_lengths[-1] * _MERGE_WAYS)
    # The passes alternate between two buffers. Their size may not depend on the indices' strides.
    buffers = [context.scratch.reserve(indices.shape, dtype="int64") for _ in run_lengths[:2]]
    if indices.strides[0] == 0:
        batch, buffers = 1, [buffer.slice(0, 0, 1) for buffer in buffers]

    inputs = _index_members(context, indices, instruction.mode, instruction.result.shape[1])
    for number, run_length in enumerate(run_lengths):
        keys = buffers[number % 2]
        members: dict[str, Member] = {
            **inputs,
            "is_first_pass": Constant(number == 0),
            "output": Address(keys, is_written=True),
            "count": count,
            "total_count": batch * count,
            "pitch": Divisor(pitch),
            "run_length": run_length,
            "merged_length": Divisor(min(run_length * _MERGE_WAYS, pitch)),
        }
        launch_grid_stride(context, Template("MergeKeys<Params>", _FILES), batch * count, members)
        inputs = {"input": Address(keys)}
    return keys


def _column_lanes(context: LoweringContext, result: View) -> Lanes:
    return Lanes(2, context.vector_width(result.shape[2]))


def _index_members(
    context: LoweringContext, indices: View, mode: IndexMode, rows: Size
) -> dict[str, Member]:
    """What `row_of` reads. The indices bypass the instruction's type, which would round them."""
    writer = StructWriter(context, indices.shape, ONE_LANE)
    loading = "return convert<long long>(load<{}>({})[0]);".format(*writer.access("data", indices))
    method = block(f"DEVICE long long value({writer.coords}) const", [loading])
    return {
        "indices": Struct(writer.members, method),
        "rows": rows,
        "skips": Constant(mode is IndexMode.SKIP),
        "wraps": Constant(mode is IndexMode.WRAP),
    }
