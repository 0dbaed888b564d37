"""The PyTorch layers that torchvision would use, recorded as they are called."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Traced(NamedTuple):
    node: Any
    channels: int


class Layers:
    """Records layers in an FX graph, which runs as ordinary eager code."""

    def __init__(self, *, checkpoints: bool, spatial_dims: int = 2) -> None:
        self._checkpoints, self._suffix = checkpoints, f"{spatial_dims}d"
        self._graph, self._modules = fx.Graph(), nn.ModuleDict()

    def trace(self, function: Callable[..., Traced], channels: Sequence[int]) -> tuple[Any, int]:
        """A module that computes `function` of inputs with these channels, and its own channels."""
        outer = self._graph, self._modules
        self._graph, self._modules = fx.Graph(), nn.ModuleDict()
        result = function(
            *(Traced(self._graph.placeholder(f"x{n}"), c) for n, c in enumerate(channels))
        )
        self._graph.output(result.node)
        module = fx.GraphModule(self._modules, self._graph)
        self._graph, self._modules = outer
        return module, result.channels

    def _register(self, module: Any) -> str:
        name = f"layer{len(self._modules)}"
        self._modules[name] = module
        return name

    def _layer(self, module: Any, x: Traced, channels: int) -> Traced:
        return Traced(self._graph.call_module(self._register(module), (x.node,)), channels)

    def _call(self, function: Any, x: Traced, *arguments: Any) -> Traced:
        return Traced(self._graph.call_function(function, (x.node, *arguments)), x.channels)

    def _of_rank(self, namespace: Any, name: str) -> Any:
        """Such as `nn.Conv3d`."""
        return getattr(namespace, name + self._suffix)

    def convolve(
        self,
        x: Traced,
        filters: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        *,
        bias: bool = False,
    ) -> Traced:
        kind = self._of_rank(nn, "Conv")
        module = kind(x.channels, filters, size, stride, size // 2, groups=groups, bias=bias)
        return self._layer(module, x, filters)

    def enlarge(self, x: Traced, filters: int, *, bias: bool) -> Traced:
        """Doubles the sides."""
        module = self._of_rank(nn, "ConvTranspose")(x.channels, filters, 2, 2, bias=bias)
        return self._layer(module, x, filters)

    def normalize(self, x: Traced) -> Traced:
        return self._layer(self._of_rank(nn, "BatchNorm")(x.channels), x, x.channels)

    def normalize_instances(self, x: Traced) -> Traced:
        module = self._of_rank(nn, "InstanceNorm")(x.channels, affine=True)
        return self._layer(module, x, x.channels)

    def leaky_relu(self, x: Traced) -> Traced:
        return self._call(functional.leaky_relu_, x, 0.01)

    def relu(self, x: Traced) -> Traced:
        return self._call(torch.relu_, x)

    def concat(self, parts: Sequence[Traced]) -> Traced:
        if len(parts) == 1:
            return parts[0]
        node = self._graph.call_function(torch.cat, ([part.node for part in parts], 1))
        return Traced(node, sum(part.channels for part in parts))

    def add(self, x: Traced, y: Traced) -> Traced:
        return self._call(torch.add, x, y.node)

    def pool(self, x: Traced, kind: Literal["max", "avg"], size: int) -> Traced:
        """Halves the sides."""
        return self._call(self._of_rank(functional, f"{kind}_pool"), x, size, 2, (size - 1) // 2)

    def classify(self, x: Traced, classes: int) -> Traced:
        means = self._call(self._of_rank(functional, "adaptive_avg_pool"), x, 1)
        pooled = self._call(torch.flatten, means, 1)
        return self._layer(nn.Linear(x.channels, classes), pooled, classes)

    def checkpoint(self, function: Callable[..., Traced], inputs: Sequence[Traced]) -> Traced:
        """`function(*inputs)`, at a place where PyTorch's users recompute to save memory."""
        if not self._checkpoints:
            return function(*inputs)
        module, channels = self.trace(function, [x.channels for x in inputs])
        arguments = (self._graph.get_attr(self._register(module)), *(x.node for x in inputs))
        return Traced(
            self._graph.call_function(checkpoint, arguments, {"use_reentrant": False}), channels
        )
