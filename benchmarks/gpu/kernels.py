"""The third stage: each convolution's time in each direction, and a few other operators' times."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.gpu.convolutions import DIRECTIONS, Case, cases_of
from benchmarks.gpu.jobs import Record
from benchmarks.gpu.stage import Stage
from benchmarks.tables import Row

_JOBS = {
    "graphc": "benchmarks.gpu.own_convolutions:time_convolutions",
    "PyTorch": "benchmarks.gpu.peer:time_convolutions",
}
_OPERATOR_JOBS = {
    "graphc": "benchmarks.gpu.operators:time_operators",
    "PyTorch": "benchmarks.gpu.peer:time_operators",
}
# Far above rounding, and far below what a wrong or missing term gives.
_MAX_ERROR = {"float32": 1e-4, "TF32": 5e-3, "bfloat16": 4e-2}
_MAX_STARTS = 3
_COLUMNS = (
    *("card", "network", "data", "weight", "stride", "padding", "groups", "direction", "uses"),
    *("engine", "precision", "tile", "is_default", "launches", "microseconds", "tflops", "error"),
)


class _Table:
    """Each row is saved as it comes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[tuple[Case, Record]] = []
        path.write_text(",".join(_COLUMNS) + "\n")

    def add(self, case: Case, record: Record) -> None:
        layer, window = case.layer, case.layer.window
        sizes = {"data": layer.data, "weight": layer.weight}
        sizes |= {"stride": window.stride, "padding": window.padding}
        row = {
            **record,
            **{key: "x".join(map(str, value)) for key, value in sizes.items()},
            "groups": layer.groups,
            "direction": DIRECTIONS[case.result],
            "uses": case.uses,
            "microseconds": f"{record['seconds'] * 1e6:.1f}",
            "tflops": f"{layer.flop_count / record['seconds'] / 1e12:.3g}",
            "error": f"{record['error']:.1e}",
        }
        self.rows.append((case, record))
        with self.path.open("a", newline="") as file:
            csv.DictWriter(file, _COLUMNS, extrasaction="ignore", lineterminator="\n").writerow(row)


def run(stage: Stage) -> None:
    workload, table = stage.workload, _Table(stage.folder / "convolutions.csv")
    cases = {x: cases_of(workload.network(x, workload.timed_batch)) for x in workload.networks}
    try:
        for precision in workload.precisions:
            jobs = [
                {"network": name, "engine": engine, "precision": precision}
                for name, engine in product(workload.networks, workload.engines)
            ]
            stage.side_by_side(lambda x: _measure(stage, x, cases[x["network"]], table), jobs)
        _measure_operators(stage)
    finally:
        stage.conclude(
            f"{len(table.rows)} timings are in {table.path}. Below, they are summed over a step at "
            f"batch {workload.timed_batch}. A sum that lacks some cases says how many it has."
        )
        stage.tabulate(_summary(workload.precisions, cases, table))


def _measure(stage: Stage, labels: Record, cases: Sequence[Case], table: _Table) -> None:
    """After a fault, a new process goes on from the next case."""
    title, precision = ", ".join(labels.values()), labels["precision"]
    remaining, started = list(cases), list[int]()

    def receive(record: Record) -> None:
        if "starting" in record:
            started.append(record["starting"])
            return
        case = remaining[record["case"]]
        table.add(case, {"card": stage.card, **labels, **record})
        if labels["engine"] == "graphc" and not record["error"] <= _MAX_ERROR[precision]:
            stage.fail(f"{title}: error {record['error']:.1e}, tile {record['tile']}, {case}")

    for _ in range(_MAX_STARTS):
        job = _JOBS[labels["engine"]]
        ending = stage.run(title, job, (precision, remaining), receive)
        has_crashed = bool(ending.status and started)
        stage.note_ending(f"{title}, {remaining[started[-1]]}," if has_crashed else title, ending)
        del remaining[: len(started)], started[:]
        if not (has_crashed and remaining):
            break
    count = sum(labels.items() <= row.items() for _, row in list(table.rows))
    stage.say(f"- {title}: {count} timings for {len(cases)} cases")


def _measure_operators(stage: Stage) -> None:
    times: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def receive(engine: str, record: Record) -> None:
        title, shown = record["title"], f"{record['seconds'] * 1e6:.0f} us"
        times[title][engine] = shown
        stage.say(f"- {title}, {engine}: {shown}")
        if engine == "graphc":
            # Only a product may add its terms in another order than the reference does.
            most_error = _MAX_ERROR[record["precision"]] if record["kind"] == "batch_dot" else 0
            if not record["error"] <= most_error:
                stage.fail(f"{title}: error {record['error']:.1e}")

    for engine, job in _OPERATOR_JOBS.items():
        title = f"{engine}'s other operators"
        ending = stage.run(title, job, (), partial(receive, engine), stage.workload.job_seconds)
        stage.note_ending(title, ending)
    rows = [(title, *(own.get(x, "-") for x in _OPERATOR_JOBS)) for title, own in times.items()]
    stage.tabulate([("Operator", *_OPERATOR_JOBS), *rows])


def _summary(
    precisions: Sequence[str], cases: dict[str, list[Case]], table: _Table
) -> Iterator[Row]:
    times: defaultdict[tuple[str, str, str], dict[Case, float]] = defaultdict(dict)
    for case, row in table.rows:
        best = times[row["network"], row["precision"], row["engine"]]
        best[case] = min(float(row["seconds"]), best.get(case, math.inf))
        if row.get("is_default"):
            times[row["network"], row["precision"], "default"][case] = row["seconds"]

    def shown(seconds: dict[Case, float], count: int) -> str:
        total = f"{sum(case.uses * x for case, x in seconds.items()) * 1000:.2f} ms"
        share = f" ({len(seconds)} of {count})" if len(seconds) < count else ""
        return total + share if seconds else "-"

    yield "Network", "Precision", "graphc", "graphc, best tiles", "cuDNN"
    for name, own in cases.items():
        for precision in precisions:
            columns = (times[name, precision, key] for key in ("default", "graphc", "PyTorch"))
            yield name, precision, *(shown(column, len(own)) for column in columns)
