"""The work of each launch of a step, and the time that it would take on an H100.

docs/gpu.md has the assumptions.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from backends.backend import Task
from backends.cuda.backend import CudaBackend
from backends.cuda.launches import Launch
from backends.cuda.merging import MergedLaunch
from backends.cuda.params import Address
from backends.instructions import Convolve, MatMul, Product, WeightGradient
from backends.sizes import capacities, capacity, ceiling_division, round_up
from backends.stride_phases import phases_by_axis
from benchmarks.gpu.disassembly import WARP, Loop

LAUNCH_S = 2e-6
INSTRUCTIONS_PER_S = 132 * 4 * 1.75e9  # multiprocessors, warps that each issues in a cycle, cycles
BYTES_PER_S = 3e12


class Gemm(NamedTuple):
    """A number of matrix products of one shape."""

    number: float
    m: int
    n: int
    k: int


class Work(NamedTuple):
    launch: Launch | MergedLaunch
    gemms: tuple[Gemm, ...] = ()

    @property
    def flop(self) -> float:
        return sum(2 * prod(gemm) for gemm in self.gemms)

    @property
    def tail_steps(self) -> int:
        """The model charges these for their traffic alone, although each waits for the last."""
        return len(self.launch.tail) if isinstance(self.launch, MergedLaunch) else 0

    @property
    def traffic_bytes(self) -> int:
        """Each element of each view once, and once more if it is both read and written."""
        steps = self.launch.steps if isinstance(self.launch, MergedLaunch) else [self.launch]
        by_step = ({x for x in step.params.leaves() if isinstance(x, Address)} for step in steps)
        return sum(_size_bytes(address) for addresses in by_step for address in addresses)

    @property
    def _members(self) -> Any:
        return self.launch.params.members if isinstance(self.launch, Launch) else {}

    @property
    def is_window(self) -> bool:
        """Whether it is pooling or a depthwise layer."""
        return "axes" in self._members and not self.launch.tile

    @property
    def reread_bytes(self) -> float:
        """What a window loads again from the caches, beyond `traffic_bytes`."""
        if not self.is_window:
            return 0
        members = self._members
        sides = [axis.members for axis in members["axes"]]
        if "tile_count" in members:
            loads = prod(_staged_loads(members, axis) for axis in range(len(sides)))
            by_input = {"data": loads, "argmax": loads}
        else:
            taps = prod(side["taps"].value for side in sides)
            strides = prod(1 if x["transposed"].value else x["stride"].value for x in sides)
            by_input = {"data": taps / strides, "argmax": taps, "gradient": taps}
        return sum(
            max(loads - 1, 0) * _size_bytes(leaf)
            for name, loads in by_input.items()
            if name in members
            for leaf in members[name].leaves()
            if isinstance(leaf, Address)
        )

    def instructions(self, loop: Loop) -> float:
        """That all warps issue in the main loop, over whole tiles and whole trips along K."""
        warps = self.launch.threads // WARP
        if self.is_window and (tiles := self._members.get("tile_count")) is not None:
            return self.launch.grid[0] * capacity(tiles) * warps * loop.instructions
        if not self.launch.tile:
            return 0
        if not loop.flop:
            raise ValueError(f"The main loop of {self.launch.kernel.name} multiplies nothing.")
        rows, columns = self.launch.tile
        depth = ceiling_division(loop.flop * warps, 2 * rows * columns)
        padded = sum(
            2 * number * round_up(m, rows) * round_up(n, columns) * round_up(k, depth)
            for number, m, n, k in self.gemms
        )
        return padded / loop.flop * loop.instructions

    def seconds(self, loop: Loop | None) -> float:
        issue_s = self.instructions(loop) / INSTRUCTIONS_PER_S if loop else 0
        return LAUNCH_S + max(issue_s, self.traffic_bytes / BYTES_PER_S)


def work_of(backend: CudaBackend, tasks: Sequence[Task]) -> list[Work]:
    """The launches of one phase. Others may be merged, but products stay apart and in order."""
    shares = []
    for task in tasks:
        if isinstance(task.instruction, Product):
            blocks = [prod(x.grid) for x in backend.launches([task]) if x.tile]
            gemms = list(_gemms(task.instruction))
            shares += [
                tuple(x._replace(number=x.number * own / sum(blocks)) for x in gemms)
                for own in blocks
            ]
    launches = backend.merged_launches(tasks)
    assert len(shares) == sum(bool(launch.tile) for launch in launches)
    remaining = iter(shares)
    return [Work(launch, next(remaining) if launch.tile else ()) for launch in launches]


def _gemms(product: Product) -> Iterator[Gemm]:
    shape = capacities(product.epilogue.shape)
    match product:
        case MatMul():
            yield Gemm(prod(shape[:-2]), shape[-2], shape[-1], capacities(product.left.shape)[-1])
        case WeightGradient(groups=groups):
            batch, filters, *sides = capacities(product.gradient.shape)
            yield Gemm(groups, prod(shape[1:]), filters // groups, batch * prod(sides))
        case Convolve(groups=groups):
            # A strided gradient is a product for each phase, over the taps that reach that phase.
            phases = [(shape[0], capacities(product.data.shape)[1] // groups)]
            for side in phases_by_axis(product.window, shape[2:], transposed=product.transposed):
                phases = [(m * x.positions, k * len(x.taps)) for m, k in phases for x in side]
            yield from (Gemm(groups, m, shape[1] // groups, k) for m, k in phases)


def _staged_loads(members: Any, axis: int) -> float:
    """How many of a stencil's tiles load an input, on average along one side."""
    first, step, patches, extent = (
        members[f"{name}{axis}"].value for name in ("first", "step", "patches", "extent")
    )
    side = members["axes"][axis].members
    size: int = side["input_size"]
    starts = (first + tile * patches * step for tile in range(side["tiles"].value))
    return sum(len(range(max(start, 0), min(start + extent, size))) for start in starts) / size


def _size_bytes(address: Address) -> int:
    view = address.view
    axes = zip(capacities(view.shape), view.strides, strict=True)
    return prod(size for size, stride in axes if stride) * view.item_bytes
