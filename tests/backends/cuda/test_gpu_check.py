"""`python -m benchmarks.gpu`, rehearsed on the emulator, and with things going wrong."""

import csv
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import graphc as mx
from backends.cuda import launches
from backends.instructions import Window
from benchmarks.gpu import agreement, correctness, kernels, own_convolutions, training
from benchmarks.gpu.convolutions import DIRECTIONS, Case, Layer, Operands, cases_of
from benchmarks.gpu.jobs import READY, ROOT
from benchmarks.gpu.own_steps import step_cost, warmed_up
from benchmarks.gpu.stage import Stage
from benchmarks.gpu.workloads import FULL, PRECISIONS, TINY
from benchmarks.networks import Network

pytestmark = pytest.mark.cuda

GROUPED = Layer(
    (2, 8, 5, 6), (12, 4, 3, 3), (2, 12, 3, 3), Window((3, 3), (2, 2), (1, 1), (1, 1)), 2
)
DEPTHWISE = Layer(
    (2, 4, 5, 5), (4, 1, 3, 3), (2, 4, 5, 5), Window((3, 3), (1, 1), (1, 1), (1, 1)), 4
)
CASES = [Case(GROUPED, result, 1) for result in DIRECTIONS]
LABELS = {"network": "net", "engine": "graphc", "precision": "TF32"}


@pytest.fixture
def stage(tmp_path, emulator):
    return Stage("trial", tmp_path, 600, replace(TINY, tiles=()))


def command(*words, folder, **variables):
    words = [sys.executable, "-m", "benchmarks.gpu", *words, "--output", folder]
    return subprocess.run(
        words, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False
    )


def rows_in(folder):
    with (folder / "convolutions.csv").open() as file:
        return list(csv.DictReader(file))


def plant_fault(monkeypatch):
    """Each product loses the last steps of its sum."""
    read = launches._read
    right = "digits[i][0] < matrix.counter.end"
    wrong = right.replace(" <", " + 1 <")
    assert right in read("loaders")
    monkeypatch.setattr(launches, "_read", lambda name: read(name).replace(right, wrong))


def test_without_a_gpu_it_fails(tmp_path):
    done = command("check", folder=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "Cannot use gpu(0)" in done.stdout.partition("Summary of check on no card: 1 FAILED")[2]
    assert (tmp_path / "check.md").read_text() == done.stdout


def hanging_job(emit, workload):
    emit({"first": 1})
    time.sleep(600)


def measuring_job(emit, workload):
    emit({"prepared": time.time()})
    emit(READY)
    start = time.time()
    time.sleep(0.5)
    emit({"turn": (start, time.time())})


@pytest.mark.exhaustive
def test_jobs_that_measure_take_turns(stage):
    records = []
    stage.side_by_side(
        lambda x: stage.run(x, f"{__name__}:measuring_job", (), records.append), "ab"
    )
    first, second = sorted(x["turn"] for x in records if "turn" in x)
    assert first[1] <= second[0]
    assert not any(first[0] < x.get("prepared", 0) < first[1] for x in records)


def crashing_job(emit, workload, precision, cases):
    for number, case in enumerate(cases):
        emit({"starting": number})
        if case.result == "data":
            os._exit(7)
        emit({"case": number, "seconds": 1e-6, "error": 0, "tile": ""})


@pytest.mark.exhaustive
def test_a_deadline_keeps_what_was_measured_and_starts_no_more(tmp_path):
    stage, records = Stage("trial", tmp_path, 15, TINY), []
    for title in "first", "second":
        stage.note_ending(
            title, stage.run(title, f"{__name__}:hanging_job", (), records.append, 60)
        )
    assert (records, stage.omissions, stage.failures) == ([{"first": 1}], ["first", "second"], [])


@pytest.mark.exhaustive
def test_an_interrupt_stops_jobs_that_run_side_by_side(stage):
    def interrupt(record):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    def hang(title):
        stage.run(title, f"{__name__}:hanging_job", (), interrupt, 120)

    start, usual = time.monotonic(), signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            stage.side_by_side(hang, ["only"])
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert time.monotonic() - start < 100


@pytest.mark.exhaustive
def test_a_fault_costs_only_its_own_case(stage, monkeypatch):
    monkeypatch.setitem(kernels._JOBS, "graphc", f"{__name__}:crashing_job")
    kernels._measure(stage, LABELS, CASES, kernels._Table(stage.folder / "convolutions.csv"))
    assert [row["direction"] for row in rows_in(stage.folder)] == ["forward", "weight gradient"]
    (failure,) = stage.failures
    assert "result='data'" in failure
    assert "status 7" in failure


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("bfloat16", 2e-4, 2e-2), pytest.param("TF32", 1e-6, 2e-3, marks=pytest.mark.exhaustive)],
)
def test_convolutions_are_timed_and_checked(precision, least, most, stage):
    labels = LABELS | {"precision": precision}
    kernels._measure(stage, labels, CASES, kernels._Table(stage.folder / "convolutions.csv"))
    rows = rows_in(stage.folder)
    assert [row["direction"] for row in rows] == list(DIRECTIONS.values())
    assert all(least < float(row["error"]) < most for row in rows)  # and not float32's
    assert stage.failures == []


