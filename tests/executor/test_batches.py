"""Leading sizes that change from call to call."""

import json

import numpy as np
import pytest

import graphc as mx
from backends.cpu import jit
from benchmarks.networks import NETWORKS
from graphc._compiler import pipeline
from tests.compiler.test_dense_blocks import dense_network
from tests.support import oracle
from tests.support.harness import (
    assert_close,
    assert_same_results,
    bind,
    draw,
    fill_like_a_network,
    poison,
    run_step,
    variables,
)

S = mx.sym
x, y, w = variables("x y w")
INPUTS = ("data", "softmax_label")


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.exhaustive(on="emulated_gpu")
def test_any_batch_trains_as_if_bound_for_it(context, threads, use_cpu):
    use_cpu(threads=threads)
    symbol = dense_network(2)
    values = fill_like_a_network(symbol, data=(9, 3, 20, 20))
    executor = bind(
        symbol, values | {name: values[name][:6] for name in INPUTS}, context, "float64"
    )
    for rows in 4, 1, 6, 9, 2:
        inputs = {name: values[name][-rows:] for name in INPUTS}
        exact = bind(symbol, values | inputs, mx.reference(), "float64")
        executor.copy_params_from({}, exact.aux_dict)
        poison(executor)
        assert_same_results(run_step(executor, **inputs), run_step(exact), 1e-11)


def test_arrays_take_the_new_size_and_weights_stay(context):
    executor = S.FullyConnected(x, y, num_hidden=2, no_bias=True).simple_bind(context, x=(5, 3))
    weight, earlier = executor.arg_dict["y"], executor.outputs[0]
    executor.forward(x=np.ones((2, 3)))
    assert (executor.arg_dict["x"].shape, executor.grad_dict["x"].shape) == ((2, 3), (2, 3))
    assert (executor.outputs[0].shape, earlier.asnumpy().shape) == ((2, 2), (5, 2))
    assert executor.arg_dict["y"] is weight


def test_each_input_has_its_own_size(context):
    executor = S.Concat(x * 2, y + 1, dim=0).simple_bind(context, x=(4, 2), y=(3, 2))
    first, second = np.arange(4).reshape(2, 2), np.array([[7, 8]])
    assert_close(executor.forward(True, x=first, y=second)[0], np.vstack([2 * first, second + 1]))
    executor.backward(np.arange(6).reshape(3, 2))
    assert_close(executor.grad_dict["y"], [[4, 5]])


def test_prediction_ignores_the_label_and_training_does_not(context):
    executor = S.SoftmaxOutput(x, y).simple_bind(context, x=(4, 2))
    assert executor.forward(x=np.zeros((3, 2)))[0].shape == (3, 2)
    with pytest.raises(mx.MXNetError, match=r"an entry for each of 2 rows.*y \(4,\)"):
        executor.forward(is_train=True, x=np.ones((2, 2)))
    assert_close(executor.arg_dict["x"], np.zeros((3, 2)))


def test_rows_that_a_reshape_cannot_regroup_are_refused(context):
    executor = S.Reshape(x, shape=(-1, 4), name="fours").simple_bind(context, x=(4, 6))
    assert executor.forward(x=np.ones((2, 6)))[0].shape == (3, 4)
    with pytest.raises(mx.MXNetError, match=r"'fours'.*cannot hold the data's 18 elements"):
        executor.forward(x=np.ones((3, 6)))


@pytest.fixture
def plans(monkeypatch):
    """Grows by one for each program that is compiled."""
    calls, usual = [], pipeline.compile
    monkeypatch.setattr(pipeline, "compile", lambda *a, **k: calls.append(a) or usual(*a, **k))
    return calls


def test_smaller_batches_need_no_plan_arena_or_kernel(plans):
    executor = dense_network(2).simple_bind(mx.cpu(), "null", data=(48, 3, 8, 8))
    executor.forward()
    arena, kernels = executor._bound.arena.memory, len(jit._loaded)
    for rows in 46, 1, 17, 48:
        assert executor.forward(data=np.ones((rows, 3, 8, 8)))[0].shape == (rows, 3)
    assert (len(plans), len(jit._loaded)) == (1, kernels)
    assert executor._bound.arena.memory is arena


