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
from graphc._ir.types import Shape, capacities, capacity

# The CPU back end emits a loop nest for each of the scale * scale copies of an element.
LARGEST_SCALE = 256


@operator("UpSampling")
class UpSampling(Operator):
    """Makes each side of images or volumes `scale` times as long.

    `nearest` repeats elements. It takes any number of inputs, brings the others to the size that
    the first gets, and concatenates their channels or sums them.

    `bilinear` takes `data` and a `weight` of (channels, 1, k, k), with a third k for volumes. That
    is 2 * scale, less 1 for an odd scale. It is a depthwise Deconvolution, so it interpolates only
    if the weight is such a filter. `num_filter` must be the number of channels, or left out.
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

    def _deconvolution(self, channels: int, sides: int) -> Deconvolution:
        window = linear_window(self.scale, sides)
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
        elif (data := inputs[0].value) and (channels := capacity(_images(data)[1])):
            require(
                self.num_filter in (0, channels),
                f"num_filter={self.num_filter} must equal the data's {channels} channels",
            )
            self._deconvolution(channels, len(data) - 2).infer_shapes(inputs, outputs)

    def _infer_nearest(self, inputs: Sequence[PartialShape], output: PartialShape) -> None:
        operands = [*inputs, output]
        ranks = [len(_images(operand.value)) for operand in operands if operand.value]
        if not ranks:
            return
        require(len(set(ranks)) == 1, "it takes and gives either images or volumes")

        def shape_of(operand: PartialShape) -> Shape:
            return operand.value or (UNKNOWN,) * ranks[0]

        is_sum = self.multi_input_mode == "sum" or len(inputs) == 1
        shared_axes = 2 if is_sum else 1
        for operand in operands:
            for other in operands:
                shared = shape_of(other)[:shared_axes]
                operand.unify((*shared, *[UNKNOWN] * (ranks[0] - shared_axes)), "every input")

        new = [capacity(side) * self.scale for side in shape_of(inputs[0])[2:]]
        channels = [shape_of(operand)[1] for operand in inputs]
        total = UNKNOWN if is_sum or UNKNOWN in channels else sum(channels)
        output.unify((UNKNOWN, total, *new), "the output")
        for operand in inputs[1:]:
            old = capacities(shape_of(operand)[2:])
            if UNKNOWN not in (*new, *old):
                factor = new[0] // old[0]
                require(
                    [side * factor for side in old] == new and factor <= LARGEST_SCALE,
                    f"one whole factor, of at most {LARGEST_SCALE}, must take an input of "
                    f"{'x'.join(map(str, old))} to the output's {'x'.join(map(str, new))}",
                )

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        if self.sample_type == "bilinear":
            data, weight = inputs
            return upsample_linear(data, weight, self.scale)
        side = capacity(context.output_shape[2])
        parts = [upsample_nearest(x, side // capacity(x.shape[2])) for x in inputs]
        return functools.reduce(add, parts) if self.multi_input_mode == "sum" else concat(parts, 1)


def _images(shape: Shape) -> Shape:
    require(len(shape) in (4, 5), "it takes and gives images of 4 axes, or volumes of 5")
    return shape
