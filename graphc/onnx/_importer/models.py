"""Makes a Symbol and its arrays of a file.

A Symbol can be bound at other sizes than it declares. That suits most networks, but would give
wrong values where pads or slices were worked out for the file's sizes. Those networks check them.
"""

from collections.abc import Callable, Mapping, Sequence

import onnx

from backends.sizes import Leading, Shape, Size, Varying
from graphc._files.access import FileName, FormatError
from graphc._network.building import assemble_layer, substitute
from graphc._network.layers import Entry, variables, walk
from graphc._network.volumes import without_storage
from graphc._operators.slots import UNKNOWN
from graphc.context import cpu
from graphc.ndarray import NDArray, array
from graphc.onnx._files import completed, opened
from graphc.onnx._importer.interface import GivenShapes, input_shapes
from graphc.onnx._importer.pytorch import buffer_names
from graphc.onnx._importer.training import annotate
from graphc.onnx._importer.translation import translate
from graphc.onnx._importer.values import Tensor
from graphc.symbol import Symbol

Params = dict[str, NDArray]


def import_file(name: FileName, given: GivenShapes) -> tuple[Symbol, Params, Params]:
    with opened(name) as stored:
        model = completed(stored, name)
        shapes = input_shapes(model.graph, given)
        outputs, made = translate(model, shapes)
        fixed_axes = _built_in_axes(model, shapes, outputs)
    outputs = substitute(outputs, {x.entry.layer: _checked(x, fixed_axes) for x in made.inputs})
    annotate(outputs, made, buffer_names(model))
    held = made.constants
    arguments, states = (
        {x.name: array(held[x].cells, cpu(), held[x].cells.dtype) for x in group if x in held}
        for group in variables(walk(without_storage(outputs)))
    )
    return Symbol(outputs), arguments, states


def _built_in_axes(
    model: onnx.ModelProto, shapes: Mapping[str, Shape], outputs: Sequence[Entry]
) -> slice:
    """Of the inputs: the first, the others, all or none."""

    def matters(opened_up: Callable[[Shape], Shape]) -> bool:
        general = {name: shape and opened_up(shape) for name, shape in shapes.items()}
        try:
            others = outputs if general == shapes else translate(model, general)[0]
        except FormatError:
            return True
        own, other = ([(x.name, x.attributes) for x in walk(ends)] for ends in (outputs, others))
        return own != other

    has_batch = matters(lambda shape: (_as_batch(shape[0]), *shape[1:]))
    has_others = matters(lambda shape: (shape[0], *(UNKNOWN for _ in shape[1:])))
    return slice(0 if has_batch else 1, None if has_others else 1)


def _as_batch(rows: Size) -> Size:
    return Varying.of(Leading(f"{rows} rows", rows)) if isinstance(rows, int) else rows


def _checked(x: Tensor, axes: slice) -> Entry:
    """The same cells, through layers that refuse other sizes: each may change only one."""
    entry = x.entry
    for axis, size in list(enumerate(x.shape))[axes]:
        if isinstance(size, int) and size != UNKNOWN:
            name = f"{x.entry.layer.name}/size_{axis}_fixed_at_import"
            codes = tuple(size if own == axis else 0 for own in range(len(x.shape)))
            entry = Entry(assemble_layer("Reshape", name, [entry], {"shape": codes}, {}), 0)
    return entry
