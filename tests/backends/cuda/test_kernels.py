"""The CUDA kernels beyond the table of operators, on the emulator and on a real GPU."""

import numpy as np
import pytest

import graphc as mx
from backends.backend import ARENA, Task
from backends.cuda import launches
from backends.cuda.backend import CudaBackend
from backends.formula import IDENTITY
from backends.instructions import (
    Convolve,
    Epilogue,
    Map,
    Output,
    Prologue,
    Reduction,
    WeightGradient,
    Window,
)
from backends.views import View
from graphc._runtime.devices import device_for
from tests.compiler.test_dense_blocks import dense_network
from tests.support import oracle
from tests.support.harness import (
    assert_close,
    assert_same_results,
    bind,
    check_against_reference,
    draw,
    fill_like_a_network,
    run_step,
)
from tests.support.large_cases import BOX_SOURCES, LARGE, many_boxes

S = mx.sym
TF32 = mx.Optimizations(tf32=True)


def large(name):
    symbol, shape = LARGE[name]
    return symbol, fill_like_a_network(symbol, data=shape)


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.sampled(2)
def test_matches_the_reference(name, gpu):
    check_against_reference(*large(name), gpu)


@pytest.mark.parametrize("name", ["whole vectors", "depthwise"])
def test_float64(name, gpu):
    check_against_reference(*large(name), gpu, "float64", optimizations=TF32)


@pytest.mark.parametrize("source", BOX_SOURCES.values(), ids=BOX_SOURCES)
def test_many_boxes(source, gpu):
    check_against_reference(*many_boxes(source), gpu)


def test_a_densenet_training_step(gpu):
    symbol = dense_network(3)
    check_against_reference(symbol, fill_like_a_network(symbol, data=(4, 3, 8, 8)), gpu)


@pytest.mark.parametrize(
    ("filters", "shape"), [(72, (2, 24, 7, 6)), (20, (1, 7, 9, 9)), (5, (2, 2, 130, 129))]
)
def test_tensor_cores_multiply_operands_of_eleven_bits(filters, shape, gpu):
    def rounded(value):
        bits = np.asarray(value, np.float32).view(np.uint32)
        return ((bits + 0xFFF + (bits >> 13 & 1)) & ~np.uint32(0x1FFF)).view(np.float32)

    def step(context, options, round_first):
        values = fill_like_a_network(symbol, data=shape)
        executor = bind(
            symbol, {k: round_first(v) for k, v in values.items()}, context, optimizations=options
        )
        (output,) = executor.forward(is_train=True)
        executor.backward(round_first(draw({"head": output.shape})["head"]))
        return {"output": output} | executor.grad_dict

    symbol = S.Convolution(S.Variable("data"), kernel=(2, 2), num_filter=filters, no_bias=True)
    actual = step(gpu, TF32, np.asarray)
    assert_same_results(actual, step(mx.reference(), None, rounded), 1e-5)
    with pytest.raises(AssertionError):
        assert_same_results(actual, step(mx.reference(), None, np.asarray), 1e-5)


def test_results_repeat_bit_for_bit(gpu):
    np.testing.assert_equal(*(run_step(bind(*large("tall tiles"), gpu)) for _ in range(2)))


def test_an_outlier_and_a_large_mean_cost_the_variance_no_precision(gpu):
    data = (draw({"x": (4, 3, 100, 100)})["x"] + 1e4).astype("float32")
    data[0, :, 0, 0] += 50
    executor = bind(S.BatchNorm(S.Variable("x"), momentum=0, name="norm"), {"x": data}, gpu)
    executor.forward(is_train=True)
    assert_close(executor.aux_dict["norm_moving_var"], data.var((0, 2, 3), "float64"), 1e-5)


def test_a_bound_array_may_start_anywhere(gpu):
    elements = mx.nd.array(np.arange(9), gpu)
    assert_close((S.Variable("x") * 2).eval(gpu, x=elements[1:])[0], 2 * np.arange(1, 9))


@pytest.mark.parametrize("name", ["whole vectors", "max pooling"])
def test_wide_indices_give_the_same_values(name, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check_against_reference(*large(name), gpu)


def test_images_more_than_two_billion_elements_apart(gpu):
    """The gap between them is never touched, so the emulator's host need not back it."""
    device, gap = device_for(gpu), 2**31 + 4
    values = draw({"images": (2, 4, 3, 3), "weight": (4, 4, 1, 1)})
    memory = {"images": device.allocate(4 * (gap + 36)), ARENA: device.allocate(2**20)}
    elements = {name: buffer.view("float32") for name, buffer in memory.items()}
    for start, image in zip((0, gap), values["images"], strict=True):
        device.copy(image.ravel(), elements["images"][start : start + 36])
    device.copy(values["weight"].ravel(), elements[ARENA][:16])

    images = View("images", 0, (2, 4, 3, 3), (gap, 9, 3, 1), "float32")
    source, window = (
        Prologue(images.shape, (images,), IDENTITY),
        Window((1, 1), (1, 1), (0, 0), (1, 1)),
    )
    weight, products = (
        View(ARENA, start, (4, 4, 1, 1), (4, 1, 1, 1), "float32") for start in (0, 16)
    )
    result, sums = (
        View(ARENA, 32, images.shape, (36, 9, 3, 1), "float32"),
        View(ARENA, 104, (1, 4, 1, 1), (4, 1, 1, 1), "float32"),
    )
    instructions = [
        Convolve(
            "float32",
            source,
            weight,
            window,
            1,
            False,
            Epilogue(images.shape, (), IDENTITY, (Output(result),)),
        ),
        WeightGradient("float32", source, source, window, 1, Epilogue.storing(products)),
        Map(
            "float32",
            Epilogue(images.shape, (images,), IDENTITY, (Output(sums, Reduction.SUM),), (0, 2, 3)),
        ),
    ]
    tasks = [Task(instruction, 2**10, 2**19) for instruction in instructions]
    CudaBackend().assemble(tasks).link(memory, device).run({}, 0)

    x, w = values.values()
    expected = [np.einsum("nfhw,nchw->fc", x, x), oracle.convolve(x, w), x.sum((0, 2, 3))]
    assert_close(elements[ARENA][16:108].get(), np.concatenate([each.ravel() for each in expected]))
