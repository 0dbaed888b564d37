"""The entry point by which `torch.compile` finds graphc."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo import config

from graphc.torch import _models
from graphc.torch._graphs import CompiledGraph

_DEFAULT_RECOMPILE_LIMIT = 8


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
