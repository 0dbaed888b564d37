"""The second stage: the time and memory of a training step, beside PyTorch at its best."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import READY, Emit, Record
from benchmarks.gpu.own_steps import step_cost, warmed_up
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.workloads import Workload
from benchmarks.tables import Row, mebibytes


class _Contender(NamedTuple):
    network: str
    batch: int
    precision: str
    engine: str
    layout: str = "channels-last"


_JOBS = {
    "graphc": f"{__name__}:time_step",
    "PyTorch": "benchmarks.gpu.peer:time_step",
    "graphc behind torch.compile": "benchmarks.gpu.peer:time_compiled_step",
}

_Results = list[tuple[_Contender, Record]]


def run(stage: Stage) -> None:
    results: _Results = []
    try:
        for contenders in _rounds(stage.workload):
            stage.side_by_side(partial(_measure, stage, results), contenders)
        if "graphc" in stage.workload.engines:
            job, seconds = "benchmarks.gpu.training:time_feeding", stage.workload.job_seconds
            ending = stage.run("fit", job, (), lambda x: stage.conclude(x["text"]), seconds)
            stage.note_ending("fit", ending)
    finally:
        stage.conclude(
            "Forward and backward. PyTorch is not compiled, and is in the faster of the layouts "
            "that there was time for. In brackets are times and memory over graphc's."
        )
        stage.tabulate(_summary(stage.workload, results))


def _rounds(workload: Workload) -> Iterator[list[_Contender]]:
    """The most important first."""
    steps = workload.timed_steps
    for precision in workload.precisions:
        engines = [x for x in _JOBS if x.split()[0] in workload.engines]
        yield [_Contender(*step, precision, engine) for step in steps for engine in engines]
    if "PyTorch" in workload.engines:
        # cuDNN is sometimes faster in this layout, above all without tensor cores.
        for precision in reversed(workload.precisions):
            yield [_Contender(*step, precision, "PyTorch", "channels-first") for step in steps]


def _measure(stage: Stage, results: _Results, contender: _Contender) -> None:
    name, batch, precision, engine, layout = contender
    title = f"{name}, {engine}, {precision}, {layout}"

    def receive(record: Record) -> None:
        results.append((contender, record))
        plan = f" (planned {mebibytes(record['plan_bytes'])})" if "plan_bytes" in record else ""
        stage.say(
            f"- {title}, {record['mode']}: {record['step_s'] * 1000:.2f} ms "
            f"(spread {record['spread']:.1%}), {mebibytes(record['peak_bytes'])}{plan}"
        )

    arguments = [name, batch, precision, *[layout] * (engine == "PyTorch")]
    stage.note_ending(title, stage.run(title, _JOBS[engine], arguments, receive))


def time_step(emit: Emit, workload: Workload, name: str, batch: int, precision: str) -> None:
    open_card(workload)
    executor = warmed_up(workload.network(name, batch), precision)
    emit(READY)
    cost = step_cost(executor, workload.step_seconds)
    emit({"mode": "graphc", "plan_bytes": executor.memory_plan.total_bytes, **cost._asdict()})


def _summary(workload: Workload, results: _Results) -> Iterator[Row]:
    slowest_first = sorted(results, key=lambda result: -result[1]["step_s"])
    best = {(x.network, x.precision, cost["mode"]): cost for x, cost in slowest_first}

    def shown(cost: Record | None, own: Record | None = None) -> str:
        if cost is None:
            return "-"
        texts = {
            "step_s": f"{cost['step_s'] * 1000:.1f} ms",
            "peak_bytes": mebibytes(cost["peak_bytes"]),
        }
        return ", ".join(
            f"{x} ({cost[key] / own[key]:.2f})" if own else x for key, x in texts.items()
        )

    others = {
        "compiled": "graphc behind torch.compile",
        "eager": "PyTorch, eager",
        "graph": "PyTorch, CUDA graph",
    }
    yield "Network", "Batch", "Precision", "graphc", *others.values()
    for name, batch in workload.timed_steps:
        for precision in workload.precisions:
            own = best.get((name, precision, "graphc"))
            peers = (best.get((name, precision, mode)) for mode in others)
            yield name, str(batch), precision, shown(own), *(shown(peer, own) for peer in peers)