@pytest.mark.parametrize("bound", [1, 4])
def test_a_larger_batch_grows_once_and_keeps_the_weights(bound, context, plans):
    values = draw({"x": (9, 3), "w": (2, 3)})
    symbol = S.tanh(S.FullyConnected(x, w, num_hidden=2, no_bias=True))
    executor = bind(symbol, values | {"x": values["x"][:bound]}, context, grad_req="null")
    weight, earlier = executor.arg_dict["w"], executor.forward()[0]
    expected = np.tanh(values["x"] @ values["w"].T)
    for rows in 9, 2, 7, 9:
        assert_close(executor.forward(x=values["x"][:rows])[0], expected[:rows])
    assert len(plans) == 2
    assert executor.arg_dict["w"] is weight
    assert_close(earlier, expected[:bound])


def test_growing_keeps_accumulated_gradients_and_other_inputs(context):
    symbol = S.MakeLoss(S.Concat(S.FullyConnected(x, w, num_hidden=1, no_bias=True), y, dim=0))
    executor = bind(
        symbol, {"x": np.ones((2, 1)), "y": np.full((3, 1), 5)}, context, grad_req="add"
    )
    for rows in 2, 6:
        (output,) = executor.forward(True, x=np.ones((rows, 1)))
        executor.backward()
    assert_close(output[6:], np.full((3, 1), 5))
    assert executor.grad_dict["w"].asscalar() == 8


def test_an_inputs_accumulated_gradient_starts_again_when_its_rows_change(context):
    executor = S.MakeLoss(x * 1).simple_bind(context, "add", x=(4,))
    for rows, total in (4, 1), (4, 2), (2, 1), (4, 1), (6, 1), (6, 2):
        executor.forward(True, x=np.ones(rows))
        executor.backward()
        assert_close(executor.grad_dict["x"], np.full(rows, total))


def test_a_reshape_that_spells_out_the_batch_refuses_another(context):
    executor = S.Reshape(x, shape=(4, 6), name="fixed").simple_bind(context, x=(4, 2, 3))
    with pytest.raises(mx.MXNetError, match="'fixed'"):
        executor.forward(x=np.ones((2, 2, 3)))
    with pytest.raises(mx.MXNetError, match="'fixed'"):
        executor.reshape(x=(2, 2, 3))


def test_left_over_class_numbers_never_pass_for_a_distribution(context):
    executor = S.SoftmaxOutput(x, S.Flatten(y)).simple_bind(context, x=(6, 3), y=(2, 3))
    for stale in executor, executor.reshape(partial_shaping=True, x=(2, 3)):
        with pytest.raises(mx.MXNetError, match="rows"):
            stale.forward(True, x=np.ones((2, 3)))
    executor.forward(True, x=np.ones((2, 3)), y=np.eye(3)[:2])
    executor.backward()
    assert_close(executor.grad_dict["x"], 1 / 3 - np.eye(3)[:2])


@pytest.mark.parametrize("label", [y, S.Flatten(y)], ids=["plain", "flattened"])
def test_backward_after_predicting_on_more_rows(label, context):
    executor = S.SoftmaxOutput(x * 2, label).simple_bind(context, x=(1, 2))
    executor.forward(x=np.zeros((3, 2)), y=[0, 1, 1])
    for _ in range(2):
        executor.backward()
        assert_close(executor.grad_dict["x"], [[-1, 1], [1, -1], [1, -1]])


@pytest.mark.parametrize(
    ("label", "expected"),
    [(x, lambda rows: rows / 2), (S.ones(shape=(0, 2)), lambda rows: rows - 0.5)],
    ids=["the data", "a constant"],
)
def test_backward_after_predicting_keeps_a_label_that_is_no_variable_of_its_own(label, expected):
    symbol, rows = S.LinearRegressionOutput(x * 2, label), np.arange(6.0).reshape(3, 2)
    # The second executor takes what the first has left in the symbol's cache.
    for bound_rows in 1, 3:
        executor = symbol.simple_bind(mx.reference(), x=(bound_rows, 2))
        executor.forward(x=rows)
        executor.backward()
        assert_close(executor.grad_dict["x"].asnumpy(), 2 * expected(rows), 1e-6)


def test_gradients_refuse_a_label_whose_shape_stays_unknown():
    symbol = S.LinearRegressionOutput(x * 2, S.sum(S.ones(shape=(0, 0)), axis=1), name="loss")
    executor = symbol.simple_bind(mx.reference(), x=(3,))
    assert executor.forward(x=np.ones(3))[0].asnumpy().tolist() == [2, 2, 2]
    with pytest.raises(mx.MXNetError, match=r"labels of \['loss'\], whose shapes are not known"):
        executor.forward(is_train=True)


