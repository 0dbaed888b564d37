"""The rules for the common layers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from graphc._frontend.operators import activations, elementwise, losses, normalization
from graphc._frontend.operators.alignment import ROIAlign
from graphc._frontend.operators.arrangement import Reshape
from graphc._frontend.operators.axes import ExpandDims
from graphc._frontend.operators.borders import Pad
from graphc._frontend.operators.convolution import Convolution, FullyConnected
from graphc._frontend.operators.deconvolution import Deconvolution
from graphc._frontend.operators.definition import Expansion, Operator
from graphc._frontend.operators.detection import ROIPooling
from graphc._frontend.operators.pooling import Pooling
from graphc._frontend.operators.reductions import without_axes
from graphc._frontend.operators.warping import GridSample
from graphc._frontend.operators.windows import Geometry
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat, narrow, reshape, transpose
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import constant, full, greater, maximum, multiply, select
from graphc._ir.types import capacities, product
from graphc.onnx._exporter.nodes import onnx_node, rule
from graphc.onnx._exporter.resizing import as_onnx_resize


def _scalar(value: float, like: Node) -> Node:
    return constant(value, like.graph, like.dtype)


def _window(geometry: Geometry) -> dict[str, Any]:
    return {"kernel_shape": geometry.kernel, "strides": geometry.stride, "pads": geometry.pad * 2}


def _filters(layer: Convolution | Deconvolution) -> dict[str, Any]:
    return _window(layer.geometry) | {"dilations": layer.geometry.dilate, "group": layer.num_group}


@rule("Convolution")
def _convolution(layer: Convolution, context: Expansion, *inputs: Node) -> Node:
    return onnx_node("Conv", context, *inputs, **_filters(layer))


@rule("Deconvolution")
def _deconvolution(layer: Deconvolution, context: Expansion, *inputs: Node) -> Node | None:
    if any(layer.target_shape):
        return None
    extra = layer.adj or (0,) * len(layer.kernel)
    return onnx_node("ConvTranspose", context, *inputs, output_padding=extra, **_filters(layer))


@rule("FullyConnected")
def _dense(layer: FullyConnected, context: Expansion, data: Node, *parameters: Node) -> Node:
    """No size of the data is written, so that any may be open."""
    weight, *biases = parameters
    if len(context.output_shape) != 2:
        result = onnx_node("MatMul", context, data, transpose(weight, [1, 0]))
        return reduce(partial(onnx_node, "Add", context), biases, result)
    if len(data.shape) != 2:
        data = onnx_node("Flatten", context, data, shape=(data.shape[0], weight.shape[1]))
    return onnx_node("Gemm", context, data, *parameters, transB=1)


@rule("Flatten")
def _flatten(layer: Operator, context: Expansion, x: Node) -> Node:
    return onnx_node("Flatten", context, x)


def has_onnx_codes(layer: Reshape) -> bool:
    """0 and -1 mean the same in both."""
    return not layer.reverse and min(layer.shape, default=-2) >= -1


@rule("Reshape")
def _reshape(layer: Reshape, context: Expansion, x: Node) -> Node | None:
    return onnx_node("Reshape", context, x, integers=layer.shape) if has_onnx_codes(layer) else None


@rule("expand_dims")
def _expand_dims(layer: ExpandDims, context: Expansion, x: Node) -> Node:
    return onnx_node("Unsqueeze", context, x, integers=(layer.axis,))


@rule("Pooling")
def _pooling(layer: Pooling, context: Expansion, x: Node) -> Node | None:
    if layer.pool_type == "sum":
        return None
    kind = {"max": "MaxPool", "avg": "AveragePool"}[layer.pool_type]
    if layer.global_pool:
        return onnx_node(f"Global{kind}", context, x)
    geometry = layer.geometry
    is_rounded = tuple(geometry.positions(x.shape[2:])) != capacities(context.output_shape[2:])
    if is_rounded or any(pad >= k for pad, k in zip(geometry.pad, geometry.kernel, strict=True)):
        return None  # runtimes disagree on ceil_mode, and refuse windows of nothing but padding
    settings = _window(geometry)
    if layer.pool_type == "avg":
        settings["count_include_pad"] = int(layer.count_include_pad is not False)
    return onnx_node(kind, context, x, **settings)


@rule("_contrib_AdaptiveAvgPooling2D")
def _adaptive_pooling(layer: Operator, context: Expansion, x: Node) -> Node | None:
    is_global = context.output_shape[2:] == (1, 1)
    return onnx_node("GlobalAveragePool", context, x) if is_global else None


rule("_graphc_resize", "_graphc_interpolate", "_contrib_BilinearResize2D")(as_onnx_resize)


@rule("BatchNorm", "_contrib_SyncBatchNorm")
def _batch_norm(
    layer: normalization.BatchNorm, context: Expansion, x: Node, gamma: Node, *others: Node
) -> Node | None:
    if layer.output_mean_var or layer.axis % len(x.shape) != 1:
        return None
    scale = full(1, like=gamma) if layer.fix_gamma else gamma
    return onnx_node(
        "BatchNormalization", context, x, scale, *others, epsilon=layer.eps, momentum=layer.momentum
    )


@rule("InstanceNorm")
def _instance_norm(layer: normalization.InstanceNorm, context: Expansion, *inputs: Node) -> Node:
    return onnx_node("InstanceNormalization", context, *inputs, epsilon=layer.eps)


@rule("LayerNorm")
def _layer_norm(layer: normalization.LayerNorm, context: Expansion, *inputs: Node) -> Node | None:
    if layer.output_mean_var or layer.axis not in (-1, len(context.output_shape) - 1):
        return None
    return onnx_node("LayerNormalization", context, *inputs, epsilon=layer.eps)


@rule("LRN")
def _lrn(layer: normalization.LRN, context: Expansion, x: Node) -> Node | None:
    if len(x.shape) != 4 or min(layer.alpha, layer.beta) <= 0:  # which ONNX Runtime refuses
        return None
    settings: dict[str, Any] = {"alpha": layer.alpha, "beta": layer.beta, "bias": layer.knorm}
    return onnx_node("LRN", context, x, size=layer.nsize, **settings)


@rule("Activation", "relu", "sigmoid", "softsign")
def _activation(layer: Operator, context: Expansion, x: Node) -> Node:
    name = layer.act_type if isinstance(layer, elementwise.Activation) else layer.saved_name
    return onnx_node("Softplus" if name == "softrelu" else name.title(), context, x)


@rule("LeakyReLU")
def _leaky(layer: activations.LeakyReLU, context: Expansion, x: Node, *slopes: Node) -> Node | None:
    match layer.act_type:
        case "leaky":
            return onnx_node("LeakyRelu", context, x, alpha=layer.slope)
        case "elu":
            return onnx_node("Elu", context, x, alpha=layer.slope)
        case "selu":
            return onnx_node("Selu", context, x)
        case "prelu":
            (gamma,) = slopes
            spare = [1] * (len(x.shape) - 2) * (len(gamma.shape) <= 2)
            return onnx_node("PRelu", context, x, reshape(gamma, (*gamma.shape, *spare)))
        case "gelu" | "rrelu":
            return None


@rule("clip")
def _clip(layer: elementwise.Clip, context: Expansion, x: Node) -> Node:
    return onnx_node("Clip", context, x, _scalar(layer.a_min, x), _scalar(layer.a_max, x))


@rule("Dropout")
def _dropout(layer: elementwise.Dropout, context: Expansion, x: Node) -> Node | None:
    if layer.mode == "always" or layer.axes or layer.p == 1:
        return None
    return onnx_node("Dropout", context, x, _scalar(layer.p, x))


@rule("softmax", "log_softmax")
def _softmax(
    layer: activations.Softmax, context: Expansion, x: Node, *lengths: Node
) -> Node | None:
    if lengths or layer.dtype:
        return None
    scores = multiply(x, 1 / layer.temperature) if layer.temperature else x
    operator = "Softmax" if layer.saved_name == "softmax" else "LogSoftmax"
    return onnx_node(operator, context, scores, axis=layer.axis)


@rule("SoftmaxActivation")
def _softmax_activation(layer: activations.SoftmaxActivation, context: Expansion, x: Node) -> Node:
    return onnx_node("Softmax", context, x, axis=1 if layer.mode == "channel" else -1)


@rule("SoftmaxOutput")
def _softmax_output(layer: losses.SoftmaxOutput, context: Expansion, x: Node, label: Node) -> Node:
    if layer.multi_output:
        return onnx_node("Softmax", context, x, axis=1)
    scores = reshape(x, layer.classes_second(x.shape))
    return reshape(onnx_node("Softmax", context, scores, shape=scores.shape, axis=1), x.shape)


@rule("Pad")
def _pad(layer: Pad, context: Expansion, x: Node) -> Node:
    widths = layer.pad_width[::2] + layer.pad_width[1::2]
    value = _scalar(layer.constant_value, x)
    return onnx_node("Pad", context, x, value, integers=widths, mode=layer.mode)


@rule("mean")
def _mean(layer: Any, context: Expansion, x: Node) -> Node:
    axes = tuple(layer.axes(x.shape))
    keep = layer.keepdims or len(axes) == len(x.shape)  # there are no scalars
    kept = without_axes(x.shape, axes, keep=keep)
    mean = (
        onnx_node("ReduceMean", context, x, shape=kept, integers=axes, keepdims=keep) if axes else x
    )
    return reshape(mean, context.output_shape)


@rule("argmax", "argmin")
def _index(layer: Any, context: Expansion, x: Node) -> Node:
    data = reshape(x, (product(x.shape),)) if layer.axis is None else x
    axis = (layer.axis or 0) % len(data.shape)
    operator = "ArgMax" if layer.saved_name == "argmax" else "ArgMin"
    keep = layer.keepdims or len(data.shape) == 1
    kept = without_axes(data.shape, [axis], keep=keep)
    indices = onnx_node(
        operator, context, data, shape=kept, dtype="int64", axis=axis, keepdims=keep
    )
    return reshape(convert(indices, x.dtype), context.output_shape)


@rule("_graphc_grid_sample")
def _grid_sample(layer: GridSample, context: Expansion, data: Node, grid: Node) -> Node | None:
    if len(data.shape) != 4:  # others came with opset 20
        return None
    settings: dict[str, Any] = {"mode": layer.mode, "padding_mode": layer.padding_mode}
    aligned = int(bool(layer.align_corners))
    return onnx_node("GridSample", context, data, grid, align_corners=aligned, **settings)


@rule("BilinearSampler")
def _bilinear_sampler(layer: Operator, context: Expansion, data: Node, grid: Node) -> Node:
    return onnx_node("GridSample", context, data, transpose(grid, [0, 2, 3, 1]), align_corners=1)


def _pooled_boxes(rois: Node, pool: Callable[[Node, Node], Node]) -> Node:
    """Lists of boxes are often padded with boxes of image -1, which ONNX does not allow."""
    image, corners = narrow(rois, 1, 0, 1), narrow(rois, 1, 1, 4)
    is_padding = greater(0, reshape(image, (*image.shape, 1, 1)))
    return select(is_padding, 0, pool(maximum(image, 0), corners))


@rule("ROIPooling")
def _roi_pooling(layer: ROIPooling, context: Expansion, data: Node, rois: Node) -> Node:
    def pool(image: Node, corners: Node) -> Node:
        boxes, shape, scale = concat([image, corners], 1), layer.pooled_size, layer.spatial_scale
        return onnx_node(
            "MaxRoiPool", context, data, boxes, pooled_shape=shape, spatial_scale=scale
        )

    return _pooled_boxes(rois, pool)


@rule("_contrib_ROIAlign")
def _roi_align(layer: ROIAlign, context: Expansion, data: Node, rois: Node) -> Node | None:
    def pool(image: Node, corners: Node) -> Node:
        return onnx_node(
            "RoiAlign",
            context,
            data,
            corners,
            convert(reshape(image, image.shape[:1]), "int64"),
            output_height=layer.pooled_size[0],
            output_width=layer.pooled_size[1],
            spatial_scale=layer.spatial_scale,
            sampling_ratio=max(layer.sample_ratio, 0),
            coordinate_transformation_mode="half_pixel" if layer.aligned else "output_half_pixel",
        )

    return None if layer.position_sensitive else _pooled_boxes(rois, pool)
