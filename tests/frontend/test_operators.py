"""The table of operator cases on every back end, and what a table cannot say."""

import numpy as np
import pytest

import graphc as mx
from backends.cpu import jit
from backends.cpu.backend import CpuBackend
from backends.cpu.target import Target
from graphc._frontend.network.layers import walk
from graphc._frontend.operators.catalogue import OPERATORS
from graphc._ir.program import Phase
from graphc._runtime import targets
from tests.support import oracle
from tests.support.harness import PLAIN, assert_close, bind, check_step, draw, variables
from tests.support.operator_cases import CASES

x, y = variables("x y")
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_every_operator_has_a_case():
    covered = {type(layer.operator) for c in CASES.values() for layer in walk(c.symbol._outputs)}
    assert {name for name, definition in OPERATORS.items() if definition not in covered} == set()


@every_case
@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param("float32", marks=pytest.mark.sampled(2)),
        pytest.param("float64", marks=pytest.mark.sampled(12)),
    ],
)
def test_values_and_gradients(case, context, dtype):
    check_step(bind(case.symbol, case.values, context, dtype), case.values, case.expected)


@every_case
@pytest.mark.sampled(20)
def test_gradients_accumulate(case, context):
    executor = bind(case.symbol, case.values, context, grad_req="add")
    check_step(executor, case.values, case.expected, "add")


@every_case
@pytest.mark.sampled(20)
def test_without_optimizations(case, context):
    executor = bind(case.symbol, case.values, context, optimizations=PLAIN)
    check_step(executor, case.values, case.expected)


@every_case
def test_each_gradient_alone(case):
    for name in case.values:
        executor = bind(case.symbol, case.values, mx.reference(), grad_req={name: "write"})
        check_step(executor, case.values, case.expected)


@every_case
@pytest.mark.sampled(32)
@pytest.mark.parametrize("width", ["avx2", "sse"])
def test_narrower_vectors(case, width, use_cpu):
    use_cpu(width)
    check_step(bind(case.symbol, case.values, mx.cpu()), case.values, case.expected)


@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_every_kernel_compiles_for_neon(step, monkeypatch):
    backend = CpuBackend(Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), threads=2)
    monkeypatch.setattr(targets, "backend_for", lambda *_: backend)
    kernels = set()
    for case in [*CASES.values()][::step]:
        plan = case.symbol.plan(**{name: value.shape for name, value in case.values.items()})
        kernels.update(backend.kernels(plan._executable.tasks(*Phase)))
    machines = {jit.object_code(k.source(backend.target), backend.target)[18:20] for k in kernels}
    assert machines == {(183).to_bytes(2, "little")}  # EM_AARCH64 in the ELF header


def predict(symbol, context, **values):
    arrays = {name: np.array(value, "float32") for name, value in values.items()}
    return bind(symbol, arrays, context, grad_req="null").forward()[0].asnumpy()


def gradient(symbol, context, **values):
    executor = bind(symbol, {k: np.array(v, "float32") for k, v in values.items()}, context)
    executor.backward(np.ones(executor.forward(is_train=True)[0].shape))
    return executor.grad_dict["x"].asnumpy()


@pytest.mark.parametrize(
    ("symbol", "function"), [(mx.sym.exp(x), np.exp), (mx.sym.tanh(x), np.tanh)]
)
def test_generated_functions_keep_float32_precision(symbol, function):
    small = np.geomspace(1e-30, 1, 500)
    special = [np.nan, np.inf, -np.inf, 0, 89, 1e30, -1e30]
    points = np.concatenate([np.linspace(-110, 88.7, 5000), small, -small, special]).astype(
        "float32"
    )
    with np.errstate(over="ignore"):
        expected = function(points.astype("float64")).astype("float32")
    np.testing.assert_allclose(predict(symbol, mx.cpu(), x=points), expected, rtol=4e-7, atol=2e-45)


def test_nan_survives_relu(context):
    result = predict(mx.sym.relu(x), context, x=[np.nan, -1, 2, np.inf])
    np.testing.assert_array_equal(result, [np.nan, 0, 2, np.inf])


