"""The user's names for what Dynamo's graph holds."""

import re
from collections.abc import Sequence

from torch import fx

_CONTAINERS = {"_modules", "_parameters", "_buffers", "getattr", "L", "G"}


def is_standard(kind: type) -> bool:
    """Such a module is one layer. The operators in any other get names of their own."""
    return kind.__module__.startswith("torch.nn.") and kind.__name__ != "Sequential"


def module_of(node: fx.Node) -> tuple[str, bool]:
    """The path of the innermost module that ran the node, and whether that is a standard one."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    if not stack:
        return "", False
    source, kind = stack[-1]
    return ".".join(_parts(source)[1:]), isinstance(kind, type) and is_standard(kind)


def note_input_names(graph: fx.Graph) -> None:
    """Dynamo drops the sources of a graph's inputs once its back end has returned."""
    for node in graph.find_nodes(op="placeholder"):
        if source := getattr(node.meta.get("grapharg"), "source", None):
            is_member = any(x in source.name for x in ("._parameters", "._buffers", "._modules"))
            node.meta["graphc_name"] = ".".join(_parts(source.name)[is_member:])


def inherit_names(graph: fx.Graph, arguments: Sequence[fx.Node]) -> None:
    """For a graph that another one calls with these."""
    for node, argument in zip(graph.find_nodes(op="placeholder"), arguments, strict=True):
        node.meta["graphc_name"] = name_of(argument)


def name_of(node: fx.Node) -> str:
    """As `named_parameters` has it, for a parameter."""
    path = module_of(node)[0] if node.op != "placeholder" else ""
    return str(node.meta.get("graphc_name") or path or node.name)


def _parts(source: str) -> list[str]:
    """Of an expression such as L['self']._modules['head'].weight."""
    return [word for word in re.findall(r"[^\s.,'\"()\[\]]+", source) if word not in _CONTAINERS]
