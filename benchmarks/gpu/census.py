"""Counts what a training step's kernels hold and do, and models its time. It needs no card."""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import graphc as mx
from backends.cuda.backend import CudaBackend
from backends.cuda.launches import Kernel
from benchmarks.gpu.disassembly import Compiled, Loop, compile_all
from benchmarks.gpu.model import BYTES_PER_S, Work, work_of
from benchmarks.gpu.own_steps import optimizations_for
from benchmarks.gpu.workloads import PRECISIONS
from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.tables import Row, mebibytes, print_table
from graphc._ir.program import Phase
from graphc.symbol import Symbol

_UNIT_FLOP = 2048  # one mma of 16 x 8 x 8


@dataclass(frozen=True)
class Census:
    """Of some launches. Every product among them is compiled."""

    work: Sequence[Work]
    compiled: Mapping[Kernel, Compiled]

    def _loop(self, work: Work) -> Loop | None:
        compiled = self.compiled.get(work.launch.kernel)
        return compiled.main_loop if compiled else None

    @property
    def flop(self) -> float:
        return sum(x.flop for x in self.work)

    @property
    def traffic_bytes(self) -> int:
        return sum(x.traffic_bytes for x in self.work)

    @property
    def reread_share(self) -> float:
        return sum(x.reread_bytes for x in self.work) / self.traffic_bytes

    @property
    def seconds(self) -> float:
        return sum(x.seconds(self._loop(x)) for x in self.work)

    @property
    def _products(self) -> list[tuple[Work, Loop]]:
        return [(x, self.compiled[x.launch.kernel].main_loop) for x in self.work if x.flop]

    @property
    def loop_cost(self) -> float:
        """Main-loop instructions for 2,048 FLOP, weighted by each launch's useful FLOP."""
        total = sum(x.flop * loop.instructions / loop.flop for x, loop in self._products)
        return _UNIT_FLOP * total / self.flop

    @property
    def useful_cost(self) -> float:
        """The same for 2,048 useful FLOP, so that the padding of tiles counts against it."""
        return _UNIT_FLOP * sum(x.instructions(loop) for x, loop in self._products) / self.flop

    def by_kernel(self) -> dict[Kernel, "Census"]:
        groups = defaultdict(list)
        for work in self.work:
            groups[work.launch.kernel].append(work)
        return {kernel: Census(work, self.compiled) for kernel, work in groups.items()}


def step_work(symbol: Symbol, shape: Sequence[int], precision: str, layer: str = "") -> list[Work]:
    """Forward and backward, for the layers in whose names the pattern `layer` is found."""
    options = optimizations_for(precision)
    plan = symbol.plan(mx.gpu(), weight_gradients(symbol), data=tuple(shape), optimizations=options)
    executable = plan._executable
    assert isinstance(executable.target, CudaBackend)
    operations = [
        x
        for x in executable.lowered.operations
        if executable.runs(x) and re.search(layer, x.step.label)
    ]
    phases = ([executable.task(x) for x in operations if x.phase is phase] for phase in Phase)
    return [work for tasks in phases for work in work_of(executable.target, tasks)]


def take_census(
    work: Sequence[Work], architecture: str, cache: Path, *, only_products: bool = False
) -> Census:
    kernels = (x.launch.kernel for x in work if x.flop or not only_products)
    return Census(work, compile_all(kernels, architecture, cache))


def _kernel_rows(census: Census) -> Iterator[Row]:
    yield (
        *("Kernel", "Tile", "Launches", "Registers", "Spilled bytes", "Main loop"),
        *("For 2,048 FLOP", "GFLOP", "Loads by bytes", "Traffic", "Reread", "Modelled"),
    )
    for kernel, own in sorted(census.by_kernel().items(), key=lambda item: -item[1].seconds):
        if compiled := census.compiled.get(kernel):
            loads = sorted(Counter(compiled.main_loop.loads).items(), reverse=True)
            yield (
                kernel.name,
                " x ".join(map(str, own.work[0].launch.tile or ())),
                str(len(own.work)),
                str(compiled.registers),
                str(compiled.spilled_bytes),
                str(compiled.main_loop.instructions),
                *((f"{own.loop_cost:.1f}", f"{own.flop / 1e9:,.1f}") if own.flop else ("", "")),
                ", ".join(f"{count} x {size}" for size, count in loads),
                mebibytes(own.traffic_bytes),
                f"{own.reread_share:.0%}" if own.reread_share else "",
                f"{own.seconds * 1e3:.3f} ms",
            )


def _step_rows(census: Census) -> Iterator[Row]:
    yield "Step", ""
    yield "Launches, without the optimiser's", f"{len(census.work):,}"
    yield "Steps that one block runs in their tails", f"{sum(x.tail_steps for x in census.work):,}"
    yield "Distinct kernels", str(len(census.by_kernel()))
    spilling = sum(bool(x.spilled_bytes) for x in census.compiled.values())
    yield "Kernels that spill", f"{spilling} of {len(census.compiled)} compiled"
    if census.flop:
        yield "Useful GFLOP of products", f"{census.flop / 1e9:,.0f}"
        yield "Main-loop instructions for 2,048 FLOP", f"{census.loop_cost:.1f}"
        yield "The same for 2,048 useful FLOP", f"{census.useful_cost:.1f}"
    yield "Traffic", mebibytes(census.traffic_bytes)
    yield "Reread by windows, beyond that", f"{census.reread_share:.0%}"
    yield "Traffic alone, modelled", f"{census.traffic_bytes / BYTES_PER_S * 1e3:.2f} ms"
    yield "Modelled time", f"{census.seconds * 1e3:.2f} ms"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu census", description=__doc__)
    add = parser.add_argument
    add("network", choices=NETWORKS)
    add("--batch", type=int, default=64)
    add("--precision", choices=PRECISIONS, default="bfloat16")
    add("--architecture", default="sm_90", help="to compile for; the model stays an H100's")
    add("--layer", default="", help="counts only the layers whose names have this pattern")
    add("--kernel", default="", help="counts only the kernels whose names have this pattern")
    add("--only-products", action="store_true", help="compiles no other kernel")
    add("--cache", type=Path, default=Path("build/census"), help="for compiled kernels")
    arguments = parser.parse_args(argv)
    if arguments.batch < 1:
        parser.error("the batch must be at least 1")

    network = NETWORKS[arguments.network]
    shape = network.data_shape(arguments.batch)
    work = step_work(network.symbol(), shape, arguments.precision, arguments.layer)
    work = [x for x in work if re.search(arguments.kernel, x.launch.kernel.name)]
    if not work:
        parser.error(f"no launch of {network.name} matches --layer and --kernel")
    census = take_census(
        work, arguments.architecture, arguments.cache, only_products=arguments.only_products
    )
    print_table(_kernel_rows(census))
    print_table(_step_rows(census))
    return 0
