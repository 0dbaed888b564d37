"""Runs a function in a process of its own, and hands on its records as they come.

A job is a function of `(emit, workload, *arguments)`. Records go through a file, since libraries
and compute-sanitizer print what they like. Jobs that measure start side by side, since importing
and compiling take most of their time, and then take turns.
"""

import fcntl
import importlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu.workloads import Workload

ROOT = Path(__file__).parents[2]

Record = dict[str, Any]
Emit = Callable[[Record], None]

# Emitting this returns once each other job of the stage has ended, or waits here too.
READY: Record = {"ready": True}


class Ending(NamedTuple):
    status: int | None  # None if time ran out
    output: str

    @property
    def problem(self) -> str | None:
        if self.status is None:
            return "ran out of time"
        # An exception's first line says more than its last.
        lines = re.findall(r"(?m)^[\w.]*Error: .*", self.output) or self.output.strip().splitlines()
        return f"ended with status {self.status}: {''.join(lines[-1:])}" if self.status else None


def run_job(
    job: str,
    workload: Workload,
    arguments: Sequence[Any],
    receive: Emit,
    has_time: Callable[[], bool],
    lock_path: Path,
    *,
    wrapper: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> Ending:
    """`job` is "module:function", so that only its process has to import what it needs."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", **(variables or {})}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "request").write_bytes(pickle.dumps((job, workload, arguments, lock_path)))
        with (folder / "output").open("wb") as output, (folder / "records").open("w+") as records:
            command = [*wrapper, sys.executable, "-X", "faulthandler", "-m", __name__, name]
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            try:
                status, pending = None, ""
                while status is None and has_time():
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(0.2)
                    *lines, pending = (pending + records.read()).split("\n")
                    for line in lines:
                        receive(json.loads(line))
            finally:
                # A process that is stuck in the driver may not even die, so the wait is bounded.
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(5)
        return Ending(status, (folder / "output").read_text(errors="replace"))


def _serve(folder: Path) -> None:
    job, workload, arguments, lock_path = pickle.loads((folder / "request").read_bytes())
    module, _, function = job.partition(":")
    with (folder / "records").open("a") as records, lock_path.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)

        def emit(record: Record) -> None:
            if record == READY:
                fcntl.flock(lock, fcntl.LOCK_EX)
                signal.alarm(workload.job_seconds)  # so that one that hangs holds up no other
            else:
                print(json.dumps(record), file=records, flush=True)

        getattr(importlib.import_module(module), function)(emit, workload, *arguments)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
