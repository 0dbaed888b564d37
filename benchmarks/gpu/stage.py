"""What every stage has: a deadline, a report that is saved as it grows, and a log."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.gpu.jobs import Emit, Ending, Record, run_job
from benchmarks.gpu.workloads import Workload
from benchmarks.tables import Row, table_lines

# The summary has to fit on a screen or two. The report above it has everything.
_MAX_LINES, _MAX_COLUMNS = 12, 240

Item = TypeVar("Item")


class Stage:
    def __init__(self, name: str, folder: Path, seconds: float, workload: Workload) -> None:
        self.name, self.folder, self.workload, self.card = name, folder, workload, "no card"
        self.failures: list[str] = []
        self.omissions: list[str] = []
        self._findings: list[str] = []
        self._deadline = time.monotonic() + seconds
        self._lock = threading.Lock()
        self._report, self._log = folder / f"{name}.md", folder / f"{name}.log"
        self._report.write_text("")
        self._log.write_text("")
        self.say(f"# Stage {name}\n")

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def say(self, text: str) -> None:
        with self._lock, self._report.open("a") as report:
            print(text, flush=True)
            print(text, file=report)

    def log(self, title: str, text: str) -> None:
        with self._lock, self._log.open("a") as log:
            print(f"==== {title}\n{text}", file=log)

    def fail(self, text: str) -> None:
        self.failures.append(text)
        self.say(f"- FAILED: {text}")

    def conclude(self, text: str) -> None:
        """Says it now, and again in the summary."""
        self._findings.append(f"- {text}")
        self.say(f"- {text}")

    def tabulate(self, rows: Iterable[Row]) -> None:
        """For the summary."""
        self._findings += ["", *table_lines(rows), ""]

    def run(
        self,
        title: str,
        job: str,
        arguments: Sequence[Any],
        receive: Emit,
        seconds: float = math.inf,
        **options: Any,
    ) -> Ending:
        """Gives it these seconds, or what is left. Its output goes to the log."""
        start = time.monotonic()

        def has_time() -> bool:
            return time.monotonic() < min(start + seconds, self._deadline)

        if not has_time():
            return Ending(None, "")
        ending = run_job(
            job, self.workload, arguments, receive, has_time, self._log.resolve(), **options
        )
        outcome = ending.problem or "finished"
        self.log(f"{title}, after {time.monotonic() - start:.0f} s, {outcome}", ending.output)
        return ending

    def side_by_side(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        with ThreadPoolExecutor(max(len(items), 1)) as pool:
            try:
                list(pool.map(work, items))
            except KeyboardInterrupt:
                self._deadline = time.monotonic()  # an interrupt reaches only the main thread
                raise

    def note_ending(self, title: str, ending: Ending) -> None:
        """For a measurement. It is no failure that the stage had no time left for it."""
        if ending.status is None and not self.seconds_left:
            self.omissions.append(title)
        elif ending.problem:
            self.fail(f"{title} {ending.problem}")

    def find_card(self) -> bool:
        def receive(record: Record) -> None:
            self.card = record.get("card", self.card)
            self.say("\n".join(f"- {key}: {value}" for key, value in record.items()))

        ending = self.run("the card", "benchmarks.gpu.card:describe", (), receive, 90)
        if ending.problem:
            self.fail(f"looking for a GPU {ending.problem}")
        return not ending.problem

    def summarize(self) -> None:
        verdict = f"{len(self.failures)} FAILED" if self.failures else "passed"
        lines = [f"\n## Summary of {self.name} on {self.card}: {verdict}\n", *self._findings]
        for label, texts in ("FAILED", self.failures), ("No time for", self.omissions):
            lines += [f"- {label}: {text}"[:_MAX_COLUMNS] for text in texts[:_MAX_LINES]]
            if len(texts) > _MAX_LINES:
                lines.append(f"- {label}: {len(texts) - _MAX_LINES} more")
        self.say("\n".join([*lines, f"- See {self._report} and {self._log}."]))
