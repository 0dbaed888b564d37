"""Prints how low and how fast the packer packs: networks and long chains, or the given traces."""

import argparse
import csv
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.tables import Row, print_table
from graphc.planner import pack
from planner.packing import Block, height, live_sizes

Blocks = Sequence[tuple[int, int, int]]  # start, end, size


def training_chain(layers: int, segment: int = 1) -> Blocks:
    """Keeps each segment's first result for the backward pass, and computes the rest again."""
    generator = random.Random(0)
    blocks, step = [], layers + 1
    for first in reversed(range(0, layers, segment)):
        again, step = step, step + 2 * segment
        for place in range(segment):
            forward, backward = first + place, step - 1 - place
            size, scratch = generator.randint(100, 999), generator.randint(1, 5000)
            if place:
                blocks.append((forward, forward + 2, size))
            blocks.append((again + place if place else forward, backward + 1, size))
            blocks.append((backward, backward + 2, size))
            blocks += [(forward, forward + 1, scratch), (backward, backward + 1, scratch)]
    return blocks


def _training_step(name: str) -> Blocks:
    symbol = NETWORKS[name].symbol()
    plan = symbol.plan(grad_req=weight_gradients(symbol), data=NETWORKS[name].data_shape())
    return [(x.lifetime.start, x.lifetime.stop, x.size_bytes) for x in plan.regions]


def _trace(path: Path) -> Blocks:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [(int(x["lower"]), int(x["upper"]), int(x["size"])) for x in csv.DictReader(file)]


def generated() -> Iterator[Row]:
    yield "Training step", "Blocks", "Ratio", "Time"
    problems = {x: _training_step(x) for x in ("densenet-264", "densenet-bc-1000")}
    problems |= {f"a chain of {x:,} layers": training_chain(x) for x in (1_000, 10_000, 100_000)}
    for name, blocks in problems.items():
        ratio, seconds = _packed(blocks)
        yield name, f"{len(blocks):,}", f"{ratio:.3f}", f"{seconds:.2f} s"


def traces(paths: Sequence[Path], limit_s: float) -> Iterator[Row]:
    yield "Trace", "Blocks", "Ratio", "Time", f"Ratio with a limit of {limit_s:g} s"
    ratios = []
    for path in paths:
        blocks = _trace(path)
        (ratio, seconds), (searched, _) = _packed(blocks), _packed(blocks, limit_s)
        ratios.append((ratio, searched))
        yield path.stem, f"{len(blocks):,}", f"{ratio:.3f}", f"{seconds:.2f} s", f"{searched:.3f}"
    ratio, searched = map(geometric_mean, zip(*ratios, strict=True))
    yield "Geometric mean", "", f"{ratio:.3f}", "", f"{searched:.3f}"


def _packed(blocks: Blocks, limit_s: float | None = None) -> tuple[float, float]:
    """The arena over the lower bound, and the seconds that packing took."""
    start_s = perf_counter()
    offsets = pack(blocks, time_limit_s=limit_s)
    seconds = perf_counter() - start_s
    named = [Block(*block) for block in blocks]
    return height(named, offsets) / max(live_sizes(named)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="*", type=Path, help="with the columns lower, upper and size")
    parser.add_argument("--limit", type=float, default=3, help="seconds for a trace (default: 3)")
    arguments = parser.parse_args()
    print_table(traces(arguments.csv, arguments.limit) if arguments.csv else generated())


if __name__ == "__main__":
    main()
