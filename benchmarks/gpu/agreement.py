"""The jobs that take whole training steps on the card, to check them and not to time them.

A deep network magnifies rounding, above all where it moves a ReLU's input across zero. So the limit
for a precision is measured: it is how far the float64 result moves when all inputs and weights are
disturbed by more than that precision's rounding.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphc as mx
from benchmarks.gpu import operators
from benchmarks.gpu.card import open_card
from benchmarks.gpu.jobs import Emit
from benchmarks.gpu.own_steps import bind_with_inputs, optimizations_for, step
from benchmarks.gpu.workloads import PRECISIONS, Workload
from benchmarks.networks import Network, weight_gradients
from benchmarks.steps import random_batch
from graphc.executor import Executor

Arrays = Mapping[str, NDArray[Any]]
Results = Mapping[str, list[NDArray[np.float64]]]

_DISTURBANCES = {"float32": 2.0**-15, "TF32": 2.0**-9, "bfloat16": 2.0**-6}
_FLOAT64_LIMIT = 1e-7


def try_cpu(emit: Emit, workload: Workload) -> None:
    """Fails unless the installed llvmlite can take a step."""
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="first")
    symbol = mx.sym.SoftmaxOutput(mx.sym.relu(mx.sym.BatchNorm(x, name="norm")), name="softmax")
    network = Network("trial", lambda: mx.zoo.Model(symbol, {"data": (2, 3, 8, 8)}))
    values = _draw(network)
    actual, expected = (
        _step(_bind(network, context, "float64"), values) for context in (mx.cpu(), mx.reference())
    )
    if not all(error <= _FLOAT64_LIMIT for error in _errors(actual, expected).values()):
        raise SystemExit("the CPU back end differs from the reference")


def compare(emit: Emit, workload: Workload, name: str, against: str, batch: int) -> None:
    open_card(workload)
    network = workload.network(name, batch)
    values, oracle = _draw(network), _bind(network, mx.Context(against), "float64")
    expected = _step(oracle, values)
    for precision in "float32", "TF32", "bfloat16", "float64":
        errors = _errors(_step(_bind(network, mx.gpu(), precision), values), expected)
        limits = dict.fromkeys(errors, _FLOAT64_LIMIT)
        if precision in _DISTURBANCES:
            limits = _errors(_step(oracle, _disturbed(values, _DISTURBANCES[precision])), expected)
        emit({"precision": precision, "errors": [(x, errors[x], limits[x]) for x in errors]})


def take_steps(emit: Emit, workload: Workload) -> None:
    open_card(workload)
    network = workload.network(workload.sanitized_network, 2)
    for precision in PRECISIONS:
        step(bind_with_inputs(network, optimizations_for(precision)))
        mx.nd.waitall()
    for operator in operators.operators(is_small=True).values():
        operators.bind(operator, mx.gpu())
        mx.nd.waitall()


def _draw(network: Network) -> Arrays:
    """Values that float32 holds exactly. With a beta near 1, rounding is magnified far less."""
    generator = np.random.default_rng(1)
    values = dict(zip(("data", "softmax_label"), random_batch(network.data_shape()), strict=True))
    for name, shape in network.parameter_shapes().items():
        scale = np.prod(shape[1:]) ** -0.5 if name.endswith("weight") else 0.1
        value = name.endswith(("gamma", "beta")) + scale * generator.standard_normal(shape)
        values[name] = value.astype(np.float32)
    return values


def _disturbed(values: Arrays, share: float) -> Arrays:
    generator = np.random.default_rng(2)
    return {
        name: x * (1 + generator.uniform(-share, share, x.shape)) if x.dtype.kind == "f" else x
        for name, x in values.items()
    }


def _bind(network: Network, context: mx.Context, precision: str) -> Executor:
    symbol, dtype = network.symbol(), "float64" if precision == "float64" else "float32"
    return symbol.simple_bind(
        context,
        weight_gradients(symbol),
        type_dict=dict.fromkeys(symbol.list_arguments(), dtype),
        optimizations=optimizations_for(precision),
        data=network.data_shape(),
    )


def _step(executor: Executor, values: Arrays) -> Results:
    executor.copy_params_from(values, {k: np.zeros(x.shape) for k, x in executor.aux_dict.items()})
    step(executor)
    groups = {
        "output": executor.outputs,
        "statistics": executor.aux_arrays,
        "gradients": [x for x in executor.grad_arrays if x is not None],
    }
    return {key: [x.asnumpy().astype(np.float64) for x in group] for key, group in groups.items()}


def _errors(actual: Results, expected: Results) -> dict[str, float]:
    """The worst relative error of any tensor in each group. NaN stays NaN."""
    errors = {}
    for key, tensors in expected.items():
        norms = np.array([np.linalg.norm(x) for x in tensors])
        gaps = [np.linalg.norm(x - y) for x, y in zip(actual[key], tensors, strict=True)]
        # A tensor that should be zero, such as the gradient of a bias before a norm, is all noise.
        errors[key] = float(np.max(gaps / np.maximum(norms, np.median(norms) / 10)))
    return errors
