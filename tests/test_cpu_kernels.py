"""The CPU back end on the large cases, its threads and its cache."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import graphc as mx
from backends.cpu import jit
from backends.cpu.sinks import Fill
from backends.cpu.target import host_target, host_threads
from tests.harness import bind, check_against_reference, fill_like_a_network, run_step
from tests.large_cases import BOX_SOURCES, LARGE, many_boxes

S = mx.sym


@pytest.mark.parametrize(
    ("width", "threads", "dtype"),
    [
        ("host", 1, "float32"),
        ("host", 2, "float32"),
        ("host", 7, "float32"),
        ("host", 3, "float64"),
        ("avx2", 3, "float32"),
        ("sse", 4, "float32"),
    ],
)
@pytest.mark.parametrize(("symbol", "shape"), LARGE.values(), ids=LARGE)
def test_matches_the_reference(symbol, shape, width, threads, dtype, use_cpu):
    use_cpu(width, threads)
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.cpu(), dtype)


@pytest.mark.parametrize(("width", "threads"), [("host", 1), ("host", 5), ("sse", 3)])
@pytest.mark.parametrize("source", BOX_SOURCES.values(), ids=BOX_SOURCES)
def test_many_boxes(source, width, threads, use_cpu):
    use_cpu(width, threads)
    check_against_reference(*many_boxes(source), mx.cpu())


def test_results_repeat_bit_for_bit(use_cpu):
    use_cpu(threads=5)
    symbol, shape = LARGE["rows of an image"]
    values = fill_like_a_network(symbol, data=shape)
    np.testing.assert_equal(*(run_step(bind(symbol, values, mx.cpu())) for _ in range(2)))


def test_a_step_allocates_no_tensor():
    symbol, shape = S.MakeLoss(LARGE["rows of an image"][0]), LARGE["rows of an image"][1]
    executor = symbol.simple_bind(mx.cpu(), data=shape)
    images = np.ones(shape)

    def step():
        executor.forward(is_train=True, data=images)
        executor.backward()

    step()
    tracemalloc.start()
    step()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes / 20


def test_layers_of_other_sizes_share_kernels():
    def kernels(shape):
        return set(LARGE["several images"][0].plan(data=shape).stage("kernels").splitlines())

    assert kernels((4, 33, 9, 9)) == kernels((7, 40, 12, 20))


@pytest.mark.parametrize(
    ("setting", "expected"), [("1", 1), ("3,1", 3), ("64", 4), ("", 4), ("0", 4)]
)
def test_threads_follow_affinity_under_omp_num_threads(setting, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 4, 6}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert host_threads() == expected


class TestKernelCache:
    @pytest.fixture
    def compilations(self, monkeypatch, tmp_path):
        monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
        sources, compile_source = [], jit.object_code
        monkeypatch.setattr(jit, "object_code", lambda *a: sources.append(a) or compile_source(*a))
        return sources

    def test_compiles_once(self, compilations):
        assert jit._cached_code(Fill(), host_target()) == jit._cached_code(Fill(), host_target())
        assert len(compilations) == 1

    def test_damage_costs_a_compilation(self, compilations, tmp_path):
        code = jit._cached_code(Fill(), host_target())
        (path,) = (tmp_path / "cache").iterdir()
        path.write_bytes(path.read_bytes()[:-9])
        assert jit._cached_code(Fill(), host_target()) == code
        assert len(compilations) == 2

    def test_works_where_it_cannot_be_written(self, compilations, tmp_path):
        (tmp_path / "cache").write_text("a file, not a folder")
        assert jit._cached_code(Fill(), host_target()) == jit._cached_code(Fill(), host_target())
        assert len(compilations) == 2


def test_a_process_that_has_run_kernels_exits_cleanly():
    program = (
        "import graphc as mx; print((mx.sym.var('x') + 1).eval(x=mx.nd.ones(1))[0].asscalar())"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("2.0\n", "")
