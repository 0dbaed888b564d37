"""Runs a graph that Dynamo has captured.

Nothing is compiled until the graph is called, since only then are its sizes known. It runs as
subgraphs, each traced for those sizes, between the nodes that cannot be traced. PyTorch runs these.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from graphc._support.cache import LruCache
from graphc.torch._execution import CompiledTrace
from graphc.torch._models import CompiledModel
from graphc.torch._names import inherit_names, name_of, note_input_names
from graphc.torch._partitioning import Fallback, schedule
from graphc.torch._saving import preserve
from graphc.torch._scalars import hoist_floats
from graphc.torch._subgraphs import (
    CHECKPOINT,
    Environment,
    Slot,
    Subgraph,
    UntraceableError,
    run_node,
    trace_nodes,
    why_opaque,
)
from graphc.torch._trace import leaves, replaced
from graphc.torch._tracing import DEVICE_TYPES

_MAX_SHAPES = 32  # for which one subgraph stays compiled
_MAX_NAMED = 8  # of the operators in a warning


class FallbackWarning(UserWarning):
    """PyTorch runs some operators of a compiled model, in memory that no plan counts."""

    __module__ = "graphc.torch"


@dataclass(eq=False)
class _Run:
    """Consecutive nodes: one that PyTorch runs, or several to be traced."""

    nodes: Sequence[fx.Node]
    is_traced: bool

    def __post_init__(self) -> None:
        inside = set(self.nodes)
        operands = (x for node in self.nodes for x in node.all_input_nodes)
        self.inputs = list(dict.fromkeys(x for x in operands if x not in inside))
        self.dying = [x for x in self.inputs if max(x.users) in inside]
        self.compiled = LruCache[tuple[Subgraph, CompiledTrace]](_MAX_SHAPES, lambda _: 1)


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, model: CompiledModel) -> None:
        self._module, self._model = module, model
        self._fallbacks: dict[Fallback, None] = {}
        self._warned: set[str] = set()
        self._regions: dict[fx.Node, CompiledGraph] = {}
        note_input_names(module.graph)
        graph, hoisted = module.graph, hoist_floats(module.graph)
        self._inputs, self._output = graph.find_nodes(op="placeholder"), graph.output_node()
        self._attributes = [node for node in graph.nodes if node.op == "get_attr"]
        calls = [node for node in graph.nodes if node.op.startswith("call")]
        reasons = {x: reason for x in calls if x not in hoisted and (reason := why_opaque(x))}
        for node, reason in reasons.items():
            self._note(node, reason)
        self._runs = _runs(calls, {*hoisted, *reasons})

    def __call__(self, *arguments: Any) -> Any:
        environment = dict(zip(self._inputs, arguments, strict=True))
        environment |= {node: run_node(node, environment) for node in self._attributes}
        pending = self._runs[::-1]
        while pending:
            run = pending.pop()
            try:
                self._execute(run, environment)
            except UntraceableError as error:
                self._note(error.node, str(error))
                parts = _runs(run.nodes, {error.node})
                self._runs = [x for old in self._runs for x in (parts if old is run else [old])]
                pending += reversed(parts)
                continue
            for node in run.dying:
                del environment[node]
        self._warn()
        return run_node(self._output, environment)

    def _execute(self, run: _Run, environment: Environment) -> None:
        if run.is_traced:
            reason = self._run_traced(run, environment)
            if reason is None:
                return
            self._note(run.nodes[0], reason)
        for node in run.nodes:
            preserve(_destinations(node, environment))
            evaluate = self._run_checkpoint if node.target is CHECKPOINT else run_node
            environment[node] = evaluate(node, environment)

    def _run_checkpoint(self, node: fx.Node, environment: Environment) -> Any:
        """A region that cannot be traced whole is a graph of its own.

        The node is meant only to be traced: run as it is, it recomputes with other random numbers.
        """
        body, *arguments = fx.node.map_arg(node.args, environment.__getitem__)
        if node not in self._regions:
            inherit_names(body.graph, node.args[1:])
            self._regions[node] = CompiledGraph(body, self._model)
        region = torch.compiler.disable(self._regions[node].__call__)
        return checkpoint(region, *arguments, use_reentrant=False)

    def _run_traced(self, run: _Run, environment: Environment) -> str | None:
        """Or else says why PyTorch must run all of it this time."""
        if (
            torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad._current_level >= 0
        ):
            return "it runs under a transform of torch.func"
        given = [environment[node] for node in run.inputs]
        key = _modes(), *map(_description, given)
        subgraph, compiled = run.compiled.get(key, lambda: self._compile(run, given))
        inputs = leaves(given, torch.Tensor)
        if compiled.writes_to_alias(inputs):
            return "it writes to an input that overlaps another"
        outputs = compiled(inputs)
        environment |= replaced(subgraph.results, Slot, lambda slot: outputs[slot.number])
        torch.set_grad_enabled(subgraph.ends_with_grad)
        return None

    def _compile(self, run: _Run, given: Sequence[Any]) -> tuple[Subgraph, CompiledTrace]:
        subgraph = trace_nodes(run.nodes, dict(zip(run.inputs, given, strict=True)))
        scheduled = schedule(subgraph.trace)
        self._fallbacks |= dict.fromkeys(scheduled.fallbacks)
        return subgraph, CompiledTrace(scheduled, lambda x: self._model.compile(x, self._fallbacks))

    def _note(self, node: fx.Node, reason: str) -> None:
        """A node that has no tensor, such as a change of mode, takes no memory.

        A checkpointed region names its own.
        """
        examples = [x.meta.get("example_value") for x in (node, *node.all_input_nodes)]
        if leaves(examples, torch.Tensor) and node.target is not CHECKPOINT:
            self._fallbacks[Fallback(_operator(node), name_of(node), reason)] = None

    def _warn(self) -> None:
        new = {x.operator: x for x in reversed(self._fallbacks) if x.operator not in self._warned}
        if new:
            self._warned.update(new)
            named = [f"{x.operator} in {x.layer!r} ({x.reason})" for x in reversed(new.values())]
            more = [f"{len(named) - _MAX_NAMED} more"] * (len(named) > _MAX_NAMED)
            message = (
                "graphc leaves these operators to PyTorch, so no plan or budget covers their "
                f"memory: {'; '.join([*named[:_MAX_NAMED], *more])}."
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)


def _runs(nodes: Sequence[fx.Node], opaque: set[fx.Node]) -> list[_Run]:
    cuts = {0, len(nodes)}
    for position, node in enumerate(nodes):
        if node in opaque:
            cuts.update((position, position + 1))
        # A hook has to see the gradient from all of a tensor's readers, even the earlier ones.
        if any(_is_hook(user) and user.args[0] is node for user in node.users):
            cuts.add(position + 1)
    return [_Run(nodes[a:b], nodes[a] not in opaque) for a, b in pairwise(sorted(cuts))]


def _operator(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_hook(node: fx.Node) -> bool:
    return _operator(node) == "register_hook"


def _destinations(node: fx.Node, environment: Environment) -> list[torch.Tensor]:
    """What it writes to, going by PyTorch's names, such as `_foreach_add_`."""
    name = _operator(node)
    is_in_place = name == "setitem" or (name.endswith("_") and not name.endswith("__"))
    written = [*node.args[: int(is_in_place)], node.kwargs.get("out")]
    tensors = leaves(fx.node.map_arg(written, environment.__getitem__), torch.Tensor)
    return [x for x in tensors if torch._C._has_storage(x)]


def _modes() -> object:
    """All that a trace depends on, besides its inputs."""
    casts = (torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in DEVICE_TYPES)
    return torch.is_grad_enabled(), torch.get_default_dtype(), *casts


def _description(item: Any) -> object:
    if isinstance(item, torch.Tensor):
        strides = item.stride() if item.layout is torch.strided else None
        flags = item.requires_grad, item.is_leaf, item.is_conj(), item.is_neg()
        return type(item), item.shape, strides, item.dtype, item.device, flags
    if isinstance(item, list | tuple):
        return tuple(map(_description, item))
    # 0.0 equals -0.0, 1 equals 1.0, and NaN would never be found again.
    return repr(item) if isinstance(item, int | float) else item
