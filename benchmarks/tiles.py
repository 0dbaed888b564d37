"""Steps under budgets that only tiles can meet. As a program it measures one, and prints JSON."""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import graphc as mx
from benchmarks.measure import resident_mib
from benchmarks.networks import weight_gradients
from benchmarks.processes import figures_of, take_turns
from benchmarks.steps import median_seconds
from benchmarks.tables import Row, mebibytes
from graphc import zoo

UNET_WIDTHS = 32, 64, 128, 256, 512


def _images(symbol: mx.sym.Symbol, batch: int, *sides: int) -> zoo.Model:
    return zoo.Model(symbol, {"data": (batch, 3, *sides)})


def _unet(side: int) -> zoo.Model:
    return _images(zoo.unet(widths=UNET_WIDTHS), 1, side, side)


def _frozen_resnet(side: int) -> zoo.Model:
    document = json.loads(zoo.resnet(50).tojson())
    for node in document["nodes"]:
        if node["op"] == "BatchNorm":
            node["attrs"]["use_global_stats"] = "True"
    return _images(mx.sym.load_json(json.dumps(document)), 1, side, side)


def _volumes(side: int) -> zoo.Model:
    return _images(zoo.get("unet-3d").symbol, 2, side, side, side)


def _attention(length: int) -> zoo.Model:
    queries, keys, values = map(mx.sym.var, "qkv")
    weights = mx.sym.softmax(mx.sym.batch_dot(queries, keys, transpose_b=True) / 8)
    return zoo.Model(mx.sym.batch_dot(weights, values), dict.fromkeys("qkv", (12, length, 64)))


class _Case(NamedTuple):
    model: Callable[[], zoo.Model]
    budget_mib: int
    is_train: bool = True

    def planning(self) -> tuple[mx.sym.Symbol, dict[str, Any]]:
        """With the arguments of `plan` or `simple_bind`, but for the budget."""
        model = self.model()
        requests = weight_gradients(model.symbol) if self.is_train else "null"
        return model.symbol, {"ctx": mx.cpu(), "grad_req": requests, **model.shapes}


_LARGE = {
    "U-Net, inference, 1 x 4096²": _Case(partial(_unet, 4096), 1024, is_train=False),
    "U-Net, 1 x 2048²": _Case(partial(_unet, 2048), 1700),
    "ResNet-50, frozen norms, 1 x 4096²": _Case(partial(_frozen_resnet, 4096), 1280),
    "3-D U-Net, 2 x 128³": _Case(partial(_volumes, 128), 1536),
}
# At these sizes the plain plan can run too.
_TIMED = {
    "U-Net, inference, 1 x 1024²": _Case(partial(_unet, 1024), 192, is_train=False),
    "U-Net, 1 x 1024²": _Case(partial(_unet, 1024), 520),
    "ResNet-50, frozen norms, 1 x 1024²": _Case(partial(_frozen_resnet, 1024), 360),
    "Attention, 12 x 4,096 x 64": _Case(partial(_attention, 4096), 256),
}
_CASES = _LARGE | _TIMED


def tiles(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        *("Step", "No budget or tiles", '`"min"` without tiles', "Budget", "`total_bytes`"),
        *("Process peak", "Binding", "Step time over plain"),
    )
    for name, case in _CASES.items():
        symbol, arguments = case.planning()
        whole = partial(symbol.plan, optimizations=mx.Optimizations(tile=False), **arguments)
        ratio = ""
        if name in _TIMED:
            steps = (partial(_step_seconds, name, *x) for x in (["--plain"], []))
            ratio = f"{take_turns(*steps)[1].ratio:.2f}"
        own = figures_of(__name__, "peak_mib", name)
        sizes = [whole(memory_budget=x).total_bytes for x in (None, "min")]
        sizes += case.budget_mib * 2**20, int(own["total_bytes"]), int(own["peak_mib"] * 2**20)
        yield name, *map(mebibytes, sizes), f"{own['bind_s']:.0f} s", ratio


def _step_seconds(*arguments: str) -> float:
    return figures_of(__name__, "step_s", *arguments)["step_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_CASES)
    parser.add_argument("--plain", action="store_true", help="with no budget and no tiles")
    parser.add_argument("--seconds", type=float, default=2, help="for steps after the first")
    options = parser.parse_args()
    case = _CASES[options.case]

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle_mib, start = resident_mib("VmRSS"), time.perf_counter()
    symbol, arguments = case.planning()
    budget = None if options.plain else case.budget_mib * 2**20
    switches = mx.Optimizations(tile=not options.plain)
    executor = symbol.simple_bind(memory_budget=budget, optimizations=switches, **arguments)
    figures = {"bind_s": time.perf_counter() - start}
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith(("gamma", "var")):
            array[:] = 1
        elif not name.endswith("label"):
            fan_in = math.prod(array.shape[1:]) if name.endswith("weight") else 1
            mx.random.normal(scale=fan_in**-0.5, out=array)

    def step() -> None:
        outputs = executor.forward(case.is_train)
        if case.is_train:  # a loss ignores its head gradient, and for attention any will do
            executor.backward(outputs)

    step()
    figures["peak_mib"] = resident_mib("VmHWM") - idle_mib
    if options.seconds:
        figures["step_s"] = median_seconds(step, options.seconds)
    print(json.dumps(figures | {"total_bytes": executor.memory_plan.total_bytes}))


if __name__ == "__main__":
    main()
