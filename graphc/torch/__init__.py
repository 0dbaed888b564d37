"""Plans for PyTorch's models. `torch.compile(model, backend="graphc")` needs no import of this."""

from functools import cache as _cache
from typing import Any as _Any

import torch as _torch
from torch.utils import _pytree

from graphc._compiler.budget import GivenBudget as _GivenBudget
from graphc._frontend.sizing import largest_batch as _largest_batch
from graphc._reports.plan import MemoryPlan as _MemoryPlan
from graphc.torch import _devices, _estimating, _models, _options, _origins
from graphc.torch._graphs import FallbackWarning

__all__ = ["FallbackWarning", "max_batch", "plan", "plans"]


def plan(
    model: _torch.nn.Module, /, *inputs: _Any, device: _Any = None, **options: _Any
) -> _MemoryPlan:
    """The plan of one step of `model(*inputs)`, with a backward pass unless gradients are off.

    The model and the inputs may be on the `meta` device. Nothing runs, and the model is unchanged.

    Args:
        device: What to plan for, such as "cuda", which need not be there. By default it is the
            device of the inputs, or for `meta` the CPU.
        options: Those of `torch.compile`: `memory_budget`, and the fields of `Optimizations`.

    Raises:
        MemoryBudgetError: If the step cannot fit the budget.
    """
    if not isinstance(model, _torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {model!r}")
    tensors = [x for x in _pytree.tree_leaves(inputs) if isinstance(x, _torch.Tensor)]
    place = _torch.device(device or (tensors[0].device if tensors else "cpu"))
    eager = getattr(model, "_orig_mod", model)  # of one that is compiled already
    checked, context = _options.checked_options(options), _devices.context_of(place)
    scheduled = _estimating.schedule_step(eager, inputs, _estimating.Modes.current(context))
    figures = _estimating.plan_step(scheduled, checked, context)
    origin = _origins.origin_of_step(scheduled, eager, inputs, checked, context)
    return _MemoryPlan._of(figures, origin)


def max_batch(
    model: _torch.nn.Module, /, *inputs: _Any, memory_budget: _GivenBudget, **options: _Any
) -> int:
    """The largest batch for which `plan` meets the budget.

    The batch is the first axis of each input that has the same size there as the first input. If
    the smallest batch does not fit, it raises MemoryBudgetError.
    """
    limit = _options.checked_options({"memory_budget": memory_budget}).limit
    if not isinstance(limit, int):
        raise ValueError(f"max_batch needs a size as its budget, not {memory_budget!r}")
    tensors = [x for x in _pytree.tree_leaves(inputs) if isinstance(x, _torch.Tensor) and x.ndim]
    if not tensors:
        raise ValueError("max_batch needs an input that has a batch axis")

    @_cache  # the search asks again for the batch that is tried first
    def total_bytes(batch: int, budget: _GivenBudget = "min") -> int:
        batched = _origins.with_batch(inputs, batch)
        settings = {"device": tensors[0].device, **options}
        return plan(model, *batched, memory_budget=budget, **settings).total_bytes

    try:
        total_bytes(1, None)
        skipped = 0
    except ValueError:  # batch norm refuses to train on one value for each channel
        skipped = 1
    count = _largest_batch(
        lambda count: total_bytes(skipped + count),
        lambda count: total_bytes(skipped + count, None),
        limit,
    )
    if count == 0:
        total_bytes(skipped + 1, limit)  # raises, and says why
    return skipped + max(count, 1)


def plans() -> list[_MemoryPlan]:
    """The plans that the compiled models of this process now use, oldest first.

    There is one for each graph at each set of shapes that it has been called with.
    """
    return _models.current_plans()
