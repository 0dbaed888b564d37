"""Products on AMX: forced on layers that the cost model would keep from it, and its permission."""

import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import graphc as mx
from backends.cpu import jit, target
from backends.cpu.convolution import convolve, weight_gradient
from backends.cpu.runner import Worker
from backends.cpu.target import host_target
from tests.backends.test_bfloat16_products import LARGE, SMALL, batched, check, convolution
from tests.backends.test_same_bits import residual_peaks
from tests.compiler.random_graphs.repeats import compare_repeats
from tests.support.harness import assert_close, bind, draw, fill_like_a_network, run_step
from tests.support.rounding import MIXED, MIXED_AND_WHOLE

S = mx.sym
pytestmark = pytest.mark.skipif(not host_target().has_amx, reason="this process has no AMX")


@pytest.fixture
def always_amx(monkeypatch):
    """Gives the problems that were lowered."""
    problems = []

    def choose(resources, problem, pairing):
        if not resources.may_use_amx:
            return problem
        problems.append(problem)
        return replace(problem, direct_pairing=pairing, uses_amx=True)

    for module in convolve, weight_gradient:
        monkeypatch.setattr(module, "with_best_product", choose)
    return problems


def uncompiled(symbol):
    """A symbol keeps its executables, which other tests may have made."""
    return S.load_json(symbol.tojson())


LAYERS = {name: case for name, case in (SMALL | LARGE).items() if "weight" not in case[1]}
del LAYERS["depthwise"]


