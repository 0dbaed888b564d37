"""Batch normalisation."""

from collections.abc import Sequence
from functools import partial

from backends.instructions import Statistic
from graphc._compiler.graph import Node
from graphc._compiler.primitives.arrangement import reshape
from graphc._compiler.primitives.cellwise import add, divide, multiply, reduce, sqrt, subtract
from graphc._compiler.primitives.custom import without_gradient
from graphc._operators.definition import Expansion, Operator, operator
from graphc._operators.slots import ShapeSlot, TypeSlot, axis_of, same_shape, same_type


@operator("BatchNorm")
class BatchNorm(Operator):
    """Normalises each channel by the batch's statistics in training, else by the running ones.

    A training forward pass sets running = momentum * running + (1 - momentum) * batch. With
    `fix_gamma`, the default, gamma counts as 1. `output_mean_var` adds two outputs: the mean and
    1 / sqrt(variance + eps).
    """

    inputs = ("data", "gamma", "beta", "moving_mean", "moving_var")
    auxiliary_names = ("moving_mean", "moving_var")

    eps: float = 1e-3
    momentum: float = 0.9
    fix_gamma: bool = True
    use_global_stats: bool = False
    output_mean_var: bool = False
    axis: int = 1
    cudnn_off: bool = False

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("output", "mean", "var") if self.output_mean_var else ("output",)

    def infer_shapes(self, inputs: Sequence[ShapeSlot], outputs: Sequence[ShapeSlot]) -> None:
        (data, *parameters), (output, *statistics) = inputs, outputs
        same_shape([data, output], "the output")
        if data.value:
            channels = data.value[axis_of(self.axis, data.value, "axis")]
            names = (*self.inputs[1:], "the mean", "the variance")
            for name, slot in zip(names, (*parameters, *statistics), strict=False):
                slot.unify((channels,), name)

    def infer_types(self, inputs: Sequence[TypeSlot], outputs: Sequence[TypeSlot]) -> None:
        (data, *parameters), (output, *statistics) = inputs, outputs
        same_type([data, output])
        leader = TypeSlot("float32") if data.value == "float16" else data
        same_type([leader, *parameters, *statistics])

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        data, gamma, beta, moving_mean, moving_var = inputs
        others = [axis for axis in range(len(data.shape)) if axis != self.axis % len(data.shape)]
        by_channel = tuple(1 if axis in others else size for axis, size in enumerate(data.shape))
        if context.is_train and not self.use_global_stats:
            mean, variance = (reduce(s, data, others) for s in (Statistic.MEAN, Statistic.VARIANCE))
            context.update(moving_mean, partial(self._move, towards=mean))
            context.update(moving_var, partial(self._move, towards=variance))
        else:
            mean, variance = reshape(moving_mean, by_channel), reshape(moving_var, by_channel)

        deviation = sqrt(add(variance, self.eps))
        scale = divide(1 if self.fix_gamma else reshape(gamma, by_channel), deviation)
        # Centring comes first: folded into a shift, a large mean would cancel badly.
        output = add(multiply(subtract(data, mean), scale), reshape(beta, by_channel))
        statistics = [mean, divide(1, deviation)] if self.output_mean_var else []
        return [output, *(without_gradient(reshape(each, beta.shape)) for each in statistics)]

    def _move(self, running: Node, towards: Node) -> Node:
        batch = multiply(reshape(towards, running.shape), 1 - self.momentum)
        return add(multiply(running, self.momentum), batch)
