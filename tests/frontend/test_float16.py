"""float16 networks, against their float32 twins on the same values."""

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import assert_close, bind, draw, heads_for, variables
from tests.support.operator_cases import CASES

S = mx.sym
x, y, w = variables("x y w")
HALF, SINGLE = np.float16, np.float32


def rounded(values):
    return np.asarray(values).astype(HALF)


def assert_rounded(actual, exact, what=""):
    """Within one rounding of the float32 result, whose sums may have had another order."""
    assert actual.dtype == HALF, what
    exact = np.asarray(exact)
    slack = 1e-5 * np.abs(exact[np.isfinite(exact)]).max(initial=0) + 2**-24
    np.testing.assert_allclose(actual.asnumpy(), exact, rtol=2**-11, atol=slack, err_msg=what)


def block(data):
    data = S.BatchNorm(data, fix_gamma=False, name="first")
    data = S.Convolution(data, kernel=(3, 3), pad=(1, 1), num_filter=4, name="stem")
    active = S.relu(S.BatchNorm(data, fix_gamma=False, name="norm"))
    grown = S.Convolution(active, kernel=(3, 3), pad=(1, 1), num_filter=4, num_group=4, name="grow")
    return S.FullyConnected(S.Concat(data, grown), num_hidden=3, name="last")


def values_for(symbol, **shapes):
    known = zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0], strict=True)
    return {name: rounded(value) for name, value in draw(dict(known)).items()}


def step(symbol, values, context, dtype, repeats=1, **options):
    executor = bind(symbol, values, context, dtype, **options)
    heads = [*map(rounded, heads_for(executor.outputs))]
    for _ in range(repeats):
        mx.random.seed(0)
        executor.forward(is_train=True)
        executor.backward(heads)
    return executor


def assert_twins(own, twin):
    for number, (output, exact) in enumerate(zip(own.outputs, twin.outputs, strict=True)):
        assert_rounded(output.astype(HALF), exact, f"output {number}")  # one_hot gives float32
    for name, gradient in own.grad_dict.items():
        assert_rounded(gradient, twin.grad_dict[name], name)


@pytest.mark.exhaustive(on="emulated_gpu")
def test_a_step_rounds_only_what_it_stores(context):
    symbol = block(x)
    values = values_for(symbol, x=(2, 3, 4, 4))
    own, twin = (step(symbol, values, context, dtype) for dtype in ("float16", "float32"))
    assert own.outputs[0].dtype == HALF
    assert_twins(own, twin)
    for name, state in own.aux_dict.items():
        assert_close(state, twin.aux_dict[name], what=name)


def follows_its_inputs(symbol):
    return not any("dtype" in attributes for attributes in symbol.attr_dict().values())


@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if follows_its_inputs(case.symbol)]
)
@pytest.mark.sampled(60)
def test_every_operator_takes_float16(name, context):
    case = CASES[name]
    values = {key: rounded(value) for key, value in draw(case.inputs).items()}
    assert_twins(*(step(case.symbol, values, context, dtype) for dtype in ("float16", "float32")))


@pytest.mark.parametrize(
    "symbol", [S.Convolution(x, w, kernel=2, num_filter=2), S.dot(w, S.transpose(w))]
)
def test_gradients_are_added_and_unused_ones_are_zeroed(symbol):
    symbol = S.Group([symbol, S.BlockGrad(y)])
    shapes = {"x": (2, 2, 3), "w": (2, 2, 2)} if "x" in symbol.list_arguments() else {"w": (2, 3)}
    values = values_for(symbol, y=(2,), **shapes)
    requests = dict.fromkeys(values, "add") | {"y": "write"}
    own = step(symbol, values, mx.cpu(), "float16", 2, grad_req=requests)
    once = step(symbol, values, mx.reference(), "float32").grad_dict["w"].asnumpy()
    assert_rounded(own.grad_dict["w"], rounded(once) + once)
    own.grad_dict["y"][:] = 1
    own.forward(is_train=True)
    own.backward(heads_for(own.outputs))
    assert not own.grad_dict["y"].asnumpy().any()


def test_only_a_cast_rounds_between_layers():
    half = S.cast(x, "float16")
    symbol = S.Group([S.cast(half * 1000 + 0.25, "float32"), S.cast(half * 1e6, "float16") / 1e6])
    exact, overflowed = symbol.simple_bind(mx.cpu(), "null", x=(1,)).forward(x=[3.0001])
    assert (exact.asscalar(), overflowed.asscalar()) == (3000.25, np.inf)


