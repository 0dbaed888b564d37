"""Chooses the tiles and the splits of a matrix product, for the main loop of kernels/gemm.cuh.

Both follow from shapes alone. Where tiles are too few to keep the GPU busy, K is split among
blocks, which store partial sums in scratch. A second launch adds those in a fixed order.
"""

from collections.abc import Sequence
from typing import NamedTuple

from backends.cuda.direct import launch_direct
from backends.cuda.formulas import Lanes, prologue_struct
from backends.cuda.launches import BUSY_BLOCKS, LoweringContext, Template, Tile
from backends.cuda.operands import GemmOperand, operand_struct, vector_registers
from backends.cuda.params import Constant, Divisor, Member
from backends.instructions import Epilogue, Product
from backends.sizes import ceiling_division, round_up
from backends.views import View

_THREADS = 128
_WARP = 32
# With more sums or more registers for its loaders than these, a thread could spill.
_MOST_SUMS, _MOST_LOADER_REGISTERS = 64, 64


class Microkernel(NamedTuple):
    type: str
    file: str
    tile_k: int
    min_k_per_split: int
    dtype: str | None = None  # of its panels in shared memory, if that is not the instruction's


# Tensor cores finish a panel sooner, so a split needs more of them to pay for its partial sums.
_SIMT = Microkernel("SimtMma", "mma", 16, 128)
_TF32 = Microkernel("Tf32Mma", "tensor_cores", 16, 256)
_BFLOAT16 = Microkernel("Bfloat16Mma", "tensor_cores", 32, 512, "bfloat16")


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    tiles_m: int
    tiles_n: int
    splits: int

    @property
    def tiles(self) -> int:
        return self.tiles_m * self.tiles_n


class GemmShape(NamedTuple):
    """The widths are those of the narrowest vectors that any strides give each operand."""

    m_size: int
    n_size: int
    k_size: int
    gemm_count: int
    left_width: int
    right_width: int


class Gemm:
    """One product's microkernel, with the choices that follow from it."""

    def __init__(self, context: LoweringContext, product: Product) -> None:
        self._context, self._microkernel = context, _SIMT
        if context.dtype == "float32" and product.rounds_operands:
            self._microkernel = _BFLOAT16
        elif context.dtype == "float32" and context.uses_tensor_cores:
            self._microkernel = _TF32
        self._panel_dtype = self._microkernel.dtype or context.dtype
        # Blocks on tensor cores are larger and keep more loads in flight, so half as many will do.
        self._busy_blocks = BUSY_BLOCKS if self._microkernel is _SIMT else BUSY_BLOCKS // 2

    def prefers_k_major(self, k_run: int) -> bool:
        """ldmatrix cannot transpose TF32. `k_run` is how many steps of K would be neighbours."""
        return self._microkernel is _TF32 and k_run % 4 == 0

    def lanes(self, axis: int, size: int) -> Lanes:
        """For an operand whose vectors run along an axis of this size."""
        return Lanes(axis, self._context.vector_width(size, dtype=self._panel_dtype))

    def tiling(self, shape: GemmShape, *, may_be_tall: bool = True) -> Tiling:
        """Large tiles load less for each sum, so they are taken if enough of them fill the GPU.

        Splitting costs a launch and a pass over the output, so it aims at only half a full GPU.
        """
        wanted = self._busy_blocks // 2
        tilings = [self._tiling(shape, x, wanted) for x in self._tiles(shape, may_be_tall)]
        return next((x for x in tilings if x.tiles * shape.gemm_count >= wanted), tilings[-1])

    def tiling_of_long_sums(self, shape: GemmShape) -> Tiling:
        """For a weight gradient, whose output is small, so that it is splits that fill the GPU."""
        # Tiles have 128 rows, unless there are few of them and the last would be half empty.
        tiles = self._tiles(shape, shape.m_size > 512 or (shape.m_size - 1) % 128 >= 64)
        tilings = [self._tiling(shape, tile, self._busy_blocks) for tile in tiles]
        enough = 0 if self._microkernel is _SIMT else self._busy_blocks // 2
        return next(
            (x for x in tilings if x.tiles * x.splits * shape.gemm_count >= enough), tilings[-1]
        )

    def _tiles(self, shape: GemmShape, may_be_tall: bool) -> list[Tile]:
        """Those that suit the shape, from the largest to the smallest."""
        if self._context.tile:
            return [self._context.tile]
        n_size = shape.n_size
        rows, columns = 128 if may_be_tall else 64, 16 if n_size <= 16 else 32
        if self._context.dtype != "float32":  # it has to fit the same registers and shared memory
            return [(64, columns)]
        if n_size > 32:
            is_wide = 4 * round_up(n_size, 128) <= 5 * round_up(n_size, 64)
            columns = 128 if is_wide and self._microkernel is not _SIMT else 64
        if self._microkernel is _BFLOAT16:
            # Single elements take a register each, and more to locate them. These tiles can be
            # shared among eight warps, which leaves a thread at most eight from each panel.
            if shape.left_width == 1:
                rows, columns = 64, max(columns, 32)
            if shape.right_width == 1:
                columns = min(columns, 64)
        return [(rows, columns), (64, columns), (64, min(columns, 64))]

    def _tiling(self, shape: GemmShape, tile: Tile, wanted_blocks: int) -> Tiling:
        tiles_m, tiles_n = map(ceiling_division, (shape.m_size, shape.n_size), tile)
        to_fill = wanted_blocks // (tiles_m * tiles_n * shape.gemm_count)
        splits = max(1, min(to_fill, shape.k_size // self._microkernel.min_k_per_split))
        return Tiling(*tile, tiles_m, tiles_n, splits)

    def members(self, tiling: Tiling, left: GemmOperand, right: GemmOperand) -> dict[str, Member]:
        return {
            "tile_m": Constant(tiling.tile_m),
            "tile_n": Constant(tiling.tile_n),
            "tile_k": Constant(self._microkernel.tile_k),
            "tiles_n": Divisor(tiling.tiles_n),
            "split_count": Divisor(tiling.splits),
            "left": operand_struct(self._context, left, self._panel_dtype),
            "right": operand_struct(self._context, right, self._panel_dtype),
        }

    def threads(self, tiling: Tiling, left: GemmOperand, right: GemmOperand) -> int:
        """This may follow from strides, since it changes neither scratch nor any sum over K."""
        sums = tiling.tile_m * tiling.tile_n
        if self._microkernel is _SIMT or sums < 2 * _THREADS // _WARP * 16 * 16:
            return _THREADS  # a warp takes at least 16 x 16 sums
        registers = sum(
            ceiling_division(extent * self._microkernel.tile_k, operand.lanes.width * _THREADS)
            * vector_registers(self._context, operand)
            for operand, extent in ((left, tiling.tile_m), (right, tiling.tile_n))
        )
        is_crowded = sums > _MOST_SUMS * _THREADS or registers > _MOST_LOADER_REGISTERS
        return 2 * _THREADS if is_crowded else _THREADS

    def template(self, name: str, *files: str) -> Template:
        type_name, file = self._microkernel[:2]
        return Template(f"{name}<Params, {type_name}>", ("loaders", file, "gemm", *files))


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
