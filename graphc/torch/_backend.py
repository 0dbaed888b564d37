"""The entry point by which `torch.compile` finds graphc."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from graphc.torch._graphs import CompiledGraph
from graphc.torch._models import model_for


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode is not None:
        raise ValueError(f"mode={mode!r} is Inductor's. graphc takes only `options`.")
    return CompiledGraph(module, model_for(options)).__call__
