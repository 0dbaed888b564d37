"""Lowers a batch of matrix products to kernels/matmul.cuh.

Strides choose only how the operands are loaded. Shapes choose the tiles and the splits of K, and
so the scratch and the order of every sum.
"""

from math import inf, prod

from backends.cuda.direct import IterationSpace, coords_method
from backends.cuda.epilogues import epilogue_struct
from backends.cuda.formulas import ONE_LANE, Lanes, factor, prologue_struct
from backends.cuda.gemm import THREADS, count_splits, gemm_template, reduce_split_k, tiling_to_fill
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext
from backends.cuda.params import Constant, Divisor, Member, Struct
from backends.instructions import Epilogue, MatMul, Prologue
from backends.sizes import capacities, product
from backends.views import View


def lower_matmul(context: LoweringContext, instruction: MatMul) -> None:
    epilogue = instruction.epilogue
    batch, rank = epilogue.shape[:-2], len(epilogue.shape)
    row_axis, column_axis = rank - 2, rank - 1
    m_size, n_size, k_size = capacities((*epilogue.shape[-2:], instruction.left.shape[-1]))
    gemm_count = prod(capacities(batch))
    tiling = tiling_to_fill(context, m_size, n_size, gemm_count, may_be_tall=m_size > 64)
    blocks = tiling.tiles_m * tiling.tiles_n * gemm_count
    splits = count_splits(blocks, k_size, BUSY_BLOCKS // 2)

    with_split = *range(rank), None
    partial_sums, tile_epilogue = None, epilogue.with_axes(*with_split)
    if splits > 1:
        partial_sums = context.scratch.reserve((*epilogue.shape, splits), (rank, *range(rank)))
        tile_epilogue = Epilogue.storing(partial_sums)
    left, right = (
        factor(instruction, x).with_axes(*with_split) for x in (instruction.left, instruction.right)
    )
    lanes = Lanes(column_axis, context.vector_width(n_size))
    divisors, method = coords_method(IterationSpace((*batch, 1, 1, 1), range(rank), (), ONE_LANE))
    members: dict[str, Member] = {
        **tiling.members,
        **divisors,
        "tiles_m": Divisor(tiling.tiles_m),
        "split_count": Divisor(splits),
        "batch_rank": Constant(len(batch)),
        "batch_count": product(batch),
        "m_size": m_size,
        "n_size": n_size,
        "k_size": k_size,
        "left": _operand_struct(context, left, k_axis=column_axis, other_axis=row_axis),
        "right": _operand_struct(context, right, k_axis=row_axis, other_axis=column_axis),
        "epilogue": epilogue_struct(context, tile_epilogue, lanes, {}),
    }
    template = gemm_template(context, "MatMul", "matmul")
    context.launch(template, (blocks * splits, 1), THREADS, members, method)
    if partial_sums:
        reduce_split_k(context, partial_sums, epilogue, range(rank), lanes)


def _operand_struct(
    context: LoweringContext, operand: Prologue, k_axis: int, other_axis: int
) -> Struct:
    """Loads run along the matrix axis that is innermost in memory, so that they coalesce."""
    views = [x.broadcast(x.shape) for x in operand.operands if isinstance(x, View)]
    axis = k_axis
    if views:
        strides = max((x.strides for x in views), key=lambda strides: sum(map(bool, strides)))
        axis = min(k_axis, other_axis, key=lambda axis: abs(strides[axis]) or inf)
    lanes = Lanes(axis, context.vector_width(operand.shape[axis]))
    return prologue_struct(context, operand, lanes, is_k_major=axis == k_axis)
