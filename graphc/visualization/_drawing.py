"""A network as a Graphviz graph, in MXNet's colours."""

import importlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from graphc._frontend.network.layers import Layer
from graphc._frontend.operators.arrangement import Concat, Flatten, Reshape
from graphc._frontend.operators.convolution import Convolution, FullyConnected
from graphc._frontend.operators.elementwise import Activation
from graphc._frontend.operators.normalization import BatchNorm
from graphc._frontend.operators.pooling import Pooling
from graphc._support.text import printable
from graphc.symbol import Symbol
from graphc.visualization._outline import Outline, crossed

# Without MXNet's fixedsize these are least sizes, so that a long name fits its box.
_BOX = {"shape": "box", "width": "1.3", "height": "0.8034", "style": "filled"}


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: Mapping[str, DTypeLike] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph` of the layers, with the inputs at the bottom.

    With `shape` or `dtype`, which describe the inputs by name, each edge shows its tensor's shape
    less the batch, or its type. `node_attrs` are Graphviz attributes for every layer.
    """
    graphviz = _import_graphviz()
    outline = Outline(symbol, shape)
    dtypes = {} if dtype is None else outline.dtypes(dtype)
    weights = outline.parameters | outline.states
    nodes = _node_names([x for x in outline.layers if not (hide_weights and x in weights)])

    drawing = graphviz.Digraph(name=graphviz.escape(title), format=save_format)
    for layer, node in nodes.items():
        label, colour = _label_and_colour(layer)
        if layer in weights:
            drawing.node(node, label)
        else:
            attributes = {**_BOX, **(node_attrs or {}), "label": label, "fillcolor": colour}
            drawing.node(node, **attributes | ({} if layer.operator else {"shape": "oval"}))
    for layer, node in nodes.items():
        for entry in layer.inputs:
            if entry.layer not in nodes:
                continue
            batch_axes = 0 if entry.layer in weights else 1
            label = "" if shape is None else crossed(outline.shapes[entry][batch_axes:])
            label += f"({dtypes[entry]})" if dtypes else ""
            # Graphviz puts an edge's tail on top, so each runs backwards and is drawn reversed.
            drawing.edge(node, nodes[entry.layer], label, dir="back", arrowtail="open")
    return drawing


def _import_graphviz() -> Any:
    try:
        return importlib.import_module("graphviz")
    except ImportError as error:
        raise ImportError(
            "plot_network needs the Python package graphviz: pip install graphviz. "
            "Rendering its result also needs Graphviz's program dot."
        ) from error


def _node_names(layers: Sequence[Layer]) -> dict[Layer, str]:
    """A layer's own name where that is a plain word and unique, so that callers can add to it."""
    uses = Counter(layer.name for layer in layers)
    return {
        layer: layer.name
        if uses[layer.name] == 1 and re.fullmatch(r"\w+", layer.name, re.ASCII)
        else f"layer {number}"
        for number, layer in enumerate(layers)
    }


def _label_and_colour(layer: Layer) -> tuple[str, str]:
    name = _as_text(layer.name)
    match layer.operator:
        case None:
            return name, "#8dd3c7"
        case Convolution(kernel=kernel, stride=stride, num_filter=filters):
            return rf"Convolution\n{_window(kernel, stride)}, {filters}", "#fb8072"
        case FullyConnected(num_hidden=hidden):
            return rf"FullyConnected\n{hidden}", "#fb8072"
        case Activation(act_type=function):
            return rf"Activation\n{function}", "#ffffb3"
        case BatchNorm():
            return name, "#bebada"
        case Pooling(pool_type=statistic, global_pool=is_global, kernel=kernel, stride=stride):
            window = "global" if is_global else _window(kernel, stride)
            return rf"Pooling\n{statistic}, {window}", "#80b1d3"
        case Concat() | Flatten() | Reshape():
            return name, "#fdb462"
        case _:
            return name, "#fccde5"


def _window(kernel: Sequence[int], stride: Sequence[int]) -> str:
    return f"{crossed(kernel)}/{crossed(stride) or 1}"


def _as_text(name: str) -> str:
    """Graphviz would read escapes, HTML, entities and the fields of a record in a label."""
    return re.sub(r"[\\<>{}|]", r"\\\g<0>", printable(name)).replace("&", "&amp;")