def test_relu_of_negative_zero_is_zero():
    assert not np.signbit(predict(mx.sym.relu(x), mx.cpu(), x=[-0.0, 0])).any()


def test_nan_anywhere_in_a_window_is_its_maximum(context):
    windows = np.where(np.eye(4), np.nan, 1).reshape(4, 1, 2, 2)
    assert np.isnan(predict(mx.sym.Pooling(x, kernel=(2, 2)), context, x=windows)).all()


def test_first_of_equal_maxima_gets_the_gradient(context):
    result = gradient(mx.sym.Pooling(x, kernel=(2, 2)), context, x=[[[[0, 1], [1, 1]]]])
    assert result.tolist() == [[[[0, 1], [0, 0]]]]


def test_gradients_at_corners(context):
    assert gradient(mx.sym.relu(x), context, x=[0]) == 0
    assert gradient(mx.sym.maximum(x, y), context, x=[1], y=[1]) == 1
    assert gradient(mx.sym.minimum(y, x), context, x=[1], y=[1]) == 0


def test_softmax_of_large_scores(context):
    result = predict(mx.sym.SoftmaxOutput(x), context, x=[[1000, 1000, -1000]])
    assert result.tolist() == [[0.5, 0.5, 0]]


def test_label_that_names_no_class_matches_none(context):
    result = gradient(
        mx.sym.SoftmaxOutput(x, y), context, x=np.zeros((4, 2)), y=[1.7, 2, -5, np.nan]
    )
    assert result.tolist() == [[0.5, -0.5], *[[0.5, 0.5]] * 3]


class TestBatchNorm:
    values = draw({"x": (4, 3, 2, 5), "norm_gamma": (3,), "norm_beta": (3,)})

    def bind(self, context, data=None, **attributes):
        symbol = mx.sym.BatchNorm(x, fix_gamma=False, name="norm", **attributes)
        return bind(symbol, self.values | ({} if data is None else {"x": data}), context)

    def test_running_statistics_move_once_in_forward(self, context):
        executor = self.bind(context, momentum=0.75)
        executor.forward(is_train=True)
        for _ in range(3):
            mean, variance = executor.aux_arrays
            assert_close(mean, 0.25 * self.values["x"].mean((0, 2, 3)))
            assert_close(variance, 0.75 + 0.25 * self.values["x"].var((0, 2, 3)))
            executor.backward(np.ones((4, 3, 2, 5)))

    @pytest.mark.parametrize("is_train", [False, True])
    def test_running_statistics_are_used_and_kept(self, context, is_train):
        executor = self.bind(context, use_global_stats=is_train)
        states = {"norm_moving_mean": [1, -2, 0.5], "norm_moving_var": [4, 0.25, 1]}
        executor.copy_params_from({}, states)
        expected = oracle.normalize(*self.values.values(), *map(np.array, states.values()))
        assert_close(executor.forward(is_train)[0], expected)
        assert {k: v.asnumpy().tolist() for k, v in executor.aux_dict.items()} == states

    def test_large_mean(self, context):
        data = (self.values["x"] + 1e4).astype("float32").astype("float64")
        executor = self.bind(context, data, momentum=0)
        executor.forward(is_train=True)
        assert_close(executor.aux_dict["norm_moving_var"], data.var((0, 2, 3)), 1e-5)

    def test_mean_and_inverse_deviation_as_outputs(self, context):
        _, mean, inverse = self.bind(context, output_mean_var=True).forward(is_train=True)
        assert_close(mean, self.values["x"].mean((0, 2, 3)))
        assert_close(inverse, (self.values["x"].var((0, 2, 3)) + 1e-3) ** -0.5)

    def test_layers_that_share_states_take_turns(self, context):
        shared = dict(zip(("moving_mean", "moving_var"), variables("mean var"), strict=True))
        symbol = mx.sym.BatchNorm(x, momentum=0.5, **shared) + mx.sym.BatchNorm(
            x + 4, momentum=0.5, **shared
        )
        executor = bind(symbol, {"x": np.array([[1.0], [3.0]])}, context)
        executor.forward(is_train=True)
        assert executor.aux_dict["mean"].asscalar() == (0.5 * 2 + 6) * 0.5


