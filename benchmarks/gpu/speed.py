"""The second stage: the time and memory of a training step, beside PyTorch at its best."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import Emit, Record
from benchmarks.gpu.own_steps import bind_with_inputs, graphc_cost, optimizations_for
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.workloads import Workload
from benchmarks.tables import Row, mebibytes


class _Contender(NamedTuple):
    engine: str
    precision: str
    layout: str = "channels-last"


_FASTEST = (
    _Contender("graphc", "bfloat16"),
    _Contender("PyTorch", "bfloat16"),
    _Contender("graphc", "TF32"),
    _Contender("PyTorch", "TF32"),
)
_EXACT = (_Contender("graphc", "float32"), _Contender("PyTorch", "float32"))
# cuDNN is sometimes faster in this layout, above all without tensor cores.
_CHANNELS_FIRST = tuple(
    _Contender("PyTorch", precision, "channels-first")
    for precision in ("float32", "bfloat16", "TF32")
)

_Results = list[tuple[str, _Contender, Record]]


def run(stage: Stage) -> None:
    results: _Results = []
    try:
        for contenders in _FASTEST, _EXACT, _CHANNELS_FIRST:
            for name in stage.workload.networks:
                for contender in contenders:
                    _measure(stage, name, contender, results)
            if contenders is _FASTEST:
                job, seconds = "benchmarks.gpu.training:time_feeding", stage.workload.job_seconds
                ending = stage.run("fit", job, (), lambda x: stage.conclude(x["text"]), seconds)
                stage.note_ending("fit", ending)
    finally:
        stage.conclude(
            f"Forward and backward at batch {stage.workload.timed_batch}. PyTorch is not "
            "compiled, and is in the faster of the layouts that there was time for. The ratio is "
            "its time over graphc's."
        )
        stage.tabulate(_summary(stage.workload, results))


def _measure(stage: Stage, name: str, contender: _Contender, results: _Results) -> None:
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
        job, arguments = f"{__name__}:time_step", [name, contender.precision]
    else:
        job, arguments = "benchmarks.gpu.peer:time_step", [name, *contender[1:]]
    stage.note_ending(title, stage.run(title, job, arguments, receive, stage.workload.job_seconds))


def time_step(emit: Emit, workload: Workload, name: str, precision: str) -> None:
    open_card(workload)
    network, options = workload.network(name, workload.timed_batch), optimizations_for(precision)
    cost, plan_bytes = graphc_cost(
        network, tf32=options.tf32, bfloat16=options.bfloat16, seconds=workload.step_seconds
    )
    emit({"mode": "graph", "plan_bytes": plan_bytes, **cost._asdict()})
    print(bind_with_inputs(network, options).profile())  # for the log


def _summary(workload: Workload, results: _Results) -> Iterator[Row]:
    slowest_first = sorted(results, key=lambda result: -result[2]["step_s"])
    best = {(name, x.engine, x.precision, cost["mode"]): cost for name, x, cost in slowest_first}

    def shown(cost: Record | None, own: Record | None = None) -> str:
        if cost is None:
            return "-"
        ratio = f", ratio {cost['step_s'] / own['step_s']:.2f}" if own else ""
        return f"{cost['step_s'] * 1000:.1f} ms, {mebibytes(cost['peak_bytes'])}{ratio}"

    yield "Network", "Precision", "graphc", "PyTorch, eager", "PyTorch, CUDA graph"
    for name in workload.networks:
        for precision in "bfloat16", "TF32", "float32":
            own = best.get((name, "graphc", precision, "graph"))
            peers = (best.get((name, "PyTorch", precision, mode)) for mode in ("eager", "graph"))
            yield name, precision, shown(own), *(shown(peer, own) for peer in peers)
