"""How convolutions are blocked, on machines of other sizes."""

from dataclasses import replace
from itertools import product

import pytest

import graphc as mx
from backends.cpu.backend import CpuBackend
from backends.cpu.convolution.blocking import block_convolution, block_weight_gradient
from backends.cpu.convolution.microkernels import Operation
from backends.cpu.convolution.problem import Problem
from backends.cpu.lowering import Resources
from backends.cpu.target import Target
from backends.instructions import Window
from backends.stride_phases import phases_of
from benchmarks.networks import NETWORKS
from graphc._runtime import targets
from tests.support.harness import check_against_reference, fill_like_a_network
from tests.support.large_cases import LARGE

SERVER = Target("x86_64-unknown-linux-gnu", "znver4", "+avx2,+fma,+avx512f")


def problem(images, side, channels, filters, kernel):
    window = Window((kernel, kernel), (1, 1), (kernel // 2, kernel // 2), (1, 1))
    (phase,) = phases_of(window, (side, side), transposed=False)
    return Problem(Operation.GEMM, phase, images, channels, filters, 1, (1, 1))


@pytest.mark.parametrize(
    "layer",
    [(112, 3, 64, 7), (56, 128, 32, 3), (28, 256, 128, 1), (14, 256, 256, 3), (7, 512, 2048, 1)],
)
def test_one_image_keeps_most_of_64_cores_busy(layer):
    assert (
        block_convolution(Resources(SERVER, 64, "float32", True), problem(1, *layer)).threads >= 48
    )


@pytest.mark.parametrize("block", [block_convolution, block_weight_gradient])
def test_tiles_follow_the_cache(block):
    def pixels(cache_bytes):
        resources = Resources(replace(SERVER, cache_bytes=cache_bytes), 2, "float32", True)
        return block(resources, problem(16, 56, 256, 128, 1)).tile.pixels

    assert pixels(2**16) < pixels(2**21)


@pytest.mark.parametrize("features", ["+avx2,+fma", SERVER.features])
@pytest.mark.parametrize("cache_bytes", [2**19, 2**20])
def test_the_epilogue_has_no_say_in_how_sums_are_rounded(features, cache_bytes):
    target = replace(SERVER, features=features, cache_bytes=cache_bytes)
    resources = Resources(target, 2, "float32", True)
    for images, side, channels in product((1, 8), (7, 14, 28), (128, 256)):
        plain = problem(images, side, channels, channels, 3)
        ways = (block_convolution(resources, replace(plain, tensors=(1, n))) for n in range(5))
        assert len({(way.winograd_m, way.panel_vectors) for way in ways}) == 1


@pytest.mark.parametrize("name", ["densenet-121", "resnet-50", "mobilenet"])
@pytest.mark.sampled(2)
def test_a_thread_adds_at_most_twice_its_cache_to_a_plan(name, monkeypatch):
    def total_bytes(threads):
        monkeypatch.setattr(targets, "backend_for", lambda *_: CpuBackend(SERVER, threads))
        return NETWORKS[name].symbol().plan(data=(16, 3, 224, 224)).total_bytes

    assert total_bytes(65) - total_bytes(1) <= 64 * 2 * SERVER.cache_bytes


@pytest.mark.parametrize(("cache_bytes", "threads"), [(2**14, 2), (2**20, 24)])
@pytest.mark.parametrize(("symbol", "shape"), LARGE.values(), ids=LARGE)
@pytest.mark.sampled(16)
def test_other_blockings_give_the_same_values(symbol, shape, cache_bytes, threads, use_cpu):
    use_cpu(threads=threads, cache_bytes=cache_bytes)
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.cpu())
