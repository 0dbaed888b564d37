"""The job that runs the tests, and reports each as it ends, so that a deadline loses nothing."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

import pytest

from benchmarks.gpu.jobs import Emit
from benchmarks.gpu.workloads import Workload

_MAX_WORKERS = 16  # each has a context on the card
_MAX_DETAILS = 6000  # characters


class _Reporter:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._emit({"selected": len(ids)})

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._emit({"selected": len(session.items)})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._report(report)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._emit({"starting": nodeid})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._report(report)

    def _report(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        details = report.longreprtext
        marked = [line[1:].strip() for line in details.splitlines() if line.startswith("E ")]
        lacks_card = report.skipped and "Cannot use gpu" in details
        self._emit(
            {
                "test": report.nodeid,
                "outcome": "failed" if lacks_card else report.outcome,
                "reason": " ".join(" ".join(marked or [details]).split())[:200],
                "details": details[-_MAX_DETAILS:],
            }
        )


def run_tests(emit: Emit, workload: Workload, has_llvm: bool) -> None:
    # Other plugins are left out: pytest-benchmark warns under xdist, and a warning is an error.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-q", "--tb=short", "--show-capture=no", "--continue-on-collection-errors"]
    if find_spec("xdist"):
        workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
        options += ["-p", "xdist.plugin", f"-n{workers}", "--dist=worksteal"]
        options += ["--max-worker-restart=1000"]  # a worker that CUDA has faulted in is replaced
    if not has_llvm:
        options.append("--reference-for-cpu")
    raise SystemExit(int(pytest.main([*options, *workload.test_selection], [_Reporter(emit)])))
