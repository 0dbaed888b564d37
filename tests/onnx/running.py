"""Runs an ONNX file in graphc and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import graphc as mx
from graphc.onnx import import_model
from tests.support.harness import assert_close

TOLERANCE = 1e-4


def bind_imported(imported, inputs, context=None, grad_req="null"):
    symbol, arguments, states = imported
    shapes = {name: np.shape(x) or (1,) for name, x in inputs.items()}
    executor = symbol.simple_bind(context or mx.reference(), grad_req, **shapes)
    executor.copy_params_from(arguments, states)
    for name in inputs.keys() & executor.arg_dict.keys():
        executor.arg_dict[name][:] = inputs[name]
    return executor


def run_graphc(path, inputs, context=None, **options):
    executor = bind_imported(import_model(path, **options), inputs, context)
    return [output.asnumpy() for output in executor.forward()]


def run_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Its rewrites would hide what the file says, and take most of the time.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})


def assert_same(actual, expected):
    for number, (own, other) in enumerate(zip(actual, expected, strict=True)):
        assert_close(own, np.atleast_1d(other).astype("float64"), TOLERANCE, f"output {number}")


def check_import(path, inputs, context=None, **options):
    assert_same(run_graphc(path, inputs, context, **options), run_runtime(path, inputs))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")


def ints(name, *values):
    """A node for `write_text` that gives these integers."""
    return f"{name} = Constant<value_ints=[{', '.join(map(str, values))}]>()"


def write_text(folder, text, opset=18, **initializers):
    """A graph in ONNX's own syntax, less its name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    for name, values in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"
