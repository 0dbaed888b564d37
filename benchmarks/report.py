"""Prints the tables of figures in docs/. Run nothing else meanwhile."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import median

import graphc as mx
from benchmarks.batches import time_varying_batches
from benchmarks.compiling import compiled, remedies
from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.planning import advice, largest_batches, planning, plans, sequences
from benchmarks.processes import Result, measure, measure_training, take_turns
from benchmarks.products import SHAPES, time_batched_products
from benchmarks.public_models import public_models
from benchmarks.resizing import RESIZINGS, speed_over_pytorch
from benchmarks.sizes import time_changing_sizes
from benchmarks.tables import Row, mebibytes, print_table
from benchmarks.tiles import tiles

_CLASSIFIERS = ("densenet-bc-100", "densenet-121", "resnet-50", "mobilenet")
_VOLUMES = ("unet-3d", "densenet-121-3d")
_BUDGETS_MIB = {
    "densenet-bc-100": 192,
    "densenet-121": 340,
    "resnet-50": 700,
    "densenet-bc-1000": 900,
    "unet-3d": 300,
}


def _step(engine: str, network: str, *options: str, **variables: str) -> Callable[[], float]:
    return partial(measure, "step_s", engine, network, *options, variables=variables)


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f} s"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def _comparison(results: Sequence[Result], show: Callable[[float], str]) -> list[str]:
    own, *peers = results
    return [
        show(own.seconds),
        *(x for peer in peers for x in (show(peer.seconds), f"{peer.ratio:.2f}")),
    ]


def _step_times(
    networks: Sequence[str], mode: str, peers: Mapping[str, str], own: str = "graphc"
) -> Iterator[Row]:
    """`peers` has a heading for each engine."""
    rounds, show = (3, _seconds) if mode == "train" else (5, _milliseconds)
    yield "Network", "graphc", *(x for heading in peers.values() for x in (heading, "Ratio"))
    for name in networks:
        steps = (_step(engine, name, mode) for engine in (own, *peers))
        yield name, *_comparison(take_turns(*steps, rounds=rounds), show)


def memory(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "graphc", "PyTorch", "PyTorch, checkpointed"
    for name in networks or (*_CLASSIFIERS, *_VOLUMES):
        engines = ["graphc", "torch"] + ["torch+checkpoint"] * name.startswith(("densenet", "unet"))
        measure("peak_mib", "graphc", name, "train")  # which warms the kernel cache
        peaks = [f"{measure('peak_mib', engine, name, 'train'):,.0f} MiB" for engine in engines]
        yield name, *peaks, *[""] * (3 - len(peaks))


def time(networks: Sequence[str]) -> Iterator[Row]:
    peers = {"torch+nhwc": "PyTorch, channels last", "torch+nhwc+compile": "PyTorch, Inductor"}
    return _step_times(networks or _CLASSIFIERS, "train", peers)


def volumes(networks: Sequence[str]) -> Iterator[Row]:
    peers = {"torch": "PyTorch", "torch+nhwc": "PyTorch, channels last"}
    return _step_times(networks or _VOLUMES, "train", peers)


def inference(networks: Sequence[str]) -> Iterator[Row]:
    peers = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
    return _step_times(networks or _CLASSIFIERS[1:], "infer", peers)


def bfloat16(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        "Network",
        "Process peak",
        "PyTorch's peak",
        "Step",
        "PyTorch's step",
        "Ratio",
        "graphc in float32",
        "Ratio",
    )
    engines = "graphc+bf16", "torch+nhwc+bf16"
    for name in networks or (*_CLASSIFIERS[:3], "unet"):
        # The times come first, since they warm the kernel cache.
        results = take_turns(*(_step(engine, name, "train") for engine in (*engines, "graphc")))
        peaks = (measure("peak_mib", engine, name, "train") * 2**20 for engine in engines)
        yield name, *map(mebibytes, peaks), *_comparison(results, _seconds)


def bfloat16_inference(networks: Sequence[str]) -> Iterator[Row]:
    peers = {"openvino+bf16": "OpenVINO", "graphc": "graphc in float32"}
    return _step_times(networks or _CLASSIFIERS[1:3], "infer", peers, own="graphc+bf16")


def threads(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Two threads", "One thread", "Ratio"
    for name in networks or ["densenet-121"]:
        steps = (_step("graphc", name, "train", OMP_NUM_THREADS=count) for count in ("2", "1"))
        yield name, *_comparison(take_turns(*steps, rounds=5), _seconds)


def start(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Empty kernel cache", "Warm kernel cache"
    for name in networks or ["densenet-121"]:
        rounds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                arguments, cache = ("graphc", name, "train"), {"GRAPHC_CACHE_DIR": folder}
                rounds.append([measure("first_s", *arguments, variables=cache) for _ in range(2)])
        yield name, *(f"{median(times):.1f} s" for times in zip(*rounds, strict=True))


def budgets(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        "Network",
        "Budget",
        "`total_bytes`",
        "Process peak",
        "Step time over plain",
        '`"min"` without tiles',
    )
    for name in networks or _BUDGETS_MIB:
        network = NETWORKS[name]
        symbol = network.symbol()
        plan = partial(symbol.plan, mx.cpu(), weight_gradients(symbol), data=network.data_shape())
        smallest = plan(memory_budget="min", optimizations=mx.Optimizations(tile=False)).total_bytes
        budget = _BUDGETS_MIB.get(name, 0) * 2**20 or smallest
        option = "--budget", str(budget)
        _, budgeted = take_turns(*(_step("graphc", name, "train", *x) for x in ((), option)))
        peak = measure("peak_mib", "graphc", name, "train", *option) * 2**20
        figures = map(mebibytes, (budget, plan(memory_budget=budget).total_bytes, peak))
        yield name, *figures, f"{budgeted.ratio:.2f}", mebibytes(smallest)


def batches(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "One executor", "An executor for each size", "Ratio"
    for name in networks or ["mobilenet"]:
        shared, exact = time_varying_batches(NETWORKS[name])
        yield name, f"{shared:.1f} s", f"{exact:.1f} s", f"{shared / exact:.3f}"


def sizes(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "A new size", "A size seen before", "The same size again"
    for name in networks or ["densenet-121"]:
        yield name, *(f"{x * 1000:,.0f} ms" for x in time_changing_sizes(NETWORKS[name]))


def products(networks: Sequence[str]) -> Iterator[Row]:
    yield "Shapes", "graphc", "torch.bmm", "Speed over PyTorch's"
    *seconds, ratio = time_batched_products()
    shapes = " by ".join(" x ".join(map(str, shape)) for shape in SHAPES)
    yield shapes, *map(_milliseconds, seconds), f"{ratio:.2f}"


def resizing(networks: Sequence[str]) -> Iterator[Row]:
    yield "Input", "New side", "Corners", "Place", "Speed over PyTorch's, forward", "With backward"
    for case in RESIZINGS:
        ratios = (f"{speed_over_pytorch(case, is_train):.2f}" for is_train in (False, True))
        corners = "aligned" if case.align_corners else "not aligned"
        place = "between convolutions" if case.is_between_convolutions else "alone"
        yield " x ".join(map(str, case.shape)), str(case.side), corners, place, *ratios


def updates(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Optimiser", "Forward and backward", "Update", "Added"
    for name in networks or ["densenet-121"]:
        for optimizer in "sgd", "nag", "adam", "rmsprop":
            figures = measure_training(name, "--optimizer", optimizer)
            passes_s, update_s = figures["passes_s"], figures["update_s"]
            times = (f"{seconds * 1000:.0f} ms" for seconds in (passes_s, update_s))
            yield name, optimizer, *times, f"{update_s / passes_s:.1%}"


def ranks(networks: Sequence[str]) -> Iterator[Row]:
    def step_s(name: str, count: int) -> float:
        return measure_training(name, ranks=count)["step_s"]

    yield "Network", "One rank", "Two ranks", "Images a second, over one rank's"
    for name in networks or _CLASSIFIERS[:2]:
        one, two = take_turns(partial(step_s, name, 1), partial(step_s, name, 2))
        yield name, _seconds(one.seconds), _seconds(two.seconds), f"{2 / two.ratio:.2f}"


TABLES = (
    public_models,
    plans,
    memory,
    time,
    volumes,
    inference,
    bfloat16,
    bfloat16_inference,
    compiled,
    remedies,
    threads,
    start,
    budgets,
    planning,
    advice,
    tiles,
    largest_batches,
    sequences,
    batches,
    sizes,
    products,
    resizing,
    updates,
    ranks,
)


def main() -> None:
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    parser.add_argument("--network", choices=NETWORKS, action="append", default=[])
    arguments = parser.parse_args()
    for name in arguments.table or tables:
        print_table(tables[name](arguments.network))


if __name__ == "__main__":
    main()