def test_other_operators_are_timed_and_checked(stage, monkeypatch):
    monkeypatch.delitem(kernels._OPERATOR_JOBS, "PyTorch")
    monkeypatch.setitem(kernels._MAX_ERROR, "TF32", kernels._MAX_ERROR["float32"])
    kernels._measure_operators(stage)
    assert (stage.folder / "trial.md").read_text().count(", graphc: ") == 6
    (failure,) = stage.failures  # only TF32 misses the limit of float32
    assert "in TF32: error" in failure


@pytest.mark.exhaustive
def test_nccl_and_feeding_are_tried(emulated_gpu, monkeypatch):
    symbol = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=10), name="softmax"
    )
    model = mx.zoo.Model(symbol, {"data": (2, 3, 2, 2), "softmax_label": (2,)})
    monkeypatch.setattr(type(TINY), "network", lambda *_: Network("linear", lambda: model))
    monkeypatch.setattr(training, "open_card", lambda _: None)
    records = []
    training.sum_on_one_rank(records.append, TINY)
    training.time_feeding(records.append, TINY)
    emulated_gpu.nccl.available = False
    training.sum_on_one_rank(records.append, TINY)
    summed, fed, missing = (record["text"] for record in records)
    assert (summed[:9], emulated_gpu.nccl._launches) == ("NCCL sums", [400])
    assert (fed.count(" ms "), len(emulated_gpu.order.overlaps)) == (3, 1)
    assert "pip install nvidia-nccl-cu13" in missing


@pytest.mark.exhaustive
def test_a_step_that_labels_each_voxel_is_timed(emulated_gpu):
    symbol = mx.zoo.unet(classes=3, widths=(8, 16), spatial_dims=3, variant="nnunet")
    model = mx.zoo.Model(symbol, {"data": (2, 3, 4, 4, 4), "softmax_label": (2, 4, 4, 4)})
    executor = warmed_up(Network("unet", lambda: model), "bfloat16")
    assert step_cost(executor, seconds=0).peak_bytes >= executor.memory_plan.total_bytes


def test_an_element_that_was_not_written_is_an_error():
    assert np.isnan(Operands(CASES).error(CASES[0], [0, 0, np.nan, 0, 0, 0]))


@pytest.mark.exhaustive
def test_the_table_has_every_layer_of_resnet_50():
    cases = cases_of(FULL.network("resnet-50", 64))
    forward = [case for case in cases if case.result == "output"]
    assert (len(forward), sum(case.uses for case in forward)) == (24, 54)
    assert sum(x.uses * x.layer.flop_count for x in forward) == pytest.approx(64 * 8.18e9, 0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_tile_of_the_table_is_right(precision, emulated_gpu):
    records, cases = [], [*CASES, *(Case(DEPTHWISE, result, 1) for result in DIRECTIONS)]
    own_convolutions.time_convolutions(
        records.append, replace(FULL, kernel_seconds=0), precision, cases
    )
    timed = [record for record in records if "case" in record]
    tiles = {"", "64x16", "128x64", "128x32", "64x64", "64x32"}
    assert {x["tile"] for x in timed} == (tiles if precision == "float32" else {*tiles, "128x128"})
    assert all(x["error"] <= kernels._MAX_ERROR[precision] for x in timed)


@pytest.mark.exhaustive
def test_a_wrong_kernel_fails_the_table_and_the_networks(emulated_gpu, monkeypatch):
    plant_fault(monkeypatch)
    records, workload = [], replace(TINY, is_emulated=False, tiles=())  # it is emulated already
    own_convolutions.time_convolutions(records.append, workload, "TF32", CASES[:1])
    assert records.pop()["error"] > kernels._MAX_ERROR["TF32"]
    agreement.compare(records.append, workload, *workload.networks, "reference", 2)
    for record in records[-4:]:
        assert all(error > limit for _, error, limit in record["errors"]), record


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FULL.untimed_networks)
def test_an_untimed_network_agrees_with_the_reference(name, emulated_gpu):
    records = []
    agreement.compare(records.append, FULL, name, "reference", 2)
    assert [record["precision"] for record in records] == ["float32", "TF32", "bfloat16", "float64"]
    for record in records:
        assert all(error <= limit for _, error, limit in record["errors"]), record


