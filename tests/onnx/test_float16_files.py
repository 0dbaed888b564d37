"""Files that compute in float16."""

import numpy as np
import pytest

import graphc as mx
from graphc.onnx import export_model, import_model
from tests.onnx.running import noise, run_graphc, run_runtime, write_text
from tests.support.harness import assert_close

ROUNDING = 2**-11
LAYERS = """c = Conv<pads=[1, 1, 1, 1]>(h, w, b) n = BatchNormalization(c, b, b, mean, variance)
    k = Clip(n, low, high) r = Resize<mode="linear">(k, "", scales) f = Flatten(r)
    l = LayerNormalization(f, gain) g = Gemm<transB=1, alpha=0.3>(l, dense)"""
ENDS = {
    "float16": f"(float16[N, 2, 3, 3] h) => (float16[] g) {{{LAYERS}}}",
    "float32": f"""(float[N, 2, 3, 3] x) => (float[] y) {{
        h = Cast<to=10>(x) {LAYERS} y = Cast<to=1>(g)}}""",
}


def stored(dtype):
    values = {
        **{"w": noise(2, 2, 3, 3), "b": noise(2), "gain": noise(32), "dense": noise(3, 32)},
        **{"mean": noise(2, seed=1), "variance": noise(2) + 2, "low": -0.3, "high": 6},
    }
    narrowed = {name: np.float16(x).astype(dtype) for name, x in values.items()}
    return narrowed | {"scales": np.float32([1, 1, 1.5, 1.5])}


@pytest.mark.parametrize("ends", ENDS)
def test_a_file_runs_like_its_float32_twin_and_goes_out_again(ends, tmp_path):
    data = noise(2, 2, 3, 3).astype("float16")
    twin = write_text(tmp_path, ENDS["float16"].replace("float16", "float"), **stored("float32"))
    (exact,) = run_runtime(twin, {"h": data.astype("float32")})
    path = write_text(tmp_path, ENDS[ends], **stored("float16"))
    inputs = {"h": data} if ends == "float16" else {"x": data.astype("float32")}
    symbol, arguments, states = import_model(path)
    assert {x.dtype for x in arguments.values()} == {np.float16}

    shapes = dict.fromkeys(inputs, data.shape)
    exported = export_model(symbol, [arguments, states], shapes, None, tmp_path / "out.onnx")
    (own,) = run_graphc(path, inputs, mx.cpu())
    for result in own, *run_runtime(exported, inputs):
        assert result.dtype == ends
        assert_close(result, exact, ROUNDING)
    assert_close(own, run_runtime(path, inputs)[0], 6 * ROUNDING)  # it may round after each layer


def test_a_cast_rounds_and_indices_stay_exact(tmp_path):
    text = """(float[1, 2050] x) => (int64[] where, float[] y) {
        h = Cast<to=10>(x) where = ArgMax<axis=1>(h) y = Cast<to=1>(h)}"""
    data = noise(1, 2050)
    data[0, 2049] = 2
    where, y = run_graphc(write_text(tmp_path, text), {"x": data})
    assert where.item() == 2049
    np.testing.assert_array_equal(y, data.astype("float16"))


def test_a_float16_symbol_is_exported(tmp_path):
    symbol = mx.sym.softmax(mx.sym.FullyConnected(mx.sym.Variable("x"), num_hidden=2, name="fc"))
    x, weight, bias = (noise(*shape).astype("float16") for shape in ((4, 3), (2, 3), (2,)))
    params = {"fc_weight": weight, "fc_bias": bias}
    path = export_model(symbol, params, [x.shape], np.float16, tmp_path / "model.onnx")
    (result,) = run_runtime(path, {"x": x})
    scores = np.exp(x.astype(float) @ weight.T + bias)
    assert result.dtype == np.float16
    assert_close(result, scores / scores.sum(1, keepdims=True), ROUNDING)
