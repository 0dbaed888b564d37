"""What graphc asks of CuPy, and what users see of a GPU."""

import numpy as np
import pytest

import graphc as mx
from backends.cuda.routine import GraphRoutine
from benchmarks.gpu.own_steps import step_cost, warmed_up
from benchmarks.networks import Network
from tests.compiler.test_dense_blocks import dense_network
from tests.support.harness import assert_close

S = mx.sym
x = S.Variable("x")
SHAPE = (4, 3, 8, 8)


@pytest.fixture
def step_tables(monkeypatch):
    """The bytes that each routine has for the steps of its merged launches. No plan counts them."""
    sizes, initialize = [], GraphRoutine.__init__

    def record(routine, *arguments):
        initialize(routine, *arguments)
        sizes.append(routine._steps.nbytes)

    monkeypatch.setattr(GraphRoutine, "__init__", record)
    return sizes


@pytest.mark.cuda
def test_steps_of_any_size_replay_one_graph_and_allocate_nothing(emulated_gpu, step_tables):
    executor = dense_network(1).simple_bind(mx.gpu(), data=SHAPE)
    on_device = mx.nd.ones((2, *SHAPE[1:]), mx.gpu())

    def step(data):
        executor.forward(is_train=True, data=data, softmax_label=np.zeros(len(data)))
        executor.backward()
        return emulated_gpu.captures, emulated_gpu.allocations, emulated_gpu.downloads

    assert step(np.ones(SHAPE)) == step(np.ones((3, *SHAPE[1:]))) == step(on_device)
    tables = emulated_gpu.peak_bytes - executor.memory_plan.total_bytes - 4 * on_device.size
    assert 0 < tables - sum(step_tables) < 512


@pytest.mark.cuda
def test_the_benchmark_weighs_only_its_own_executor(emulated_gpu, step_tables):
    mx.nd.zeros(2**20, mx.gpu())
    scores = S.FullyConnected(S.Variable("data"), num_hidden=10, name="scores")
    symbol = S.SoftmaxOutput(scores, name="softmax")
    network = Network("linear", lambda: mx.zoo.Model(symbol, {"data": (2, 3, 4, 4)}))
    executor = warmed_up(network, "float32")
    cost, planned_bytes = step_cost(executor, 1), executor.memory_plan.total_bytes
    assert 0 < cost.peak_bytes - planned_bytes - sum(step_tables) < 512


@pytest.mark.cuda
def test_a_second_gpu(emulated_gpu):
    first = mx.nd.array([1, 2], mx.gpu(0))
    executor = (x * 2).simple_bind(mx.gpu(1), x=(2,))
    (output,) = executor.forward(x=first)
    assert output.context == mx.gpu(1)
    assert emulated_gpu.waits == [0, 1]  # before and after the copy
    output[0] += 1
    assert_close(output[::-1].copyto(first) + 1, [5, 4])
    with pytest.raises(mx.MXNetError, match=r"on gpu\(0\) with one on gpu\(1\)"):
        first + output


@pytest.mark.cuda
def test_a_pinned_batch_may_be_refilled_at_once(emulated_gpu):
    batch = np.ones(3, "float32")
    emulated_gpu.pinned.append(batch)
    (output,) = (x * 2).simple_bind(mx.gpu(), x=(3,)).forward(x=batch)
    batch[:] = 7
    assert_close(output, [2, 2, 2])


@pytest.mark.cuda
def test_an_update_in_place_allocates_nothing(emulated_gpu):
    weight, gradient = mx.nd.ones(3, mx.gpu()), mx.nd.ones(3, mx.gpu())
    before = emulated_gpu.allocations
    weight[:] -= gradient
    assert emulated_gpu.allocations == before


def test_two_imports_of_one_array_are_known_to_overlap(gpu):
    cupy = __import__("cupy")
    own = mx.nd.array(np.arange(5), gpu)
    mx.nd.from_dlpack(cupy.from_dlpack(own))[1:] = cupy.from_dlpack(own)[:-1]
    assert_close(own, [0, 0, 1, 2, 3])


def test_cupy_arrays_as_models_and_indices(gpu):
    theirs = __import__("cupy").asarray(np.array([0, 2]))
    assert mx.nd.zeros_like(theirs).context == gpu
    with pytest.raises(IndexError):
        mx.nd.ones(2, gpu)[theirs]
    assert mx.nd.from_dlpack(theirs).__cuda_array_interface__["data"][0] == theirs.data.ptr
    assert not hasattr(mx.nd.ones(1), "__cuda_array_interface__")


def test_arrays_come_and_go_without_a_copy(gpu):
    cupy = __import__("cupy")
    theirs = cupy.asarray(np.arange(3, dtype="float32"))
    gradient = cupy.zeros(3, "float32")
    executor = (x * x).bind(gpu, [theirs], [gradient])
    theirs[0] = 5
    shared = cupy.from_dlpack(executor.forward(is_train=True)[0])
    executor.backward(theirs)
    assert_close(gradient.get(), [50, 2, 8])
    mx.nd.from_dlpack(theirs)[:] = 3
    executor.forward()
    assert_close(shared.get(), [9, 9, 9])
    assert_close(mx.nd.array([4, 5, 6]).copyto(theirs).get(), [4, 5, 6])


def test_arrays_move_between_contexts(gpu):
    there = mx.nd.array([[1, 2], [3, 4]]).as_in_context(gpu)
    back = (there * np.array([1, 10])).copyto(mx.cpu())
    assert (there.context, back.context) == (gpu, mx.cpu())
    assert_close(back, [[1, 20], [3, 40]])
    assert_close((x + 1).simple_bind(mx.cpu(), x=(2, 2)).forward(x=there)[0], [[2, 3], [4, 5]])
    mx.nd.waitall()


def test_binding_an_array_from_elsewhere_is_refused(gpu):
    with pytest.raises(mx.MXNetError, match=r"'x' is on cpu\(0\), not gpu\(0\)"):
        (x + 1).bind(gpu, [mx.nd.ones(2)])
    with pytest.raises(mx.MXNetError, match=r"gradient 'x' is written to.*on gpu\(0\)"):
        (x + 1).bind(gpu, [np.ones(2, "float32")], [np.ones(2, "float32")])