def test_a_labels_declared_shape_does_not_bind_prediction(context):
    symbol = S.SoftmaxOutput(x, S.Variable("y", shape=(128,)))
    assert symbol.simple_bind(context, "null", x=(6, 4)).forward()[0].shape == (6, 4)
    assert symbol.simple_bind(context, x=(128, 4)).reshape(x=(6, 4)).forward()[0].shape == (6, 4)
    with pytest.raises(mx.MXNetError, match="6 rows"):
        symbol.simple_bind(context, x=(6, 4))


@pytest.mark.exhaustive(on="emulated_gpu")
def test_predicting_on_many_rows_does_not_plan_training_for_them(context, plans):
    symbol = dense_network(4)
    executor = symbol.simple_bind(context, data=(4, 3, 8, 8))
    for _ in range(3):
        executor.forward(True, data=np.ones((4, 3, 8, 8)), softmax_label=np.ones(4))
        executor.backward()
        executor.forward(data=np.ones((40, 3, 8, 8)))
    assert len(plans) == 2
    # An executor with gradients has packs only on a GPU.
    options = mx.Optimizations(keep_packs=context.device_type == "gpu")
    alone = symbol.plan(context, "null", optimizations=options, data=(40, 3, 8, 8))
    assert executor.memory_plan.arena_bytes == alone.arena_bytes


def test_a_network_that_depends_on_its_batch_size_is_planned_for_each(context):
    executor = (x[-2:, :] * 2).simple_bind(context, x=(4, 3))
    for rows in 3, 1, 6:
        values = np.arange(3.0 * rows).reshape(rows, 3)
        assert_close(executor.forward(x=values)[0], 2 * values[-2:])


def test_a_weight_cannot_change_its_rows(context):
    executor = S.FullyConnected(x, w, num_hidden=2, name="fc").simple_bind(context, x=(4, 3))
    with pytest.raises(mx.MXNetError, match=r"'fc'.*weight must have the shape"):
        executor.forward(w=np.ones((1, 3)))


class TestLabelsBehindOperators:
    symbol = S.SoftmaxOutput(x, S.Reshape(S.Flatten(y) - 1, shape=(-1,)))
    scores, labels = draw({"x": (6, 4)})["x"], np.array([[1, 3, 2], [4, 4, 1]])

    def train(self, executor, rows):
        executor.forward(True, x=self.scores[: 3 * rows], y=self.labels[:rows])
        executor.backward()
        expected = oracle.softmax(self.scores) - np.eye(4)[self.labels.ravel() - 1]
        assert_close(executor.grad_dict["x"], expected[: 3 * rows])

    @pytest.mark.parametrize("grad_req", ["null", "write"])
    def test_prediction_needs_none(self, context, grad_req):
        executor = self.symbol.simple_bind(context, grad_req, x=(4, 4))
        assert list(executor.arg_dict) == ["x", "y"]
        assert_close(executor.forward(x=self.scores)[0], oracle.softmax(self.scores))
        assert_close(self.symbol.eval(context, x=self.scores)[0], oracle.softmax(self.scores))

    def test_training_needs_one_but_not_when_binding(self, context):
        executor = self.symbol.simple_bind(context, x=(6, 4))
        with pytest.raises(mx.MXNetError, match="an entry for each of 6 rows"):
            executor.forward(is_train=True)
        self.train(executor, 2)

    def test_they_vary_with_the_data(self, context):
        executor = self.symbol.simple_bind(context, x=(3, 4), y=(1, 3))
        for rows in 1, 2, 1:
            self.train(executor, rows)
            assert executor.forward(x=np.ones((7, 4)))[0].shape == (7, 4)
        with pytest.raises(mx.MXNetError, match="an entry for each of 7 rows"):
            executor.backward()


