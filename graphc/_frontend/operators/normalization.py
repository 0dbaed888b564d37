"""Normalisation: over the batch, over each sample, and among neighbouring channels."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from graphc._composites import normalization
from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import (
    PartialShape,
    PartialType,
    axis_of,
    require,
    same_shape,
    same_type,
)
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import reshape
from graphc._ir.primitives.custom import without_gradient
from graphc._ir.primitives.elementwise import divide
from graphc._ir.types import Shape, capacity


@operator("BatchNorm", "BatchNorm_v1")
class BatchNorm(Operator):
    """Normalises each channel by the batch's statistics in training, else by the running ones.

    A training forward pass sets running = momentum * running + (1 - momentum) * batch. With
    `fix_gamma`, the default, gamma counts as 1. `output_mean_var` adds two outputs: the mean and
    1 / sqrt(variance + eps).
    """

    inputs = ("data", "gamma", "beta", "moving_mean", "moving_var")
    auxiliary_names = ("moving_mean", "moving_var")
    initializers = (("moving_mean", '["zero", {}]'), ("moving_var", '["one", {}]'))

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

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, *parameters), (output, *statistics) = inputs, outputs
        same_shape([data, output], "the output")
        if data.value:
            channels = data.value[axis_of(self.axis, data.value, "axis")]
            names = (*self.inputs[1:], "the mean", "the variance")
            for name, operand in zip(names, (*parameters, *statistics), strict=False):
                operand.unify((channels,), name)

    def infer_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        (data, *parameters), (output, *statistics) = inputs, outputs
        same_type([data, output])
        if data.value == "float16":
            wide = [x for x in (*parameters, *statistics) if x.value != "float16"]
            same_type([PartialType("float32"), *wide])
        elif data.value or any(x.value == "float64" for x in parameters):
            same_type([data, *parameters, *statistics])

    def guess_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        """float32 parameters suit float16 data too, so any other layer has the first say."""
        data, *parameters = inputs
        data.value = data.value or min((x.value for x in parameters if x.value), default=None)

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        data, gamma, beta, moving_mean, moving_var = inputs
        axis, statistics = self.axis % len(data.shape), (moving_mean, moving_var)
        if context.is_train and not self.use_global_stats:
            statistics = normalization.batch_moments(data, axis)
            average = partial(normalization.moving_average, decay=self.momentum)
            for state, latest in zip((moving_mean, moving_var), statistics, strict=True):
                context.update(state, partial(average, latest=latest))
        output, mean, deviation = normalization.batch_norm(
            data, statistics, None if self.fix_gamma else gamma, beta, axis, self.eps
        )
        extras = [mean, divide(1, deviation)] if self.output_mean_var else []
        return [output, *(without_gradient(reshape(each, beta.shape)) for each in extras)]


def _match_channels(
    inputs: Sequence[PartialShape], output: PartialShape, axis: int
) -> Shape | None:
    data, gamma, beta = inputs
    same_shape([data, output], "the output")
    if data.value:
        channels = data.value[axis_of(axis, data.value, "axis")]
        gamma.unify((channels,), "gamma")
        beta.unify((channels,), "beta")
    return data.value


@operator("InstanceNorm")
class InstanceNorm(Operator):
    """Normalises each channel of each sample by its own mean and variance."""

    inputs = ("data", "gamma", "beta")

    eps: float = 1e-3

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if shape := inputs[0].value or outputs[0].value:
            require(len(shape) > 2, "the data needs an axis after the channels")
        _match_channels(inputs, outputs[0], 1)

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        data, gamma, beta = inputs
        return normalization.instance_norm(data, gamma, beta, self.eps).output


@operator("GroupNorm")
class GroupNorm(Operator):
    """Normalises each group of channels of each sample by its own mean and variance.

    As in MXNet 1.x, gamma and beta have one value for each group. `output_mean_var` adds the mean
    and the deviation as outputs.
    """

    inputs = ("data", "gamma", "beta")

    num_groups: int = 1
    eps: float = 1e-5
    output_mean_var: bool = False

    def __post_init__(self) -> None:
        require(self.num_groups > 0, f"num_groups must be at least 1, not {self.num_groups}")

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        (data, gamma, beta), (output, *statistics) = inputs, outputs
        same_shape([data, output], "the output")
        gamma.unify((self.num_groups,), "gamma")
        beta.unify((self.num_groups,), "beta")
        if shape := data.value:
            require(len(shape) > 2, "the data needs an axis after the channels")
            require(
                capacity(shape[1]) % self.num_groups == 0,
                f"num_groups={self.num_groups} must divide the data's {shape[1]} channels",
            )
            for operand in statistics:
                operand.unify((shape[0], self.num_groups), "a statistic")

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        data, gamma, beta = inputs
        output, *statistics = normalization.group_norm(data, self.num_groups, gamma, beta, self.eps)
        extras = statistics if self.output_mean_var else ()
        return [output, *(without_gradient(reshape(x, x.shape[:2])) for x in extras)]


@operator("LayerNorm")
class LayerNorm(Operator):
    """Normalises along `axis`. `output_mean_var` adds the mean and the deviation as outputs."""

    inputs = ("data", "gamma", "beta")

    axis: int = -1
    eps: float = 1e-5
    output_mean_var: bool = False

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if shape := _match_channels(inputs, outputs[0], self.axis):
            axis = self.axis % len(shape)
            for operand in outputs[1:]:
                operand.unify((*shape[:axis], 1, *shape[axis + 1 :]), "a statistic")

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        data, gamma, beta = inputs
        axis = self.axis % len(data.shape)
        output, *statistics = normalization.layer_norm(data, gamma, beta, [axis], self.eps)
        return [output, *map(without_gradient, statistics if self.output_mean_var else ())]


@operator("L2Normalization")
class L2Normalization(Operator):
    """Divides by sqrt(sum of squares + eps) of each sample, each pixel or each channel's image."""

    eps: float = 1e-10
    mode: Literal["instance", "channel", "spatial"] = "instance"

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        super().infer_shapes(inputs, outputs)
        if shape := inputs[0].value:
            least = 3 if self.mode == "spatial" else 2
            require(len(shape) >= least, f"in the mode {self.mode}, the data needs {least} axes")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        (x,) = inputs
        rank = len(x.shape)
        axes = {"instance": range(1, rank), "channel": range(1, 2), "spatial": range(2, rank)}
        return normalization.l2_normalize(x, axes[self.mode], self.eps)


@operator("LRN")
class LRN(Operator):
    """x / (knorm + alpha * the mean square of `nsize` channels around it) ** beta."""

    alpha: float = 1e-4
    beta: float = 0.75
    knorm: float = 2.0
    nsize: int

    def __post_init__(self) -> None:
        require(self.nsize > 0 and self.nsize % 2, f"nsize must be odd, not {self.nsize}")

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        super().infer_shapes(inputs, outputs)
        if shape := inputs[0].value:
            require(len(shape) > 1, "the data has no channels")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        (x,) = inputs
        return normalization.local_response_norm(x, self.nsize, self.alpha, self.beta, self.knorm)
