"""Each converter beside PyTorch, on the samples that PyTorch tests its own operators with."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from graphc.torch._execution import CompiledTrace
from graphc.torch._models import CompiledModel
from graphc.torch._partitioning import schedule
from graphc.torch._trace import Metadata, UnsupportedError
from graphc.torch._tracing import Tracer, is_plain
from graphc.torch._translation import Partition

pytestmark = [pytest.mark.usefixtures("on_reference"), pytest.mark.filterwarnings("ignore")]

SHARDS = 8
MAX_SAMPLES = 40  # of one operator
NEED_REAL_TENSORS = "jiterator", "tensor_split"


def traced(function, arguments):
    """Without Dynamo, which would take most of the time. None if graphc would run none of it."""
    tracer = Tracer()
    fakes = tree_map_only(
        torch.Tensor, lambda x: tracer.add_input(x, "x", Metadata.of(x)), arguments
    )
    with tracer.recording():
        results = tensors_in(function(*fakes))
    scheduled = schedule(tracer.finish(results))
    if any(
        x.is_random
        for step in scheduled.steps
        for x in getattr(step, "operations", [step])
        if "attention" not in x.name
    ):
        return None
    if not any(isinstance(step, Partition) for step in scheduled.steps):
        return None
    return CompiledTrace(scheduled, lambda partition: CompiledModel(None).compile(partition, ()))


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def results_and_gradients(run, arguments):
    def copy(x):
        own = Metadata.of(x).conformed(x.detach().clone())
        return own.requires_grad_(x.requires_grad)

    arguments = tree_map_only(torch.Tensor, copy, arguments)
    inputs, results = tensors_in(arguments), tensors_in(run(arguments))
    heads = [x for x in results if x.requires_grad]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, dtype=x.dtype, generator=generator) for x in heads]
    wanted = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(heads, wanted, weights, materialize_grads=True) if heads else ()
    return results, inputs, gradients


def is_compared(info, sample):
    def function(x, arguments, keywords):
        return info.op(x, *arguments, **keywords)

    arguments = sample.input, sample.args, sample.kwargs
    if not all(is_plain(x) for x in tensors_in(arguments)):
        return False
    try:
        compiled = traced(function, arguments)
    except UnsupportedError:
        return False
    if compiled:
        expected = results_and_gradients(lambda given: function(*given), arguments)
        actual = results_and_gradients(lambda given: compiled(tensors_in(given)), arguments)
        limits = {"rtol": 1e-6, "atol": 1e-8, "equal_nan": True}
        torch.testing.assert_close(
            actual, expected, **limits, msg=lambda x: f"{x}\n{info.name}: {sample}"
        )
    return bool(compiled)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_samples(shard, dtype):
    # Imported late, since it takes seconds.
    from torch.testing._internal.common_methods_invocations import op_db  # noqa: PLC0415

    compared = 0
    for info in op_db[shard::SHARDS]:
        if info.supports_dtype(dtype, "cpu") and not info.name.startswith(NEED_REAL_TENSORS):
            has_gradient = dtype.is_floating_point and info.supports_autograd
            samples = list(info.sample_inputs("cpu", dtype, requires_grad=has_gradient))
            compared += sum(
                is_compared(info, x) for x in samples[:: len(samples) // MAX_SAMPLES + 1]
            )
    assert compared > 20
