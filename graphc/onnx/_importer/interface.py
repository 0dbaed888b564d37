"""The inputs and outputs that a graph declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from graphc._files.access import FileName, expect
from graphc._frontend.checks import checked_shape
from graphc._frontend.operators.rules import UNKNOWN
from graphc._ir.types import Shape, Size
from graphc.onnx._files import opened
from graphc.onnx._importer.values import batch_size

GivenShapes = Mapping[str, Sequence[int | None]]


def read_metadata(name: FileName) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    with opened(name) as model:
        groups = {"input": inputs_of(model.graph), "output": model.graph.output}
        return {
            f"{role}_tensor_data": [(value.name, _declared_shape(value)) for value in values]
            for role, values in groups.items()
        }


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their initializers among the inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def _declared_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(max(axis.dim_value, UNKNOWN) for axis in value.type.tensor_type.shape.dim)


def has_open_batch(graph: onnx.GraphProto) -> bool:
    """Whether the file leaves the first size of its inputs open, and fixes that of none."""
    return {size for x in inputs_of(graph) for size in _declared_shape(x)[:1]} == {UNKNOWN}


def numpy_type(element_type: int) -> np.dtype[Any]:
    expect(element_type in onnx.helper.get_all_tensor_dtypes(), f"it has the type {element_type}")
    return onnx.helper.tensor_dtype_to_np_dtype(element_type)


def input_shapes(graph: onnx.GraphProto, given: GivenShapes) -> dict[str, Shape]:
    inputs = inputs_of(graph)
    names = [value.name for value in inputs]
    for name in given:
        expect(name in names, f"a shape is given for {name!r}, but its inputs are {names}")
    return {x.name: _input_shape(x, given) for x in inputs if x.type.HasField("tensor_type")}


def _input_shape(value: onnx.ValueInfoProto, given: GivenShapes) -> Shape:
    """An open first size is a batch size, and any other open size is unknown."""
    name, declared = value.name, _declared_shape(value)
    axes = value.type.tensor_type.shape.dim
    is_empty = any(axis.HasField("dim_value") and axis.dim_value == 0 for axis in axes)
    expect(not is_empty, f"its input {name!r} is empty")
    has_rank = value.type.tensor_type.HasField("shape")
    expect(has_rank or name in given, f"its input {name!r} has no shape, so give one")
    sizes: list[Size] = list(declared)
    if name in given:
        own = checked_shape(name, [size or UNKNOWN for size in given[name]]) or ()
        declared = declared if has_rank else own
        pairs = list(zip(own, declared, strict=False))
        fits = len(own) == len(declared) and all(a == b or UNKNOWN in (a, b) for a, b in pairs)
        expect(fits, f"its input {name!r} has the shape {declared}, not {tuple(given[name])}")
        sizes = [first or second for first, second in pairs]
    if sizes and sizes[0] == UNKNOWN:
        sizes[0] = batch_size((axes[0].dim_param if has_rank else "") or name)
    return tuple(sizes)
