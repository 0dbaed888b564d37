"""An imported file under a budget that only tiles can meet, against ONNX Runtime."""

import json

import graphc as mx
from graphc.onnx import import_model
from tests.onnx.running import assert_same, ints, noise, run_runtime, write_text
from tests.support.harness import WHOLE

SEGMENTER = f"""(float[1, 1, 251, 37] x) => (float[1, 2, 251, 37] y) {{
    a = Conv<auto_pad="SAME_LOWER">(x, first) b = InstanceNormalization(a, scale, scale)
    skip = Relu(b) c = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(skip)
    d = ConvTranspose<strides=[2, 1], pads=[1, 0, 0, 1]>(c, raising)
    {ints("sizes", 1, 24, 251, 37)} e = Resize<mode="cubic">(d, , , sizes)
    f = Concat<axis=1>(e, skip) y = Conv<dilations=[2, 1], pads=[1, 0, 3, 2]>(f, last)
}}"""


def test_a_segmenter(tmp_path):
    shapes = {"first": (24, 1, 4, 4), "raising": (24, 24, 3, 3), "last": (2, 48, 3, 3)}
    weights = {name: noise(*shape) / 8 for name, shape in shapes.items()}
    path = write_text(tmp_path, SEGMENTER, scale=noise(24), **weights)
    (symbol, *parameters), x = import_model(path), noise(1, 1, 251, 37)
    options = {"ctx": mx.cpu(), "grad_req": "null", "x": x.shape}
    budget = symbol.plan(memory_budget="min", optimizations=WHOLE, **options).total_bytes * 3 // 4
    executor = symbol.simple_bind(memory_budget=budget, **options)
    executor.copy_params_from(*parameters)
    assert json.loads(executor.memory_plan.to_json())["loops"]
    assert_same([executor.forward(x=x)[0].asnumpy()], run_runtime(path, {"x": x}))