@pytest.mark.exhaustive
def test_red_tests_a_dead_worker_and_a_lost_card_are_all_reported(stage, tmp_path):
    (tmp_path / "test_trial.py").write_text(
        "import os, pytest\n"
        "def test_red(): assert 1 == 2\n"
        "def test_dying(): os._exit(1)\n"
        "def test_lost(): pytest.skip('Cannot use gpu(0)')\n"
        "def test_green(): pass\n"
    )
    stage.workload = replace(TINY, test_selection=(str(tmp_path / "test_trial.py"),))
    correctness._run_tests(stage, 300, has_llvm=True)
    assert len(stage.failures) == 3
    assert "Of 4 tests, 1 passed, 3 failed" in (tmp_path / "trial.md").read_text()


@pytest.mark.exhaustive
def test_a_test_that_hangs_is_named(stage, tmp_path):
    (tmp_path / "test_trial.py").write_text(
        "import time\ndef test_green(): pass\ndef test_stuck(): time.sleep(600)\n"
    )
    stage.workload = replace(TINY, test_selection=(str(tmp_path / "test_trial.py"),))
    correctness._run_tests(stage, 20, has_llvm=True)
    deadline, stuck = stage.failures
    assert deadline == "pytest ran out of time"
    assert stuck.endswith("test_stuck had not finished")


@pytest.mark.exhaustive
def test_the_sanitizers_verdicts(stage, tmp_path, monkeypatch):
    program = tmp_path / "compute-sanitizer"
    program.write_text(
        "#!/bin/sh\n"
        "case $2 in\n"
        'memcheck) shift 6; exec "$@";;\n'
        "racecheck) echo 'ERROR SUMMARY: 1 error'; exit 9;;\n"
        "*) echo 'Error: Device not supported.'; exit 9;;\n"
        "esac\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    correctness._sanitize(stage)
    report = (tmp_path / "trial.md").read_text()
    assert "memcheck found nothing" in report
    assert "synccheck does not support this machine" in report
    assert stage.failures == [
        "compute-sanitizer's racecheck ended with status 9: ERROR SUMMARY: 1 error"
    ]


@pytest.mark.parametrize("count", [0, 2])
def test_the_sanitizers_warnings_count_whatever_its_status(count, stage, tmp_path, monkeypatch):
    summary = f"RACECHECK SUMMARY: {count} hazards displayed (0 errors, {count} warnings)"
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\necho '========= {summary}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    correctness._sanitize(stage)
    assert [x.partition(" reports ")[2] for x in stage.failures] == [summary] * (3 if count else 0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["check", "speed", "kernels"])
def test_a_stage_passes_its_rehearsal(name, tmp_path, emulator):
    if name != "check" and not find_spec("torch"):
        pytest.skip("this stage needs PyTorch")
    done = command(name, "--rehearse", folder=tmp_path)
    summary = done.stdout.partition(f"Summary of {name} on the emulator: passed")[2]
    assert done.returncode == 0, done.stdout
    assert "No time for" not in summary
    assert summary.count("\n| densenet-bc-10 |") + summary.count("errs by") == 3 + (name == "check")
    if name == "kernels":  # PyTorch was asked for the same convolutions
        assert max(float(row["error"]) for row in rows_in(tmp_path)) < 0.05
