"""The first stage: the tests, whole networks against the CPU, and compute-sanitizer.

Here, what time did not allow counts as failed.
"""

import os
import re
import shutil
from collections import Counter

from benchmarks.gpu.jobs import Record
from benchmarks.gpu.stage import Stage

_SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
_UNSUPPORTED = re.compile("Device not supported|not supported on this (device|platform)")
_FINDINGS = re.compile(r"[A-Z]+ SUMMARY: [1-9].*")  # it counts warnings too
_REFERENCE_BATCH = 2  # that back end is too slow for more


def run(stage: Stage) -> None:
    job = "benchmarks.gpu.agreement:try_cpu"
    problem = stage.run("the CPU back end", job, (), print, 45).problem
    if problem:
        stage.conclude(f"The reference back end stands in for the CPU's, whose trial {problem}")
    _run_tests(stage, 0.55 * stage.seconds_left, has_llvm=not problem)
    _compare_networks(stage, 0.7 * stage.seconds_left, has_llvm=not problem)
    job = "benchmarks.gpu.training:sum_on_one_rank"
    if problem := stage.run("NCCL", job, (), lambda x: stage.conclude(x["text"]), 30).problem:
        stage.fail(f"NCCL on one rank {problem}")
    _sanitize(stage)


def _run_tests(stage: Stage, seconds: float, *, has_llvm: bool) -> None:
    outcomes: dict[str, str] = {}
    running: set[str] = set()
    selected = 0

    def receive(record: Record) -> None:
        nonlocal selected
        selected = record.get("selected", selected)
        if "starting" in record:
            running.add(record["starting"])
        running.discard(record.get("test", ""))
        if "test" not in record or outcomes.get(record["test"]) == "failed":
            return
        outcomes[record["test"]] = record["outcome"]
        if record["outcome"] == "failed":
            stage.fail(f"{record['test']}: {record['reason']}")
            stage.log(record["test"], record["details"])
        elif len(outcomes) % 200 == 0:
            stage.say(f"- {len(outcomes)} of {selected} tests have run")

    job, variables = "benchmarks.gpu.suite:run_tests", {"OMP_NUM_THREADS": "1"}
    ending = stage.run("pytest", job, (has_llvm,), receive, seconds, variables=variables)
    counts = Counter(outcomes.values())
    listed = ", ".join(f"{counts[x]} {x}" for x in ("passed", "failed", "skipped"))
    stage.conclude(f"Of {selected} tests, {listed}")
    if ending.problem and (ending.status != 1 or not counts["failed"]):
        stage.fail(f"pytest {ending.problem}")
        for test in sorted(running):  # any of them may have hung
            stage.fail(f"{test} had not finished")
    elif not counts["passed"]:
        stage.fail("no test passed")


def _compare_networks(stage: Stage, seconds: float, *, has_llvm: bool) -> None:
    """Side by side, since compiling takes most of the time."""
    names = stage.workload.networks + stage.workload.untimed_networks
    variables = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // len(names)))}
    against = ("cpu", stage.workload.checked_batch) if has_llvm else ("reference", _REFERENCE_BATCH)

    def compare(name: str) -> None:
        def receive(record: Record) -> None:
            errors = record["errors"]
            listed = (f"{key} {error:.1e} (limit {limit:.0e})" for key, error, limit in errors)
            text = f"{name} in {record['precision']} errs by: {', '.join(listed)}"
            is_right = all(error <= limit for _, error, limit in errors)
            (stage.conclude if is_right else stage.fail)(text)

        job = "benchmarks.gpu.agreement:compare"
        ending = stage.run(name, job, (name, *against), receive, seconds, variables=variables)
        if ending.problem:
            stage.fail(f"{name} {ending.problem}")

    stage.side_by_side(compare, names)


def _sanitize(stage: Stage) -> None:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=folders)
    if program is None:
        stage.conclude("compute-sanitizer is not installed, so it did not run")
        return

    def sanitize(tool: str) -> None:
        # CuPy makes some calls that it expects to fail.
        wrapper = [program, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
        title, job = f"compute-sanitizer's {tool}", "benchmarks.gpu.agreement:take_steps"
        ending = stage.run(title, job, (), print, stage.seconds_left, wrapper=wrapper)
        if _UNSUPPORTED.search(ending.output):
            stage.conclude(f"{title} does not support this machine, so it did not run")
        elif ending.problem:
            stage.fail(f"{title} {ending.problem}")
        elif findings := _FINDINGS.search(ending.output):
            stage.fail(f"{title} reports {findings[0]}")
        else:
            network = stage.workload.sanitized_network
            stage.conclude(f"{title} found nothing in {network} or the other operators")

    stage.side_by_side(sanitize, _SANITIZER_TOOLS)