def test_running_statistics_can_be_float16():
    symbol, data = S.BatchNorm(x, momentum=0.5, name="n"), rounded(draw({"x": (4, 2)})["x"])
    executor = symbol.simple_bind(mx.cpu(), type_dict={"x": HALF, "n_moving_mean": HALF}, x=(2, 2))
    executor.aux_dict["n_moving_mean"][:] = 1
    executor.forward(is_train=True, x=data)  # a larger batch, for which it is typed again
    assert_rounded(executor.aux_dict["n_moving_mean"], 0.5 + data.mean(0, SINGLE) / 2)


def test_a_custom_layer_refuses_a_float16_state():
    with pytest.raises(mx.MXNetError, match="'own' cannot keep an auxiliary state in float16"):
        S.Custom(x, op_type="softmax_loss", name="own").plan(type_dict={"x": HALF}, x=(2, 3))


def test_types_are_inferred_as_in_mxnet():
    norm = S.BatchNorm(x, S.Variable("gamma", dtype=SINGLE))
    dense = S.FullyConnected(norm, S.Variable("w", dtype=HALF), num_hidden=2)
    expected = [HALF, SINGLE, SINGLE, HALF, HALF, HALF], [HALF], [SINGLE, SINGLE]
    assert S.SoftmaxOutput(dense).infer_type() == expected
    assert norm.infer_type() == ([SINGLE] * 3, [SINGLE], [SINGLE] * 2)
    mixed = S.Group([*S.amp_multicast(x, y, num_outputs=2), S.amp_cast(w, dtype=HALF)])
    assert mixed.infer_type(x=HALF, y=SINGLE, w="int32")[1] == [SINGLE, SINGLE, np.int32]
    assert "num_args" not in mixed.tojson()  # which MXNet would refuse
    assert S.load_json(mixed.tojson()).list_outputs() == mixed.list_outputs()


def test_indices_are_not_narrowed_beside_a_float16_table():
    symbol = S.Embedding(x, w, input_dim=2050, output_dim=1, dtype=HALF)
    executor = symbol.simple_bind(mx.cpu(), "null", x=(2,))
    rows = executor.forward(x=[2048, 2049], w=np.arange(2050)[:, None] % 7)[0]
    assert rows.dtype == HALF
    assert rows.asnumpy().ravel().tolist() == [2048 % 7, 2049 % 7]


def test_a_module_does_not_round_its_labels():
    scores = S.SoftmaxOutput(S.cast(S.Variable("data"), HALF), name="softmax")
    module = mx.mod.Module(scores)
    module.bind([("data", (1, 2050))], [("softmax_label", (1,))], inputs_need_grad=True)
    module.init_params()
    module.forward_backward(mx.io.DataBatch([mx.nd.zeros((1, 2050))], [mx.nd.array([2049])]))
    assert module.get_input_grads()[0].asnumpy().argmin() == 2049


@pytest.mark.parametrize("options", [mx.Optimizations(), mx.Optimizations(bfloat16=True)])
def test_inference_has_the_packs_and_the_arena_of_float32(options):
    own, twin = (
        block(x).plan(mx.cpu(), "null", {"x": dtype}, optimizations=options, x=(2, 3, 16, 16))
        for dtype in (HALF, SINGLE)
    )
    assert own._executable.pack_bytes == twin._executable.pack_bytes > 0
    assert own.arena_bytes <= twin.arena_bytes


def test_a_checkpoint_predicts_and_trains(tmp_path):
    data = S.Variable("data")
    half, single = (
        S.SoftmaxOutput(S.cast(block(S.cast(data, dtype)), SINGLE), name="softmax")
        for dtype in (HALF, SINGLE)
    )
    images = rounded(draw({"data": (8, 3, 4, 4)})["data"])
    batches = mx.io.NDArrayIter(images, np.arange(8) % 3, 4)
    first = mx.mod.Module(half)
    first.bind(batches.provide_data, batches.provide_label)
    first.init_params(mx.init.Xavier())
    first.save_checkpoint(f"{tmp_path}/half", 0)
    loaded, arguments, states = mx.model.load_checkpoint(f"{tmp_path}/half", 0)
    assert (arguments["stem_weight"].dtype, arguments["norm_beta"].dtype) == (HALF, SINGLE)

    def trained(symbol):
        module = mx.mod.Module(symbol)
        module.bind(batches.provide_data, batches.provide_label)
        module.set_params(arguments, states)
        before = module.predict(batches).asnumpy()
        batches.reset()
        settings = {"momentum": 0.9, "learning_rate": 0.05, "multi_precision": True}
        module.fit(batches, optimizer_params=settings, num_epoch=2)
        return before, module.predict(batches).asnumpy()

    (before, after), (twin_before, twin_after) = trained(loaded), trained(single)
    assert_close(before, twin_before)
    assert_close(after, twin_after, 4 * 2**-11)  # the weights are rounded in each of four steps
    assert np.abs(after - before).max() > 0.1
