"""What PyTorch's exporters tell of their initializers. To ONNX those are all just constants."""

import re

import onnx

_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_ATTRIBUTE_PATH = re.compile(r"[\w.]+")
_GENERATED = re.compile(r"(_v_)?\d+|.*_output_\d+")  # by the exporter, or a tool that ran after it


def parameter_names(model: onnx.ModelProto) -> set[str]:
    """Those known to be a module's own. The tracing exporter cannot tell buffers from them."""
    if _is_traced(model):
        names = (x.name for x in model.graph.initializer)
        return {x for x in names if _ATTRIBUTE_PATH.fullmatch(x) and not _GENERATED.fullmatch(x)}
    return _of_kind(model, "PARAMETER")


def buffer_names(model: onnx.ModelProto) -> set[str]:
    """With the statistics of a norm that is written as arithmetic, which their names give away."""
    names = merged_names(model).union(x.name for x in model.graph.initializer)
    statistics = {x for x in names if x.endswith(("running_mean", "running_var"))}
    return statistics | _of_kind(model, "BUFFER", "CONSTANT_TENSOR")


def merged_names(model: onnx.ModelProto) -> set[str]:
    """The tracing exporter stores equal parameters once, and names the others by an Identity.

    Tied parameters need none, since they have one name.
    """
    if not _is_traced(model):
        return set()
    stored = {x.name for x in model.graph.initializer}
    copies = (x for x in model.graph.node if re.fullmatch(r"Identity_\d+", str(x.name)))
    return {name for x in copies if stored.issuperset(x.input) for name in x.output}


def _is_traced(model: onnx.ModelProto) -> bool:
    """Both exporters give the same producer, but the newer one has its own names for nodes."""
    is_newer = any(str(node.name).startswith("node_") for node in model.graph.node)
    return model.producer_name == "pytorch" and not is_newer


def _of_kind(model: onnx.ModelProto, *kinds: str) -> set[str]:
    return {
        value.name
        for value in (*model.graph.value_info, *model.graph.input)
        if any(entry.key == _KIND and entry.value in kinds for entry in value.metadata_props)
    }
