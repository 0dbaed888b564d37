"""Kernels as source text, their launches, and what lowering one instruction collects."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from backends.cuda.params import CPP_TYPES, Constant, Member, Struct
from backends.dtypes import item_bytes
from backends.forking import cached_property
from backends.instructions import Epilogue
from backends.scratch import Scratch
from backends.sizes import Size, SymbolicSize

# Enough blocks for a few on each multiprocessor of a large GPU. The device is not asked, so that
# a plan, and the order of every sum, is the same on all of them.
BUSY_BLOCKS = 512

VECTOR_BYTES = 16  # the widest load or store
# Kernels add a few of their arguments together, so 32-bit indices need two bits to spare.
_NARROW_LIMIT = 2**29


Tile = tuple[int, int]  # the rows and columns of a matrix product that one block computes


class Template(NamedTuple):
    """A C++ class over `Params` that runs a kernel, and the files of `kernels/` that it needs."""

    type: str
    files: tuple[str, ...]


class Kernel(NamedTuple):
    name: str
    source: str


@dataclass(frozen=True)
class Launch:
    template: Template
    dtype: str
    params: Struct
    grid: tuple[int, int]
    threads: int

    @property
    def tile(self) -> Tile | None:
        match self.params.members:
            case {"tile_m": Constant(rows), "tile_n": Constant(columns)}:
                return rows, columns
        return None

    @cached_property
    def types(self) -> str:
        """The definitions of Real and Index."""
        index = "int" if self.params.largest_number < _NARROW_LIMIT else "long long"
        return f"using Real = {CPP_TYPES[self.dtype]};\nusing Index = {index};\n"

    @cached_property
    def declarations(self) -> str:
        check = f"static_assert(sizeof(Params) == {self.params.size_bytes});"
        return sys.intern(f"{self.params.declaration('Params')};\n{check}\n")

    @property
    def kernel(self) -> Kernel:
        name = "_".join(
            re.findall("[A-Z][a-z0-9]*", self.template.type.replace("Params", ""))
        ).lower()
        return write_kernel(name, self.template, self.types, self.declarations)


def write_kernel(name: str, template: Template, types: str, declarations: str) -> Kernel:
    """`declarations` define Params."""
    sections = [
        types,
        *map(_read, ("basics", "conversions", "reductions", *template.files)),
        declarations,
        # Without the 1, the assembler spills registers to fit one more block.
        'extern "C" __global__ void __launch_bounds__(Params::threads, 1)',
        f"{name}(const GRID_CONSTANT Params params) {{",
        f"  using Kernel = {template.type};",
        "  __shared__ Kernel::Shared shared;",
        "  Kernel::run(params, shared);",
        "}\n",
    ]
    # Most launches share their source with others, so it is kept and hashed only once.
    return Kernel(name, sys.intern("\n".join(sections)))


@cache
def _read(name: str) -> str:
    return files(__package__).joinpath("kernels", f"{name}.cuh").read_text()


@dataclass
class LoweringContext:
    """The launches of one instruction, and the scratch that they use."""

    dtype: str
    uses_tensor_cores: bool
    scratch: Scratch
    # Each buffer's address modulo VECTOR_BYTES. One that is left out is aligned.
    misalignments: Mapping[str, int] = field(default_factory=dict)
    tile: Tile | None = None  # for every product, in place of the one that suits its shapes
    launches: list[Launch] = field(default_factory=list)
    # If the weight is constant, memory for its packed copies, which no other instruction reuses.
    packs: Scratch | None = None
    packing: dict[Epilogue, list[Launch]] = field(default_factory=dict)  # for each copy into that

    def launch(
        self,
        template: Template,
        grid: tuple[int, int],
        threads: int,
        members: Mapping[str, Member],
        methods: str = "",
    ) -> None:
        params = Struct({"threads": Constant(threads), **members}, methods)
        self.launches.append(Launch(template, self.dtype, params, grid, threads))

    def vector_width(self, *sizes: Size, dtype: str | None = None) -> int:
        """The most elements that one access can move and that divide these sizes at any batch."""
        numbers = [
            number
            for size in sizes
            for number in (
                [size.constant, *dict(size.terms).values()]
                if isinstance(size, SymbolicSize)
                else [size]
            )
        ]
        lanes = VECTOR_BYTES // item_bytes(dtype or self.dtype)
        while lanes > 1 and any(number % lanes for number in numbers):
            lanes //= 2
        return lanes
