"""Merged launches give the bits of separate ones, and there are few of them."""

import numpy as np
import pytest

import graphc as mx
from backends.backend import Task
from backends.cuda import backend, merging
from backends.cuda.backend import CudaBackend
from backends.cuda.dependences import Footprint
from backends.instructions import Epilogue, Map
from backends.views import View
from benchmarks.networks import NETWORKS, weight_gradients
from graphc._ir.program import Phase
from graphc._runtime.devices import device_for
from tests.backends.cuda.emulator import KernelFaultError
from tests.backends.cuda.test_emulator import plant
from tests.support.rounding import MIXED

pytestmark = pytest.mark.cuda
S = mx.sym
LONG = 4096  # elements that take four blocks
HEAVY = (1, 64, 2, 2)
UNPACKED = mx.Optimizations(keep_packs=False)


def span(buffer, start, length, step=1):
    return View(buffer, start, (length,), (step,), "float32")


def copies(*pairs):
    return [Task(Map("float32", Epilogue.copying(*pair)), 0, 0) for pair in pairs]


def shapes_of(tasks):
    """The counts of heads and of steps in the tail, for each launch."""
    return [
        (len(x.heads), len(x.tail)) if isinstance(x, merging.MergedLaunch) else (1, 0)
        for x in CudaBackend().merged_launches(tasks)
    ]


FIRST = span("x", 0, LONG), span("x", LONG, LONG)
# A second copy within one buffer, and the launches that the two need.
SECONDS = {
    "independent": (span("x", 0, 8), span("x", 2 * LONG, 8), [(2, 0)]),
    "reads what was written": (span("x", 2 * LONG - 4, 8), span("x", 3 * LONG, 8), [(1, 1)]),
    "writes what was read": (span("x", 3 * LONG, 8), span("x", LONG - 8, 8), [(1, 1)]),
    "writes what was written": (span("x", 3 * LONG, 8), span("x", 2 * LONG - 4, 8), [(1, 1)]),
    "reads backwards": (span("x", 2 * LONG + 6, 8, -1), span("x", 3 * LONG, 8), [(1, 1)]),
    "has two blocks": (span("x", LONG + 4, 2048), span("x", 3 * LONG, 2048), [(1, 1)]),
    "is long": (span("x", LONG, LONG), span("x", 3 * LONG, LONG), [(1, 0), (1, 0)]),
}


def check_copies(gpu, pairs, starts=(("x", 0),)):
    """Each buffer is the rest of one array from its start. The routine runs twice."""
    device, expected, starts = device_for(gpu), np.arange(4 * LONG, dtype="float32"), dict(starts)
    elements = device.take(expected.copy())
    buffers = {name: elements[start:].view("uint8") for name, start in starts.items()}
    routine = CudaBackend().assemble(copies(*pairs)).link(buffers, device)
    for _ in range(2):
        routine.run({}, 0)
        for pair in pairs:
            read, written = (
                starts[x.buffer] + x.offset + x.strides[0] * np.arange(x.shape[0]) for x in pair
            )
            expected[written] = expected[read]
        np.testing.assert_array_equal(elements.get(), expected)
        expected += 1
        device.copy(expected, elements)


@pytest.mark.parametrize("name", SECONDS)
def test_each_kind_of_dependence_keeps_its_order(name, gpu):
    *second, shapes = SECONDS[name]
    assert shapes_of(copies(FIRST, second)) == shapes
    check_copies(gpu, [FIRST, second])


def test_buffers_that_overlap_depend_on_each_other(gpu):
    second = span("y", 0, 8), span("y", LONG, 8)
    assert shapes_of(copies(FIRST, second)) == [(2, 0)]
    check_copies(gpu, [FIRST, second], {"x": 0, "y": 2 * LONG - 4})


def test_a_tail_may_reuse_memory_for_another_type(gpu):
    """As the planner does with a region that the head was the last to read."""
    halves = View("x", 0, (8,), (1,), "float16")
    tasks = copies(FIRST, (span("x", LONG + 8, 8), halves))
    assert shapes_of(tasks) == [(1, 1)]
    device, values = device_for(gpu), np.arange(2 * LONG, dtype="float32")
    elements = device.take(values.copy())
    CudaBackend().assemble(tasks).link({"x": elements.view("uint8")}, device).run({}, 0)
    np.testing.assert_array_equal(elements.get()[LONG:], values[:LONG])
    np.testing.assert_array_equal(elements.get().view("float16")[:8], values[8:16])


def chain(length):
    """Each copy reads what other threads wrote in the one before."""
    starts = [2 * LONG - 16 + 16 * n for n in range(length + 1)]
    return [FIRST, *((span("x", x + 4, 8), span("x", x + 16, 8)) for x in starts[:-1])]


def test_a_long_chain_is_cut(gpu):
    assert shapes_of(copies(*chain(12))) == [(1, 8), (1, 3)]
    check_copies(gpu, chain(12))


def test_a_missed_dependence_is_a_race(emulated_gpu, monkeypatch):
    monkeypatch.setattr(Footprint, "conflicts_with", lambda *_: False)
    with pytest.raises(KernelFaultError, match="a race in global memory"):
        check_copies(mx.gpu(), chain(1))


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("return;\n        __syncthreads();", "return;", "a race in global memory"),
        ("!is_last_to_finish(params, shared)", "blockIdx.x != 0", "a race in global memory"),
        ("      __threadfence();\n      shared", "      shared", "without a fence"),
    ],
    ids=["barrier", "count", "fence"],
)
def test_a_tail_needs_its_synchronisation(right, wrong, fault, emulated_gpu, monkeypatch):
    plant(monkeypatch, "merged", right, wrong)
    with pytest.raises(KernelFaultError, match=fault):
        check_copies(mx.gpu(), chain(2))


