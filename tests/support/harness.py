"""Holds executors against NumPy functions, or against each other."""

import numpy as np

import graphc as mx

TOLERANCES = {"float32": 2e-4, "float64": 1e-7}
PLAIN = mx.Optimizations.none()
WHOLE = mx.Optimizations(tile=False)


def variables(names):
    return [mx.sym.Variable(name) for name in names.split()]


def draw(shapes, seed=0):
    """Values in (-1, 1) that float32 holds exactly."""
    generator = np.random.default_rng(seed)
    return {
        name: generator.uniform(-1, 1, shape).astype("float32").astype("float64")
        if isinstance(shape, tuple)
        else np.array(shape, "float64")
        for name, shape in shapes.items()
    }


def assert_close(actual, expected, tolerance=TOLERANCES["float32"], what=""):
    """The tolerance is relative to the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, what
    scale = max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def poison(executor):
    """Fills the arena with NaN, so that reading what was never written shows."""
    with executor._bound.arena.device.selected():
        executor._bound.arena.memory[:] = 0xFF


def bind(symbol, values, context, dtype="float32", **options):
    shapes = {name: value.shape for name, value in values.items()}
    types = dict.fromkeys(symbol.list_arguments(), dtype)
    executor = symbol.simple_bind(context, type_dict=types, **options, **shapes)
    for name, array in executor.aux_dict.items():
        array[:] = name.endswith("var")
    for name, value in values.items():
        (executor.arg_dict | executor.aux_dict)[name][:] = value
    poison(executor)
    return executor


def heads_for(outputs):
    return list(draw({n: np.shape(output) for n, output in enumerate(outputs)}, seed=1).values())


def as_list(result):
    return result if isinstance(result, list) else [result]


def central_differences(objective, values, name, step=1e-6):
    gradient = np.zeros_like(values[name])
    for element in np.ndindex(gradient.shape):
        nudge = np.zeros_like(gradient)
        nudge[element] = step
        ahead, behind = (objective(**values | {name: values[name] + n}) for n in (nudge, -nudge))
        gradient[element] = (ahead - behind) / (2 * step)
    return gradient


def expected_step(function, values, loss=None, constant=()):
    """Outputs, heads and gradients. Without a `loss`, that is the outputs weighted by the heads."""
    outputs = as_list(function(**values))
    heads = heads_for(outputs)

    def weighted(**arguments):
        pairs = zip(as_list(function(**arguments)), heads, strict=True)
        return sum(np.vdot(output, head) for output, head in pairs)

    gradients = {
        name: np.zeros_like(value)
        if name in constant
        else central_differences(loss or weighted, values, name)
        for name, value in values.items()
    }
    return outputs, heads, gradients


def check_step(executor, values, expected, grad_req="write"):
    outputs, heads, gradients = expected
    tolerance = TOLERANCES[np.dtype(executor.outputs[0].dtype).name]
    wanted = {name: array for name, array in executor.grad_dict.items() if array is not None}
    for array in wanted.values():
        array[:] = 3
    for actual, output in zip(executor.forward(is_train=True), outputs, strict=True):
        assert_close(actual, output, tolerance, "output")
    executor.backward(heads)
    for name, array in wanted.items():
        assert_close(
            array, gradients[name] + 3 * (grad_req == "add"), tolerance, f"gradient of {name}"
        )
    for name in values.keys() & executor.arg_dict.keys():
        assert_close(executor.arg_dict[name], values[name], 1e-7, f"argument {name}")


def check(symbol, function, shapes, context, **options):
    values = draw(shapes)
    executor = bind(symbol, values, context, **options)
    check_step(executor, values, expected_step(function, values))
    return executor


def fill_like_a_network(symbol, seed=0, **shapes):
    """Values for every argument, scaled so that deep networks stay well conditioned."""
    all_shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0], strict=True))
    values = draw(all_shapes, seed)
    for name, value in values.items():
        if name.endswith("weight"):
            values[name] = value * (3 / value[0].size) ** 0.5
        elif name.endswith("gamma"):
            values[name] = 1 + value / 4
        elif name.endswith("label"):
            values[name] = (value > 0).astype("float64")
    return values


def run_step(executor, **inputs):
    """All that one training step and one inference pass give, by name."""
    mx.random.seed(0)
    results = {f"output {n}": o.asnumpy() for n, o in enumerate(executor.forward(True, **inputs))}
    executor.backward(heads_for(executor.outputs))
    results |= {
        f"gradient {k}": v.asnumpy() for k, v in executor.grad_dict.items() if v is not None
    }
    results |= {name: state.asnumpy() for name, state in executor.aux_dict.items()}
    return results | {f"prediction {n}": o.asnumpy() for n, o in enumerate(executor.forward())}


def assert_same_results(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, name)


def check_against_reference(symbol, values, context, dtype="float32", **options):
    """A back end against NumPy in float64 with every optimisation off."""
    expected = run_step(bind(symbol, values, mx.reference(), "float64", optimizations=PLAIN))
    actual = run_step(bind(symbol, values, context, dtype, **options))
    assert_same_results(actual, expected, TOLERANCES[dtype])
