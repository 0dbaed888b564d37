"""Sizes that are large and awkward enough for several tiles, bands, threads and masked tails."""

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

S = mx.sym
data = S.Variable("data")


def smooth(x):
    """Stands in for ReLU, whose gradient float32 rounding can flip."""
    return S.softsign(S.BatchNorm(x, fix_gamma=False))


def convolution(filters, size, **attributes):
    return S.BatchNorm(S.Convolution(smooth(data), num_filter=filters, kernel=size, **attributes))


def pooled(**attributes):
    return S.Pooling(S.Pooling(data, kernel=(1, 1)), **attributes)


LARGE = {
    "rows of an image": (convolution(21, (3, 3), pad=(1, 1)), (3, 19, 37, 41)),
    "parts of a row": (convolution(5, (2, 5), stride=(1, 2), pad=(0, 4)), (1, 3, 2, 2100)),
    "several images": (convolution(70, (3, 3), pad=(1, 1)), (23, 33, 5, 6)),
    "several bands": (convolution(530, (1, 1)), (2, 300, 7, 9)),
    "one tile": (convolution(200, (3, 3)), (1, 150, 6, 6)),
    "a large weight": (convolution(260, (3, 3), stride=(2, 2), no_bias=True), (5, 130, 9, 9)),
    "a stem": (convolution(24, (7, 7), stride=(2, 2), pad=(3, 3)), (2, 3, 61, 50)),
    "a wide dilation": (convolution(9, (3, 3), dilate=(17, 30), pad=(17, 30)), (2, 6, 33, 35)),
    "a long stride": (convolution(9, (2, 3), stride=(7, 5), pad=(3, 1)), (4, 40, 50, 33)),
    "groups": (convolution(330, (3, 3), num_group=11, pad=(1, 1)), (3, 55, 12, 13)),
    "depthwise": (
        convolution(300, (3, 3), num_group=300, pad=(1, 1), stride=(2, 1)),
        (3, 300, 19, 14),
    ),
    "a depth multiplier": (convolution(60, (3, 3), num_group=20), (2, 20, 25, 24)),
    "max pooling": (pooled(kernel=(3, 3), stride=(2, 2), pad=(1, 1)), (3, 270, 21, 30)),
    "average pooling": (
        pooled(
            pool_type="avg", kernel=(3, 4), stride=(2, 3), pad=(1, 1), pooling_convention="full"
        ),
        (3, 35, 40, 43),
    ),
    "global pooling": (pooled(pool_type="avg", global_pool=True), (9, 700, 5, 5)),
    "a dense layer": (S.FullyConnected(data, num_hidden=301), (37, 1100)),
    "many softmaxes": (
        S.SoftmaxOutput(data, multi_output=True, normalization="valid"),
        (3, 5, 50, 41),
    ),
    "long softmaxes": (S.SoftmaxOutput(data), (2, 30001)),
    "rows of statistics": (smooth(data), (6, 5003)),
    "one long vector": (S.Dropout(S.tanh(data)), (100003,)),
}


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
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), dtype)


@pytest.mark.parametrize(("width", "threads"), [("host", 1), ("host", 5), ("sse", 3)])
@pytest.mark.parametrize(
    "source", [data, pooled(kernel=(1, 1))], ids=["row-major", "channels last"]
)
def test_many_boxes(source, width, threads, use_cpu):
    use_cpu(width, threads)
    symbol = S.ROIPooling(source, S.Variable("rois"), pooled_size=(4, 3), spatial_scale=0.25)
    generator = np.random.default_rng(0)
    rois = np.c_[generator.integers(-1, 4, 50), generator.integers(-20, 90, (50, 4))]
    values = fill_like_a_network(symbol, data=(3, 37, 17, 19), rois=rois.shape)
    check_against_reference(symbol, values | {"rois": rois})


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