class TestReshape:
    symbol = S.SoftmaxOutput(S.FullyConnected(x, w, num_hidden=2, no_bias=True), y)

    def test_shares_weights_inputs_and_arena(self, context):
        first = self.symbol.simple_bind(context, x=(4, 3))
        second = first.reshape(x=(2, 3), y=(2,))
        second.arg_dict["x"][:] = 1
        assert first.arg_dict["x"].asnumpy().sum(1).tolist() == [3, 3, 0, 0]
        assert second.arg_dict["w"] is first.arg_dict["w"]
        assert second.grad_dict["w"] is first.grad_dict["w"]
        assert second._bound.arena is first._bound.arena
        assert (first.forward()[0].shape, second.forward()[0].shape) == ((4, 2), (2, 2))

    def test_asks_before_growing_or_changing_what_is_not_named(self, context):
        executor = self.symbol.simple_bind(context, x=(4, 3))
        with pytest.raises(mx.MXNetError, match=r"'y' from \(4,\) to \(2,\).*partial_shaping"):
            executor.reshape(x=(2, 3))
        with pytest.raises(mx.MXNetError, match=r"'x'.*allow_up_sizing"):
            executor.reshape(x=(8, 3), y=(8,))
        assert executor.reshape(True, True, x=(8, 3)).forward()[0].shape == (8, 2)

    @pytest.mark.parametrize("label", [y, S.Reshape(y, shape=(-1,))], ids=["plain", "reshaped"])
    def test_keeps_a_label_that_still_fits(self, label, context):
        symbol = S.SoftmaxOutput(S.Pooling(x, global_pool=True), label)
        first = symbol.simple_bind(context, x=(6, 3, 8, 8), y=(2, 3))
        assert first.reshape(x=(6, 3, 5, 5)).arg_dict["y"] is first.arg_dict["y"]

    def test_keeps_a_bound_shape_over_a_declared_one(self, context):
        symbol = S.Concat(S.Variable("x", shape=(4, 3)), y, dim=0)
        executor = symbol.simple_bind(context, x=(2, 3), y=(5, 3))
        assert executor.reshape(y=(1, 3)).forward()[0].shape == (3, 3)

    def test_refuses_names_that_match_nothing(self):
        with pytest.raises(mx.MXNetError, match=r"reshape got \['data'\]"):
            self.symbol.simple_bind(mx.cpu(), x=(4, 3)).reshape(data=(2, 3))

    def test_backward_survives_the_other_executor_and_a_new_arena(self, context):
        symbol = S.MakeLoss(
            S.tanh(
                S.FullyConnected(
                    S.tanh(S.FullyConnected(x, w, num_hidden=3, no_bias=True)),
                    w,
                    num_hidden=3,
                    no_bias=True,
                )
            )
        )
        first = bind(symbol, draw({"x": (4, 3), "w": (3, 3)}), context)
        first.forward(is_train=True)
        first.backward()
        expected = first.grad_dict["w"].asnumpy()
        first.forward(is_train=True)
        first.reshape(allow_up_sizing=True, x=(50, 3)).forward(True, x=np.ones((50, 3)))
        first.backward()
        assert_close(first.grad_dict["w"], expected)

    @pytest.mark.exhaustive
    def test_a_new_image_size_needs_no_new_kernel(self):
        symbol = NETWORKS["densenet-bc-40"].symbol()
        executor = symbol.simple_bind(mx.cpu(), data=(2, 3, 32, 32))
        kernels = set(executor.memory_plan.stage("kernels").splitlines())
        for side in 20, 57:
            resized = executor.reshape(allow_up_sizing=True, data=(2, 3, side, side + 8))
            assert set(resized.memory_plan.stage("kernels").splitlines()) <= kernels


def test_a_smaller_executor_writes_into_the_outputs_of_the_first():
    first = (mx.sym.Variable("x") + 4).simple_bind(mx.cpu(), x=(3, 1))
    first.reshape(x=(2, 1)).forward()
    assert first.outputs[0].asnumpy().tolist() == [[4], [4], [0]]


@pytest.mark.parametrize("budget", [None, "64MiB"])
@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_a_plan_counts_the_memory_that_is_kept_for_other_shapes(grad_req, budget):
    x = mx.sym.Variable("data")
    for _ in range(2):
        x = mx.sym.Convolution(x, kernel=(3, 3), num_filter=16)
    net = mx.sym.MakeLoss(x)

    def held_bytes(executor):
        arena, arrays = executor._bound.arena, executor._bound.arrays.values()
        return len(arena.memory) + len(arena.packs) + sum(x._data.nbytes for x in arrays)

    middle = net.simple_bind(mx.cpu(), grad_req, memory_budget=budget, data=(1, 3, 40, 40))
    assert "other shapes" not in str(middle.memory_plan)
    small = middle.reshape(data=(1, 3, 8, 8))
    large = middle.reshape(allow_up_sizing=True, data=(1, 3, 200, 200))
    sharing = net.simple_bind(mx.cpu(), grad_req, shared_exec=large, data=(1, 3, 8, 8))
    for executor in small, middle, large, sharing:
        plan = executor.memory_plan
        assert plan.total_bytes == held_bytes(executor)
        assert sum(json.loads(plan.to_json())["bytes_by_role"].values()) == plan.total_bytes
        assert ("other shapes" in str(plan)) == (executor is not large)
