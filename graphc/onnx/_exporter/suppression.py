"""Writes the suppression of overlapping boxes, by ONNX's NonMaxSuppression.

That gives a list whose length depends on the data, which is brought back to a fixed shape.
"""

from collections.abc import Sequence
from functools import partial
from math import inf

import numpy as np

from graphc._composites.boxes import as_centres, as_corners, fields_of, joined
from graphc._composites.math import truncated
from graphc._composites.padding import pad_axis
from graphc._composites.sorting import top_k
from graphc._frontend.operators.box_selection import NonMaxSuppression
from graphc._frontend.operators.definition import Expansion
from graphc._frontend.operators.suppression import BoxNMS
from graphc._ir.attributes import IndexMode
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, along, assign, narrow, reshape
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import (
    coordinates,
    equal,
    greater,
    maximum,
    select,
    subtract,
)
from graphc._ir.primitives.indexing import gather
from graphc._ir.types import TensorType, capacity, product
from graphc.onnx._exporter.nodes import onnx_nodes, rule
from graphc.onnx._exporter.writer import Writer


@rule(NonMaxSuppression.saved_name)
def _selected_rows(layer: NonMaxSuppression, context: Expansion, *inputs: Node) -> Sequence[Node]:
    def write(writer: Writer, *operands: str) -> list[str]:
        limits = [x for x in (layer.iou_threshold, layer.score_threshold) if x is not None]
        rows = writer.add(
            "NonMaxSuppression",
            *operands,
            writer.constant([layer.max_output_boxes_per_class]),
            *(writer.constant([limit], np.float32) for limit in limits),
            center_point_box=int(layer.center_point_box),
        )
        filler = writer.add("Expand", writer.constant(-1), writer.shape(context.output_shape))
        both, count = writer.add("Concat", rows, filler, axis=0), context.output_shape[0]
        return [writer.add("Slice", both, writer.constant([0]), writer.size(count))]

    narrow = [convert(x, "float32") for x in inputs]
    (rows,) = onnx_nodes(write, narrow, TensorType(context.output_shape, "int64"))
    return [convert(rows, context.output_dtype)]


def _fields(boxes: Node, start: int, count: int = 1) -> Node:
    return narrow(boxes, 2, start, count)


def _sorted_by(boxes: Node, keys: Node, count: int) -> tuple[Node, Node]:
    """The boxes with the highest keys, and those keys."""
    top = top_k(keys, 1, count, descending=True)
    return gather(boxes, reshape(top.indices, top.indices.shape[:2]), IndexMode.CLIP), top.values


@rule("_contrib_box_nms")
def _box_nms(layer: BoxNMS, context: Expansion, data: Node) -> Node | None:
    if layer.topk == 0 or layer.overlap_thresh < 0:  # ONNX takes no such threshold
        return None
    images = reshape(data, (product(data.shape[:-2]), *data.shape[-2:]))
    total, scores = capacity(data.shape[-2]), _fields(images, layer.score_index)
    takes_part = greater(scores, layer.valid_thresh)
    if layer.id_index >= 0:
        takes_part = select(
            equal(_fields(images, layer.id_index), layer.background_id), 0, takes_part
        )
    count = min(layer.topk, total) if layer.topk > 0 else total
    boxes, keys = _sorted_by(images, select(takes_part, scores, -inf), count)

    # Ranks stand in for scores, so that equal ones keep their order. A rank of 0 is left out.
    ranks = select(greater(keys, -inf), subtract(count, coordinates(1, keys)), 0)
    given = fields_of(_fields(boxes, layer.coord_start, 4))
    corners = as_corners(given) if layer.in_format == "center" else given
    # ONNX would turn an inverted box over.
    upright = joined([*corners[:2], *map(maximum, corners[:2], corners[2:])])
    by_class = layer.id_index >= 0 and not layer.force_suppress
    classes = [truncated(_fields(boxes, layer.id_index))] if by_class else []
    inputs = [convert(x, "float32") for x in (ranks, upright, *classes)]
    write = partial(_write_survival, min(layer.overlap_thresh, 1), count)
    (survives,) = onnx_nodes(write, inputs, TensorType(ranks.shape, "float32"))

    if layer.in_format != layer.out_format:
        fields = joined(as_centres(corners) if layer.out_format == "center" else corners)
        boxes = assign(boxes, along(boxes.shape, 2, Range(layer.coord_start, 4)), fields)
    kept, is_real = _sorted_by(boxes, convert(survives, data.dtype), count)
    filled = pad_axis(select(is_real, kept, -1), 1, 0, total - count, "constant", -1)
    return reshape(filled, data.shape)


def _write_survival(
    threshold: float, count: int, writer: Writer, ranks: str, corners: str, classes: str = ""
) -> list[str]:
    """1 for each box that survives, and 0 for the others."""
    zero, swap = writer.constant(0, np.float32), partial(writer.add, "Transpose", perm=(0, 2, 1))
    scores = swap(ranks)
    if classes:  # ONNX wants a row of scores for each class
        kinds = writer.add("Unsqueeze", writer.add("Unique", classes), writer.constant([1]))
        scores = writer.add("Where", writer.add("Equal", swap(classes), kinds), scores, zero)
    limits = writer.constant([count]), *(writer.constant([x], np.float32) for x in (threshold, 0))
    rows = writer.add("NonMaxSuppression", corners, scores, *limits)
    places = writer.add("Gather", rows, writer.constant([0, 2]), axis=1)
    one, shape = writer.constant([[1]], np.float32), writer.add("Shape", places, end=1)
    ones = writer.add("Expand", one, writer.add("Concat", shape, writer.constant([1]), axis=0))
    return [writer.add("ScatterND", writer.add("Mul", ranks, zero), places, ones)]