def network():
    """Its last two convolutions share a weight."""
    x, tied = S.var("data"), S.var("tied")
    for number, weight in enumerate([S.var("first"), tied, tied]):
        x = S.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True)
        x = S.BatchNorm(x, fix_gamma=False, name=f"norm{number}")
    return S.MakeLoss(S.square(x - 1))


def bound(gpu, **options):
    executor = network().simple_bind(gpu, data=(3, 4, 8, 8), **options)
    random = np.random.default_rng(0)
    for array in executor.arg_arrays:
        array[:] = random.normal(size=array.shape)
    return executor


def step(executor, **inputs):
    executor.forward(is_train=True, **inputs)
    executor.backward()
    return [x.asnumpy() for x in (*executor.outputs, *executor.grad_arrays, *executor.aux_arrays)]


def test_a_step_keeps_its_bits_at_any_batch_size(gpu, monkeypatch):
    def steps(**options):
        executor = bound(gpu, **options)
        return step(executor) + step(executor, data=executor.arg_dict["data"].asnumpy()[:2])

    merged = steps()
    monkeypatch.setattr(backend, "merge", lambda launches, _: launches)
    separate = steps(optimizations=UNPACKED)
    assert [x.tobytes() for x in merged] == [x.tobytes() for x in separate]


def test_training_sees_a_weight_that_was_written_through_another_library(gpu):
    written, assigned = bound(gpu), bound(gpu)
    before, _ = step(written), step(assigned)
    weight = -assigned.arg_dict["tied"].asnumpy()
    written.arg_dict["tied"]._data.set(weight)  # which moves no count of writes
    assigned.arg_dict["tied"][:] = weight
    after = step(written)
    assert not np.array_equal(after[0], before[0])
    assert [x.tobytes() for x in after] == [x.tobytes() for x in step(assigned)]


def heavy_network():
    """Its weights are much larger than its activations at the shape HEAVY."""
    x = S.var("data")
    for _ in range(4):
        x = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=64, no_bias=True)
    return x


def plan(**options):
    return heavy_network().plan(mx.gpu(), data=HEAVY, **options)


def test_a_plan_counts_packed_weights_and_a_budget_gives_them_up():
    packed, unpacked = plan(), plan(optimizations=UNPACKED)
    weight_bytes = 64 * 64 * 9 * 4
    assert packed.total_bytes >= unpacked.total_bytes + 3 * weight_bytes
    assert plan(memory_budget=packed.total_bytes).total_bytes == packed.total_bytes
    assert plan(memory_budget=packed.total_bytes - 1).total_bytes == unpacked.total_bytes
    first, *others = CudaBackend().merged_launches(packed._executable.tasks(Phase.FORWARD))
    assert len(first.heads) == 4
    assert others[0].tile


def test_a_small_card_gives_up_packed_weights(emulated_gpu):
    emulated_gpu.capacity_bytes = plan().total_bytes - 1
    executor = heavy_network().simple_bind(mx.gpu(), data=HEAVY)
    assert executor.memory_plan.total_bytes == plan(optimizations=UNPACKED).total_bytes


@pytest.mark.exhaustive
def test_a_profile_packs_weights_and_gives_a_step_s_results(gpu):
    stepped, profiled = bound(gpu), bound(gpu)
    step(stepped)
    profiled.profile(repeats=1)
    for own, other in zip(stepped.grad_arrays, profiled.grad_arrays, strict=True):
        assert own.asnumpy().tobytes() == other.asnumpy().tobytes()


def test_an_optimiser_updates_all_weights_in_one_launch(emulated_gpu, monkeypatch):
    launches, run = [], emulated_gpu.run
    monkeypatch.setattr(emulated_gpu, "run", lambda *x: launches.append(x) or run(*x))
    values = [np.arange(size, dtype="float32") for size in (2000, *range(2, 80))]
    weights, gradients = ([mx.nd.array(x, mx.gpu()) for x in values] for _ in range(2))
    updater = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.25, momentum=0.5))
    for _ in range(2):
        updater(list(range(len(values))), gradients, weights)
    assert [len(argument) for *_, argument in launches] == [24, 24]
    for weight, value in zip(weights, values, strict=True):
        np.testing.assert_array_equal(weight.asnumpy(), value * (1 - 0.25 - 0.375))


def launches_of(name):
    symbol, shape = NETWORKS[name].symbol(), NETWORKS[name].data_shape(64)
    plan = symbol.plan(mx.gpu(), weight_gradients(symbol), data=shape, optimizations=MIXED)
    executable = plan._executable
    return [
        x for phase in Phase for x in executable.target.merged_launches(executable.tasks(phase))
    ]


@pytest.mark.parametrize(("name", "most"), [("densenet-121", 900), ("resnet-50", 450)])
def test_a_training_step_takes_few_launches(name, most):
    launches = launches_of(name)
    assert len(launches) <= most
    assert len({x.kernel for x in launches if isinstance(x, merging.MergedLaunch)}) <= 24