class TestDropout:
    def masks(self, context, shape=(64, 200), count=1, **attributes):
        mx.random.seed(5)
        executor = bind(mx.sym.Dropout(x, **attributes), {"x": np.ones(shape)}, context)
        return executor, [executor.forward(is_train=True)[0].asnumpy() for _ in range(count)]

    def test_drops_its_share_and_scales_the_rest(self, context):
        _, (mask,) = self.masks(context, p=0.2)
        assert set(np.unique(mask)) == {0, 1.25}
        assert abs(np.mean(mask == 0) - 0.2) < 0.015  # four standard deviations

    def test_masks_are_independent(self, context):
        _, (first, second) = self.masks(context, count=2)
        assert abs(np.mean(first == second) - 0.5) < 0.02
        assert abs(np.mean(first[:, 1:] == first[:, :-1]) - 0.5) < 0.02
        twins = mx.sym.Dropout(x) == mx.sym.Dropout(x)
        agreeing = bind(twins, {"x": np.ones((64, 200))}, context).forward(is_train=True)[0]
        assert abs(agreeing.asnumpy().mean() - 0.5) < 0.02

    def test_every_backward_uses_the_mask_of_its_forward(self, context):
        executor, masks = self.masks(context, count=2)
        for _ in range(2):
            executor.backward(np.ones((64, 200)))
            np.testing.assert_array_equal(executor.grad_dict["x"], masks[-1])

    def test_a_seed_gives_one_mask_on_every_back_end(self):
        masks = [self.masks(context, (3, 5, 7, 2))[1][0] for context in (mx.cpu(), mx.reference())]
        np.testing.assert_array_equal(*masks)

    def test_axes_share_a_draw(self, context):
        _, (mask,) = self.masks(context, axes=(1,))
        assert (mask == mask[:, :1]).all()
        assert 0 < np.count_nonzero(mask[:, 0]) < 64

    def test_acts_in_inference_only_if_always(self, context):
        assert predict(mx.sym.Dropout(x), context, x=np.ones(100)).min() == 1
        assert predict(mx.sym.Dropout(x, mode="always"), context, x=np.ones(100)).min() == 0


def test_losses_that_look_alike_both_count(context):
    loss = mx.sym.MakeLoss(y)
    assert gradient(mx.sym.Group([loss(y=x * 2), loss(y=x * 2)]), context, x=[1]) == 4


def test_global_max_pooling_sends_its_gradient_to_the_first_maximum(context):
    images = np.zeros((1, 1, 300, 200))
    images[0, 0, [250, 251], [199, 0]] = 1
    result = gradient(mx.sym.Pooling(x, global_pool=True), context, x=images)
    assert np.argwhere(result).tolist() == [[0, 0, 250, 199]]


@pytest.mark.parametrize(
    "roi",
    [[2, 0, 0, 3, 3], [1e30, 0, 0, 3, 3], [np.nan, 0, 0, 3, 3], [0, np.nan, 0, 3, 3],
     [0, 0, 0, 3, np.nan], [0, 0, 0, np.inf, 3],
     [0, 0, -np.inf, 3, 3], [0, 1e30, 1e30, 3e38, 3e38]],
)  # fmt: skip
def test_a_box_that_means_nothing_gives_zeros(roi, context):
    symbol = mx.sym.ROIPooling(x, y, pooled_size=(2, 2), spatial_scale=1)
    executor = bind(symbol, {"x": np.ones((3, 2, 4, 4)), "y": np.array([roi])}, context)
    (output,) = executor.forward(True, x=np.ones((2, 2, 4, 4)))  # image 2 is now a stale row
    executor.backward(np.ones(output.shape))
    assert not output.asnumpy().any()
    assert not executor.grad_dict["x"].asnumpy().any()


def test_a_huge_box_is_clipped_to_the_map(context):
    symbol = mx.sym.ROIPooling(x, y, pooled_size=(1, 1), spatial_scale=1)
    assert predict(symbol, context, x=[[[[1, 5], [2, 3]]]], y=[[0, -1e30, -1e30, 1e30, 1e30]]) == 5