@pytest.mark.parametrize(("symbol", "shapes"), LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize(("threads", "cache_bytes"), [(1, 2**21), (3, 2**15)])
@pytest.mark.sampled(2)
def test_every_kind_of_layer(symbol, shapes, threads, cache_bytes, always_amx, use_cpu):
    use_cpu(threads=threads, cache_bytes=cache_bytes)
    check(uncompiled(symbol), shapes, mx.cpu())
    assert always_amx


def random_layer(random):
    def pick(*choices):
        return tuple(random.choice(choices) for _ in range(2))

    kernel, stride, dilate = pick(1, 1, 2, 3, 3, 5), pick(1, 1, 1, 2, 3), pick(1, 1, 1, 2)
    groups, operator = (
        random.choice((1, 1, 1, 2, 3)),
        random.choice((S.Convolution, S.Deconvolution)),
    )
    channels, filters = (groups * n for n in pick(1, 2, 3, 8, 9, 17, 32, 34, 48, 67, 290 // groups))
    reach = [(taps - 1) * step for taps, step in zip(kernel, dilate, strict=True)]
    sides = [n + extra for n, extra in zip(reach, pick(1, 2, 7, 16, 17, 35), strict=True)]
    pad = tuple(random.randint(0, n // 2) for n in reach)
    attributes = {"stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
    symbol = convolution(filters, kernel, operator, **attributes)
    return symbol, {"data": (random.choice((1, 2, 3)), channels, *sides)}


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.sampled(10)
def test_random_windows(seed, always_amx, use_cpu):
    random = Random(seed)
    use_cpu(threads=random.choice((1, 2, 3)), cache_bytes=2 ** random.randint(14, 21))
    check(*random_layer(random), mx.cpu())


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(1, 601, 33), (49, 3, 47), (131, 67, 1)])
def test_batched_products(rows, terms, columns, transposes):
    left = (2, terms, rows) if transposes else (2, rows, terms)
    symbol, shapes = batched(transpose_a=transposes), {"data": left, "weight": (2, terms, columns)}
    assert "AmxMicrokernel" in symbol.plan(optimizations=MIXED, **shapes).stage("kernels")
    check(symbol, shapes, mx.cpu())


@pytest.mark.parametrize("side", [3, 7, 19])
def test_microkernels_add_in_place_to_what_they_read_in_place(side, always_amx):
    """The channels leave a short strip of terms, and only its pass may run the epilogue."""
    x = S.Convolution(S.var("data"), kernel=(1, 1), num_filter=48)
    for _ in range(2):
        wide = S.relu(S.Convolution(x, kernel=(1, 1), num_filter=610))
        x = S.relu(S.Convolution(wide, kernel=(1, 1), num_filter=48, no_bias=True) + x)
    net = S.Convolution(x, kernel=(1, 1), num_filter=16)
    values = fill_like_a_network(net, data=(1, 20, side, side))
    executors = [
        bind(net, values, context, optimizations=MIXED, grad_req="null")
        for context in (mx.cpu(), mx.reference())
    ]
    assert "AmxMicrokernel(vectors=2, register_epilogue=R" in executors[0].memory_plan.stage(
        "kernels"
    )
    # A stored value may round the other way, by one part in 256.
    assert_close(*(executor.forward()[0].asnumpy() for executor in executors), 2**-8)


@pytest.mark.parametrize(
    ("channels", "attributes"),
    [(3, {}), (3, {"stride": (2, 2)}), (35, {}), (35, {"stride": (2, 2)}), (36, {"num_group": 3})],
)
@pytest.mark.parametrize("cache_bytes", [2**14, 2**17])
def test_an_infinity_spreads_only_where_it_is_multiplied(
    channels, attributes, cache_bytes, always_amx, use_cpu
):
    """As with widened operands. Those too multiply it by the zeros of an image's own padding."""
    symbol = convolution(21, (3, 3), pad=(1, 1), **attributes)
    shapes = symbol.infer_shape(data=(2, channels, 23, 19))[0]
    values = draw(dict(zip(symbol.list_arguments(), shapes, strict=True)))
    values["data"][-1, channels // 3, -1, -1] = values["data"][0, -1, 0, 5] = np.inf
    direct = mx.Optimizations(bfloat16=True, winograd=False)

    def results(width):
        use_cpu(width, threads=1, cache_bytes=cache_bytes)
        return run_step(bind(symbol, values, mx.cpu(), optimizations=direct))

    actual, expected = results("host"), results("cooper lake")
    for name, value in expected.items():
        np.testing.assert_array_equal(np.isfinite(actual[name]), np.isfinite(value), name)


@pytest.mark.parametrize("name", ["3x3", "1x1", "a stem"])
def test_the_tile_has_no_say_in_the_bits(name, always_amx, use_cpu):
    symbol, shapes = LARGE[name]
    values = fill_like_a_network(symbol, **shapes)

    def output(threads, cache_bytes):
        use_cpu(threads=threads, cache_bytes=cache_bytes)
        executor = bind(uncompiled(symbol), values, mx.cpu(), optimizations=MIXED, grad_req="null")
        return executor.forward()[0].asnumpy()

    np.testing.assert_array_equal(output(1, 2**21), output(5, 2**12))


def test_a_recomputed_value_has_the_same_bits():
    net = residual_peaks(80, kernel=3)
    values = fill_like_a_network(net, data=(4, 80, 14, 14))
    executor = bind(net, values, mx.cpu(), memory_budget="min", optimizations=MIXED_AND_WHOLE)
    assert "AmxMicrokernel" in executor.memory_plan.stage("kernels")
    assert compare_repeats(executor)


def test_the_microkernel_stays_inside_its_operands():
    """Each ends at a page that cannot be touched, and none fills its last register."""
    program = """
import ctypes, mmap, numpy as np
from backends.cpu import jit
from backends.cpu.convolution.amx_microkernel import AmxMicrokernel
from backends.cpu.convolution.microkernels import MicrokernelArguments
from backends.cpu.target import host_target

def guarded(rows, columns, word):
    pages = np.frombuffer(mmap.mmap(-1, 5 * mmap.PAGESIZE), np.uint32)
    usable = pages[: -mmap.PAGESIZE // 4]
    guard = ctypes.c_void_p(usable.ctypes.data + usable.nbytes)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    usable[:] = word
    return usable[-rows * columns :]

fields, ones = MicrokernelArguments._fields, 0x3F803F80
address = jit.address_of(AmxMicrokernel(2), host_target())
kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(fields))(address)
for rows, words in (1, 1), (7, 19), (49, 33), (28, 24):
    arrays = dict(
        a=guarded(rows, words, ones), b=guarded(words, 32, ones), result=guarded(rows, 32, 0),
        row_offsets=np.arange(rows) * words * 4, term_offsets=np.arange(words) * 4,
        prefetches=np.zeros(16, np.int64),
    )
    arguments = {name: array.ctypes.data for name, array in arrays.items()} | dict(
        row_count=rows, row_run=rows, term_count=words, term_run=words, term_step=1,
        b_pitch=32, result_pitch=32,
    )
    kernel(*(arguments.get(field, 0) for field in fields))
    assert (arrays["result"].view("f4") == 2 * words).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_refusal_gives_a_target_with_kernels_of_its_own(monkeypatch):
    monkeypatch.setattr(target, "_REQUEST_FOR_AMX", (*target._REQUEST_FOR_AMX[:2], 63))
    refused = host_target.__wrapped__()  # Linux knows no feature 63
    assert refused.has_bfloat16
    assert not refused.has_amx
    assert jit._cached_code(Worker(), refused) != jit._cached_code(Worker(), host_target())


def test_an_older_thread_and_a_forked_child_may_use_it():
    program = """
import os
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
import graphc as mx
x, w = mx.sym.var("x"), mx.sym.var("w")
net = mx.sym.Convolution(x, w, kernel=(1, 1), num_filter=64, no_bias=True)
arrays = {"x": mx.nd.ones((4, 96, 16, 16)), "w": mx.nd.ones((64, 96, 1, 1))}
executor = net.bind(mx.cpu(), arrays, optimizations=mx.Optimizations(bfloat16=True))
assert "AmxMicrokernel" in executor.memory_plan.stage("kernels")

def is_right():
    return bool((executor.forward()[0].asnumpy() == 96).all())

assert pool.submit(is_right).result()
pool.shutdown()
if os.fork() == 0:
    os._exit(not is_right())
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)
