"""Lowers a batch of matrix products to kernels/matmul.cuh.

Strides choose only how the operands are loaded. Shapes choose the tiles and the splits of K, and
so the scratch and the order of every sum.
"""

from math import gcd, inf, prod

from backends.cuda.direct import IterationSpace, coords_method
from backends.cuda.epilogues import epilogue_struct
from backends.cuda.formulas import ONE_LANE, Lanes
from backends.cuda.gemm import Gemm, GemmShape, reduce_split_k
from backends.cuda.launches import LoweringContext
from backends.cuda.operands import GemmOperand
from backends.cuda.params import Constant, Divisor, Member
from backends.instructions import Epilogue, MatMul, Prologue
from backends.sizes import capacities, capacity, product
from backends.views import View


def lower_matmul(context: LoweringContext, instruction: MatMul) -> None:
    epilogue = instruction.epilogue
    batch, rank = epilogue.shape[:-2], len(epilogue.shape)
    row_axis, column_axis = rank - 2, rank - 1
    m_size, n_size, k_size = capacities((*epilogue.shape[-2:], instruction.left.shape[-1]))
    gemm_count = prod(capacities(batch))
    gemm = Gemm(context, instruction)
    widths = (gemm.lanes(0, gcd(size, k_size)).width for size in (m_size, n_size))
    shape = GemmShape(m_size, n_size, k_size, gemm_count, *widths)
    tiling = gemm.tiling(shape, may_be_tall=m_size > 64)
    blocks, splits = tiling.tiles * gemm_count, tiling.splits

    with_split = *range(rank), None
    partial_sums, tile_epilogue = None, epilogue.with_axes(*with_split)
    if splits > 1:
        partial_sums = context.scratch.reserve((*epilogue.shape, splits), (rank, *range(rank)))
        tile_epilogue = Epilogue.storing(partial_sums)
    left = _operand(gemm, instruction.left.with_axes(*with_split), column_axis, row_axis)
    right = _operand(gemm, instruction.right.with_axes(*with_split), row_axis, column_axis)
    lanes = Lanes(column_axis, context.vector_width(n_size))
    divisors, method = coords_method(IterationSpace((*batch, 1, 1, 1), range(rank), (), ONE_LANE))
    members: dict[str, Member] = {
        **gemm.members(tiling, left, right),
        **divisors,
        "tiles_m": Divisor(tiling.tiles_m),
        "batch_rank": Constant(len(batch)),
        "batch_count": product(batch),
        "m_size": m_size,
        "n_size": n_size,
        "k_size": k_size,
        "epilogue": epilogue_struct(context, tile_epilogue, lanes, {}),
    }
    template, threads = gemm.template("MatMul", "matmul"), gemm.threads(tiling, left, right)
    context.launch(template, (blocks * splits, 1), threads, members, method)
    if partial_sums:
        reduce_split_k(context, partial_sums, epilogue, range(rank), lanes)


def _operand(gemm: Gemm, operand: Prologue, k_axis: int, other_axis: int) -> GemmOperand:
    """Loads run along the matrix axis that is innermost in memory, so that they coalesce."""
    views = [x.broadcast(x.shape) for x in operand.operands if isinstance(x, View)]
    axis = k_axis
    if views:
        strides = max((x.strides for x in views), key=lambda strides: sum(map(bool, strides)))
        axis = min(k_axis, other_axis, key=lambda axis: abs(strides[axis]) or inf)
    return GemmOperand(operand, gemm.lanes(axis, capacity(operand.shape[axis])), axis == k_axis)
