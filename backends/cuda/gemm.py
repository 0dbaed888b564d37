"""Chooses the tiles and the splits of a matrix product, for the main loop of kernels/gemm.cuh.

Both follow from shapes alone. Where tiles are too few to keep the GPU busy, K is split among
blocks, which store partial sums in scratch. A second launch adds those in a fixed order.
"""

from collections.abc import Sequence
from typing import NamedTuple

from backends.cuda.direct import launch_direct
from backends.cuda.formulas import Lanes, prologue_struct
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext, Template
from backends.cuda.params import Constant, Divisor, Member
from backends.instructions import Epilogue
from backends.sizes import ceiling_division
from backends.views import View

THREADS = 128
_MIN_K_PER_SPLIT = 128


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    tiles_m: int
    tiles_n: int

    @property
    def members(self) -> dict[str, Member]:
        return {
            "tile_m": Constant(self.tile_m),
            "tile_n": Constant(self.tile_n),
            "tiles_n": Divisor(self.tiles_n),
        }


def choose_tiling(context: LoweringContext, m_size: int, n_size: int, *, is_tall: bool) -> Tiling:
    """A tile of float64 is smaller, since it has to fit the same registers and shared memory."""
    is_single = context.dtype == "float32"
    tile_m = 128 if is_tall and is_single else 64
    tile_n = 16 if n_size <= 16 else 64 if n_size > 32 and is_single else 32
    tile_m, tile_n = context.tile or (tile_m, tile_n)
    return Tiling(
        tile_m, tile_n, ceiling_division(m_size, tile_m), ceiling_division(n_size, tile_n)
    )


def tiling_to_fill(
    context: LoweringContext, m_size: int, n_size: int, gemm_count: int, *, may_be_tall: bool = True
) -> Tiling:
    """Tall tiles load less for each sum, so they are taken if there are enough to fill the GPU."""
    tiling = choose_tiling(context, m_size, n_size, is_tall=may_be_tall)
    if tiling.tiles_m * tiling.tiles_n * gemm_count < BUSY_BLOCKS // 2:
        return choose_tiling(context, m_size, n_size, is_tall=False)
    return tiling


def count_splits(blocks: int, k_size: int, wanted_blocks: int) -> int:
    return max(1, min(wanted_blocks // blocks, k_size // _MIN_K_PER_SPLIT))


def gemm_template(context: LoweringContext, name: str, *files: str) -> Template:
    mma = "TensorCoreMma" if context.uses_tensor_cores and context.dtype == "float32" else "SimtMma"
    return Template(f"{name}<Params, {mma}>", ("mma", "gemm", *files))


def reduce_split_k(
    context: LoweringContext,
    partial_sums: View,
    epilogue: Epilogue,
    order: Sequence[int],
    lanes: Lanes,
) -> None:
    """Adds the partial sums along their last axis, and runs the epilogue on the totals."""
    members: dict[str, Member] = {
        "split_count": partial_sums.shape[-1],
        "partials": prologue_struct(context, partial_sums, lanes),
    }
    template = Template("Direct<Params, ReduceSplitK>", ("direct",))
    launch_direct(context, template, epilogue, order, lanes, members)
