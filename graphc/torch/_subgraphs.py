"""Traces a run of the nodes of Dynamo's graph, for the sizes and the modes of one call."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast

from graphc.torch._decompositions import DECOMPOSITIONS
from graphc.torch._names import module_of, name_of
from graphc.torch._trace import Metadata, Trace, UnsupportedError, leaves, replaced
from graphc.torch._tracing import Tracer, is_plain

Environment = dict[fx.Node, Any]

CHECKPOINT = torch.ops.higher_order.tag_activation_checkpoint
# These give no tensor, and do nothing that a trace would miss.
_STATEMENTS = operator.setitem, torch._C._set_grad_enabled, _enter_autocast, _exit_autocast
_NUMBERS = int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size
_OWN_AUTOGRAD = "torch._C._functorch", "torch._functorch", "torch.autograd"


class UntraceableError(UnsupportedError):
    def __init__(self, node: fx.Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class Slot(NamedTuple):
    """Stands for one of a trace's outputs."""

    number: int


class Subgraph(NamedTuple):
    trace: Trace
    results: Mapping[fx.Node, Any]  # what later nodes read, with Slots for its tensors
    ends_with_grad: bool


def why_opaque(node: fx.Node) -> str | None:
    """Why PyTorch must run the node, if that is known without tracing it."""
    target, example = node.target, node.meta.get("example_value")
    if target is CHECKPOINT or target in _STATEMENTS:
        return None
    if isinstance(target, torch._ops.HigherOrderOperator):
        return "it has code of its own"
    if (getattr(target, "__module__", None) or "").startswith(_OWN_AUTOGRAD):
        return "it calls autograd"
    if target in ("requires_grad_", "retain_grad", "backward") or (
        target is getattr and node.args[1] in ("grad", "_base")
    ):
        return "it calls autograd"
    if not leaves([example], torch.Tensor) and not isinstance(example, _NUMBERS):
        return "it has a side effect"
    return None


def trace_nodes(nodes: Sequence[fx.Node], given: Environment) -> Subgraph:
    """`given` has what they read from earlier nodes. Its tensors become the trace's inputs."""
    tracer, inside = Tracer(), set(nodes)
    grad_mode = torch.is_grad_enabled()
    # Inference mode would keep composite operators whole. Leaving it also restores the other modes.
    with torch.inference_mode(False), torch.set_grad_enabled(grad_mode):
        fakes = {x: _faked(tracer, x, item, inside) for x, item in given.items()}
        _evaluate(tracer, nodes, fakes)
        ends_with_grad = torch.is_grad_enabled()
        tensors: list[torch.Tensor] = []

        def slot(tensor: torch.Tensor) -> Slot:
            tensors.append(tensor)
            return Slot(len(tensors) - 1)

        leaving = [node for node in nodes if not inside.issuperset(node.users)]
        results = {node: replaced(fakes[node], torch.Tensor, slot) for node in leaving}
        return Subgraph(tracer.finish(tensors), results, ends_with_grad)


def _faked(tracer: Tracer, node: fx.Node, item: Any, inside: set[fx.Node]) -> Any:
    def fake(tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor) or _intercepts(tensor):
            first = min(user for user in node.users if user in inside)
            kind = type(tensor).__name__
            raise UntraceableError(first, f"it reads a {kind} that is not a plain tensor")
        return tracer.add_input(tensor, name_of(node), Metadata.of(tensor))

    return replaced(item, torch.Tensor, fake)


def _intercepts(tensor: torch.Tensor) -> bool:
    """Whether its class sees operators. Where Dynamo inlines `__torch_function__`, that is off."""
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return False
    dispatches = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    return bool(dispatches or torch.overrides.has_torch_function([tensor]))


def _evaluate(tracer: Tracer, nodes: Sequence[fx.Node], fakes: Environment) -> None:
    """A region of autocast has to lie wholly within a trace, or wholly outside."""
    regions: list[fx.Node] = []
    node = nodes[0]
    try:
        with tracer.recording():
            try:
                for node in nodes:
                    if node.target is _exit_autocast and node.args[0] not in regions:
                        raise UnsupportedError("it leaves autocast")
                    _evaluate_node(tracer, node, fakes)
                    if node.target is _enter_autocast:
                        regions.append(node)
                    elif node.target is _exit_autocast:
                        regions.pop()
            finally:
                for entry in reversed(regions):
                    _exit_autocast(fakes[entry])
    except UnsupportedError as error:
        raise UntraceableError(node, str(error)) from None
    except RuntimeError as error:  # if the user is at fault, PyTorch will raise it again
        raise UntraceableError(node, "it cannot run on fake tensors") from error
    if regions:
        raise UntraceableError(regions[0], "it enters autocast")


def _evaluate_node(tracer: Tracer, node: fx.Node, fakes: Environment) -> None:
    tracer.module = module_of(node)
    if node.target is CHECKPOINT:
        body, *arguments = fx.node.map_arg(node.args, fakes.__getitem__)
        with tracer.checkpointing():
            fakes[node] = _evaluate_body(tracer, body, arguments)
    elif parts := DECOMPOSITIONS.get(node.target):
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), fakes.__getitem__)
        fakes[node] = parts(*arguments, **keywords)
    else:
        fakes[node] = run_node(node, fakes)
    for tensor in leaves([fakes[node]], torch.Tensor):
        tracer.check_history(tensor)


def _evaluate_body(tracer: Tracer, body: fx.GraphModule, arguments: Sequence[Any]) -> Any:
    fakes = dict(zip(body.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in body.graph.nodes:
        if node.op.startswith("call"):
            if reason := why_opaque(node):
                raise UnsupportedError(reason)
            _evaluate_node(tracer, node, fakes)
        elif node.op != "placeholder":
            fakes[node] = run_node(node, fakes)
    return fakes[body.graph.output_node()]


def run_node(node: fx.Node, environment: Environment) -> Any:
    arguments, keywords = (
        fx.node.map_arg(x, environment.__getitem__) for x in (node.args, node.kwargs)
    )
    match node.op:
        case "call_function":
            return node.target(*arguments, **keywords)
        case "call_method":
            return getattr(arguments[0], node.target)(*arguments[1:], **keywords)
        case "output":
            return arguments[0]
    member = operator.attrgetter(node.target)(node.graph.owning_module)
    return member if node.op == "get_attr" else member(*arguments, **keywords)
