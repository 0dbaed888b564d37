"""Times the instructions of a step, one by one."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from backends import host
from backends.arithmetic import flop_count
from backends.instructions import Convolve
from backends.sizes import Sizes
from graphc._compiler.operations import Operation
from graphc._ir.program import Phase
from graphc._runtime.loaded import LoadedExecutable
from graphc._support.text import printable

_MAX_ROWS = 20
# Programs select timings by these released names, so they do not follow the instructions' own.
_PUBLIC_KINDS = {"WeightGradient": "Correlate", "PoolGradient": "Unpool", "RoiPool": "PoolBoxes"}


@dataclass(frozen=True)
class Timing:
    """One instruction. Its `phase` is "forward", "backward" or "recomputed"."""

    layer: str
    phase: str
    kind: str
    seconds: float
    flop_count: int

    @property
    def gflops(self) -> float:
        """Billions of floating-point operations a second."""
        return self.flop_count / self.seconds / 1e9


@dataclass(frozen=True, repr=False)
class Profile:
    """Where the time of a step goes. Get one from `Executor.profile`.

    Attributes:
        instructions: In the order that they run, each with its `layer`, `phase`, `kind`,
            `seconds`, `flop_count` and `gflops`.
    """

    instructions: tuple[Timing, ...]

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.instructions)

    def __repr__(self) -> str:
        kinds = _totals(self.instructions, by_layer=False)
        layers = _totals(self.instructions, by_layer=True)  # which sums a layer's tiles
        lines = [f"{len(self.instructions)} instructions in {self.seconds * 1000:,.2f} ms"]
        for title, timings in ("By kind", kinds), ("Slowest", layers):
            lines.append(f"{title:<29}{'ms':>10}{'share':>8}{'GFLOP/s':>9}")
            lines += [
                f"  {x.phase:<11}{x.kind:<16}{x.seconds * 1000:>10,.2f}"
                f"{x.seconds / self.seconds:>8.1%}{x.gflops:>9,.1f}  {printable(x.layer)}"
                for x in sorted(timings, key=lambda timing: -timing.seconds)[:_MAX_ROWS]
            ]
        return "\n".join(lines)


def _totals(timings: Iterable[Timing], *, by_layer: bool) -> list[Timing]:
    """One for each phase and kind, with the count of its instructions in its name."""
    groups: dict[tuple[str, str, str], list[Timing]] = {}
    for timing in timings:
        key = timing.layer if by_layer else "", timing.phase, timing.kind
        groups.setdefault(key, []).append(timing)
    totals = []
    for (layer, phase, kind), own in groups.items():
        count = f"{len(own)} in all"
        name = layer + f" ({count})" * (len(own) > 1) if by_layer else count
        seconds, flops = sum(x.seconds for x in own), sum(x.flop_count for x in own)
        totals.append(Timing(name, phase, kind, seconds, flops))
    return totals


def profile_step(loaded: LoadedExecutable, sizes: Sizes, repeats: int) -> Profile:
    """Whole steps are repeated, so that each instruction finds the caches as it would in one.

    They write the outputs and the gradients, but no auxiliary state.
    """
    executable, device = loaded.executable, loaded.arena.device
    operations = [
        x
        for x in executable.lowered.operations
        if x.phase is not Phase.UPDATE and executable.runs(x)
    ]
    routines = [
        loaded.link(host.assemble(executable.target, [executable.task(x)])) for x in operations
    ]
    samples: list[list[float]] = [[] for _ in operations]
    loaded.arena.stamp = None
    loaded.refresh_packs()
    for _ in range(1 + repeats):  # the first warms up
        for routine, times in zip(routines, samples, strict=True):
            start = time.perf_counter()
            routine.run(sizes, seed=0)
            device.synchronize()
            times.append(time.perf_counter() - start)
    return Profile(
        tuple(
            Timing(
                operation.step.label,
                "recomputed" if operation.is_recomputed else operation.phase.name.lower(),
                _kind(operation),
                median(times[1:]),
                flop_count(operation.instruction, sizes),
            )
            for operation, times in zip(operations, samples, strict=True)
        )
    )


def _kind(operation: Operation) -> str:
    if isinstance(operation.instruction, Convolve) and operation.instruction.transposed:
        return "Deconvolve"
    name = type(operation.instruction).__name__
    return _PUBLIC_KINDS.get(name, name)
