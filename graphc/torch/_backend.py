"""The entry point by which `torch.compile` finds graphc."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import config, trace_rules, variables

from graphc.torch import _models
from graphc.torch._graphs import CompiledGraph

_DEFAULT_RECOMPILE_LIMIT = 8


def _isinstance(obj: Any, target_type: Any) -> Any:
    """`torch.jit.isinstance`, in a form that Dynamo can trace."""
    if target_type is torch.Tensor:
        return isinstance(obj, torch.Tensor)
    return torch._jit_internal._isinstance(obj, target_type)


# Dynamo would break the graph at each call, as in the decoders of MONAI's U-Nets.
_rules = trace_rules.get_torch_obj_rule_map()
if _rules.get(torch.jit.isinstance) is variables.SkipFunctionVariable:
    del _rules[torch.jit.isinstance]
    torch.compiler.substitute_in_graph(torch.jit.isinstance)(_isinstance)


class Backend:
    __name__ = "graphc"

    def __call__(
        self,
        module: fx.GraphModule,
        examples: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        if mode is not None:
            raise ValueError(f"mode={mode!r} is Inductor's. graphc takes only `options`.")
        # After a graph break, each width of a block is a variant of its code. Dynamo would run
        # those beyond its limit eagerly, outside any budget.
        if config.recompile_limit == _DEFAULT_RECOMPILE_LIMIT:
            config.recompile_limit = config.accumulated_recompile_limit
        return CompiledGraph(module, _models.model_for(options)).__call__

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        _models.forget_all()


backend = Backend()
