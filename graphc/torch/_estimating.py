"""Plans a model's step without running it, on a copy whose tensors are fake."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from graphc._reports.figures import Figures
from graphc.base import MXNetError
from graphc.context import Context
from graphc.torch._names import is_standard
from graphc.torch._options import Options
from graphc.torch._partitioning import schedule
from graphc.torch._planning import Planner
from graphc.torch._trace import Metadata, Trace, UnsupportedError
from graphc.torch._tracing import Tracer
from graphc.torch._translation import Partition


def plan_step(
    model: torch.nn.Module, inputs: Sequence[Any], options: Options, context: Context
) -> Figures:
    """Where PyTorch runs some operators, this is the plan of the part with the largest arena.

    The other parts count with their arrays, and their arenas if no budget makes them share.
    """
    with _casting_as_on(context):
        scheduled = schedule(_trace(model, inputs))
    partitions = [step for step in scheduled.steps if isinstance(step, Partition)]
    if not partitions:
        raise MXNetError(f"{type(model).__name__} has no operator that graphc runs.")
    planners = {x: Planner(x, options, context) for x in partitions}
    held = {x: x.metadata.span_bytes for own in partitions for x in (*own.inputs, *own.outputs)}
    trained = {x for own in partitions for x in own.requests(own.all_heads) if x.is_parameter}

    def other_bytes(own: Partition) -> int:
        others = held.keys() - {*own.inputs, *own.outputs}
        return sum(held[x] * (1 + (x in trained)) for x in others)

    plans = [planners[x].plan(x.all_heads, other_bytes(x), is_checked=False) for x in partitions]
    largest = max(plans, key=lambda plan: plan.figures([]).total_bytes)
    largest.budget.check(largest.executable)
    if options.limit is None and trained:
        arena_bytes = sum(x.executable.arena_bytes for x in plans if x is not largest)
        own = largest.partition
        largest = planners[own].plan(own.all_heads, other_bytes(own) + arena_bytes)
    return largest.figures(scheduled.fallbacks)


def _casting_as_on(context: Context) -> AbstractContextManager[object]:
    """The fake tensors are the CPU's, which autocast for a card would pass over."""
    if context.device_type != "gpu" or not torch.is_autocast_enabled("cuda"):
        return nullcontext()
    casting: AbstractContextManager[object] = torch.autocast(
        "cpu", torch.get_autocast_dtype("cuda")
    )
    return casting


def _trace(model: torch.nn.Module, inputs: Sequence[Any]) -> Trace:
    tracer = Tracer(only_estimates=True)

    def fake(name: str, tensor: torch.Tensor) -> torch.Tensor:
        metadata = Metadata.of(tensor)._replace(device=torch.device("cpu"))
        return tracer.add_input(tensor, name, metadata)

    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        # A copy, since a forward pass may store what it computes, which would be fake.
        fakes = {id(tensor): fake(name, tensor) for tensor, name in _tensors_of(model).items()}
        twin = copy.deepcopy(model, fakes)
        _follow_modules(twin, tracer)
        arguments = tree_map_only(torch.Tensor, partial(fake, "input"), inputs)
        try:
            with tracer.recording():
                results = twin(*arguments)
        except UnsupportedError as error:
            place = tracer.module[0] or type(model).__name__
            raise MXNetError(
                f"Cannot plan {place!r} without running it, since {error}. Compile the model, run "
                "a step, and call graphc.torch.plans()."
            ) from None
        except RuntimeError as error:
            place = tracer.module[0] or type(model).__name__
            raise MXNetError(f"Cannot plan {place!r}: {error}") from error
        return tracer.finish([x for x in tree_leaves(results) if isinstance(x, torch.Tensor)])


def _tensors_of(model: torch.nn.Module) -> dict[torch.Tensor, str]:
    """Plain attributes too, such as the weight that `weight_norm` leaves, which has a history."""
    names = {tensor: name for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    for path, module in model.named_modules():
        for name, member in vars(module).items():
            if isinstance(member, torch.Tensor):
                names.setdefault(member, f"{path}.{name}".lstrip("."))
    return names


def _follow_modules(model: torch.nn.Module, tracer: Tracer) -> None:
    outer = []

    def enter(path: str, module: torch.nn.Module, _: object) -> None:
        outer.append(tracer.module)
        tracer.module = path, is_standard(type(module))

    def leave(*_: object) -> None:
        tracer.module = outer.pop()

    for path, module in model.named_modules():
        module.register_forward_pre_hook(partial(enter, path))
        module.register_forward_hook(leave)
