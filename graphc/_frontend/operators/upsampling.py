"""UpSampling: the transpose of sum pooling, or a depthwise deconvolution."""

import functools
from collections.abc import Sequence
from typing import Literal

from graphc._composites.resizing import linear_window, upsample_linear, upsample_nearest
from graphc._frontend.operators.deconvolution import Deconvolution
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat
from graphc._ir.primitives.elementwise import add
from graphc._ir.types import Shape, capacity

# The CPU back end emits a loop nest for each of the scale * scale copies of an element.
LARGEST_SCALE = 256


@operator("UpSampling")
class UpSampling(Operator):
    """Makes images `scale` times as high and wide.

    `nearest` repeats elements. It takes any number of inputs, brings the others to the size that
    the first gets, and concatenates their channels or sums them.

    `bilinear` takes `data` and a `weight` of (channels, 1, k, k), where k is 2 * scale, less 1 for
    an odd scale. It is a depthwise Deconvolution, so it interpolates only if the weight is such a
    filter. `num_filter` must be the number of channels, or left out.
    """

    inputs = None
    keyword_inputs = ("data", "weight")
    initializers = (("weight", '["bilinear", {}]'),)

    scale: int
    num_filter: int = 0
    sample_type: Literal["nearest", "bilinear"]
    multi_input_mode: Literal["concat", "sum"] = "concat"
    workspace: int = 512

    def __post_init__(self) -> None:
        require(
            1 <= self.scale <= LARGEST_SCALE,
            f"scale must be from 1 to {LARGEST_SCALE}, not {self.scale}",
        )

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.keyword_inputs if self.sample_type == "bilinear" else ()

    def _deconvolution(self, channels: int) -> Deconvolution:
        window = linear_window(self.scale)
        return Deconvolution(
            kernel=window.kernel,
            stride=window.stride,
            pad=window.padding,
            num_filter=channels,
            num_group=channels,
        )

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if self.sample_type == "nearest":
            self._infer_nearest(inputs, outputs[0])
        elif inputs[0].value and (channels := capacity(_images(inputs[0])[1])):
            require(
                self.num_filter in (0, channels),
                f"num_filter={self.num_filter} must equal the data's {channels} channels",
            )
            self._deconvolution(channels).infer_shapes(inputs, outputs)

    def _infer_nearest(self, inputs: Sequence[PartialShape], output: PartialShape) -> None:
        operands = [*inputs, output]
        if not any(operand.value for operand in operands):
            return
        is_sum = self.multi_input_mode == "sum" or len(inputs) == 1
        shared_axes = 2 if is_sum else 1
        for operand in operands:
            for other in operands:
                shared = _images(other)[:shared_axes]
                operand.unify((*shared, *[UNKNOWN] * (4 - shared_axes)), "every input")

        height, width = (capacity(side) * self.scale for side in _images(inputs[0])[2:])
        channels = [_images(operand)[1] for operand in inputs]
        total = UNKNOWN if is_sum or UNKNOWN in channels else sum(channels)
        output.unify((UNKNOWN, total, height, width), "the output")
        for operand in inputs[1:]:
            rows, columns = map(capacity, _images(operand)[2:])
            if UNKNOWN not in (height, width, rows, columns):
                factor = height // rows
                require(
                    (rows * factor, columns * factor) == (height, width)
                    and factor <= LARGEST_SCALE,
                    f"one whole factor, of at most {LARGEST_SCALE}, must take an input of "
                    f"{rows}x{columns} to the output's {height}x{width}",
                )

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        if self.sample_type == "bilinear":
            data, weight = inputs
            return upsample_linear(data, weight, self.scale)
        height = capacity(context.output_shape[2])
        parts = [upsample_nearest(x, height // capacity(x.shape[2])) for x in inputs]
        return functools.reduce(add, parts) if self.multi_input_mode == "sum" else concat(parts, 1)


def _images(operand: PartialShape) -> Shape:
    shape = operand.value or (UNKNOWN,) * 4
    require(len(shape) == 4, "it takes and gives images of 4 axes")
    return shape
