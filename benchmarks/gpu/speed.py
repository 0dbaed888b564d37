"""The second stage: the time and memory of a training step, beside PyTorch at its best."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import Emit, Record
from benchmarks.gpu.own_steps import PRECISIONS, bind_with_inputs, graphc_cost, optimizations_for
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.workloads import Workload
from benchmarks.tables import Row, mebibytes


class _Contender(NamedTuple):
    engine: str
    precision: str
    layout: str = "channels-last"


# Every network gets the first round before any gets the second.
_ROUNDS = (
    *([_Contender("graphc", x), _Contender("PyTorch", x)] for x in PRECISIONS),
    # cuDNN is sometimes faster in this layout, above all without tensor cores.
    [_Contender("PyTorch", x, "channels-first") for x in PRECISIONS],
)

_Results = list[tuple[str, _Contender, Record]]


def run(stage: Stage) -> None:
    results: _Results = []
    try:
        for contenders in _ROUNDS:
            for name, batch in stage.workload.timed_steps:
                for contender in contenders:
                    _measure(stage, name, batch, contender, results)
            if contenders is _ROUNDS[0]:
                job, seconds = "benchmarks.gpu.training:time_feeding", stage.workload.job_seconds
                ending = stage.run("fit", job, (), lambda x: stage.conclude(x["text"]), seconds)
                stage.note_ending("fit", ending)
    finally:
        stage.conclude(
            "Forward and backward. PyTorch is not compiled, and is in the faster of the layouts "
            "that there was time for. In brackets are its time and its memory over graphc's."
        )
        stage.tabulate(_summary(stage.workload, results))


def _measure(stage: Stage, name: str, batch: int, contender: _Contender, results: _Results) -> None:
    title = f"{name}, {', '.join(contender)}"

    def receive(record: Record) -> None:
        results.append((name, contender, record))
        plan = f" (planned {mebibytes(record['plan_bytes'])})" if "plan_bytes" in record else ""
        stage.say(
            f"- {title}, {record['mode']}: {record['step_s'] * 1000:.2f} ms "
            f"(spread {record['spread']:.1%}), {mebibytes(record['peak_bytes'])}{plan}, "
            f"{record['first_s']:.1f} s to start"
        )

    if contender.engine == "graphc":
        job, arguments = f"{__name__}:time_step", [name, batch, contender.precision]
    else:
        job, arguments = "benchmarks.gpu.peer:time_step", [name, batch, *contender[1:]]
    stage.note_ending(title, stage.run(title, job, arguments, receive, stage.workload.job_seconds))


def time_step(emit: Emit, workload: Workload, name: str, batch: int, precision: str) -> None:
    open_card(workload)
    network = workload.network(name, batch)
    cost, plan_bytes = graphc_cost(network, precision, workload.step_seconds)
    emit({"mode": "graph", "plan_bytes": plan_bytes, **cost._asdict()})
    print(bind_with_inputs(network, optimizations_for(precision)).profile())  # for the log


def _summary(workload: Workload, results: _Results) -> Iterator[Row]:
    slowest_first = sorted(results, key=lambda result: -result[2]["step_s"])
    best = {(name, x.engine, x.precision, cost["mode"]): cost for name, x, cost in slowest_first}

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

    yield "Network", "Batch", "Precision", "graphc", "PyTorch, eager", "PyTorch, CUDA graph"
    for name, batch in workload.timed_steps:
        for precision in PRECISIONS:
            own = best.get((name, "graphc", precision, "graph"))
            peers = (best.get((name, "PyTorch", precision, mode)) for mode in ("eager", "graph"))
            yield name, str(batch), precision, shown(own), *(shown(peer, own) for peer in peers)
