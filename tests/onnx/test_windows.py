"""Padding, rounding and resizing, over many settings, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

import graphc as mx
from graphc.onnx import import_model
from tests.onnx.running import bind_imported, check_import, noise, run_runtime, write_text
from tests.support.harness import assert_close, central_differences

AUTOMATIC = [f'auto_pad="{mode}"' for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
PADS = [f"pads={[a, b, c, d]}" for a, c in product(range(3), repeat=2) for b, d in [(c, 1)]]
PADS += ["pads=[1, 1, 1, 1]", "pads=[2, 2, 2, 2]"]
STRIDES = [[1, 1], [2, 2], [3, 2]]
VOLUME_PADS = [f"pads={x}" for x in ([0] * 6, [1] * 6, [1, 0, 1, 0, 2, 1], [0, 2, 0, 1, 0, 1])]
VOLUME_STRIDES = [[1, 2, 2], [2, 3, 1]]
POOLS = ["MaxPool<", "AveragePool<count_include_pad=0,", "AveragePool<count_include_pad=1,"]


def check_nodes(folder, nodes, shape, opset=22, **initializers):
    """All in one graph, with an open batch."""
    outputs = ", ".join(f"float[] y{number}" for number in range(len(nodes)))
    body = "\n".join(f"y{number} = {node}" for number, node in enumerate(nodes))
    sizes = ", ".join(map(str, shape[1:]))
    path = write_text(
        folder, f"(float[N, {sizes}] x) => ({outputs}) {{{body}}}", opset, **initializers
    )
    check_import(path, {"x": noise(*shape) - 2})  # below 0, so that padding would win a maximum
    return path


@pytest.mark.parametrize("sides", [(5, 6), (7, 7)])
@pytest.mark.parametrize("pool", POOLS)
def test_pooling(pool, sides, tmp_path):
    settings = [*product(PADS, STRIDES, [0, 1]), *product(AUTOMATIC, STRIDES, [0])]
    nodes = [
        f"{pool} kernel_shape=[3, 3], {pads}, strides={strides}, ceil_mode={ceil}>(x)"
        for pads, strides, ceil in settings
    ]
    check_nodes(tmp_path, nodes, (2, 2, *sides))


@pytest.mark.parametrize("pool", POOLS)
def test_dilated_pooling(pool, tmp_path):
    nodes = [
        f"{pool} kernel_shape=[3, 3], dilations=[2, 3], {pads}, strides={s}, ceil_mode={ceil}>(x)"
        for pads, s, ceil in product(PADS[::2], STRIDES, [0] if "pad=1" in pool else [0, 1])
    ]
    check_nodes(tmp_path, nodes, (2, 2, 6, 9))


@pytest.mark.parametrize("pool", POOLS)
def test_pooling_along_three_axes(pool, tmp_path):
    settings = [
        *product(VOLUME_PADS, VOLUME_STRIDES, [0, 1]),
        *product(AUTOMATIC, VOLUME_STRIDES, [0]),
    ]
    nodes = [
        f"{pool} kernel_shape=[2, 3, 3], {pads}, strides={strides}, ceil_mode={ceil}>(x)"
        for pads, strides, ceil in settings
    ]
    nodes += [f"{pool} kernel_shape=[5, 1, 1], strides=[1, 2, 2]>(x)"]
    path = check_nodes(tmp_path, nodes, (2, 2, 7, 4, 5))
    assert import_model(path)[0].tojson().count('"op": "Pooling"') == len(nodes)
    check_nodes(
        tmp_path, [f"{pool} kernel_shape=[2, 3, 2], dilations=[3, 1, 2]>(x)"], (2, 2, 7, 4, 5)
    )


def test_global_pooling_and_padding_of_a_volume(tmp_path):
    nodes = ["GlobalMaxPool(x)", "GlobalAveragePool(x)"]
    nodes += [f'Pad<mode="{mode}">(x, pads)' for mode in ("constant", "edge", "reflect", "wrap")]
    check_nodes(tmp_path, nodes, (2, 2, 3, 4, 5), pads=np.array([0, 0, 2, 0, 1, 0, 0, 1, 3, 0]))


def test_convolutions_along_three_axes(tmp_path):
    settings = [f"{p}, strides={s}" for p, s in product(VOLUME_PADS + AUTOMATIC, VOLUME_STRIDES)]
    nodes = [f"Conv<{each}, group=2>(x, w)" for each in settings]
    nodes += [f"ConvTranspose<{each}, output_padding=[0, 1, 0]>(x, w, b)" for each in settings]
    nodes += [
        "Conv<kernel_shape=[2, 3, 3], dilations=[2, 1, 1], group=2>(x, w)",
        "ConvTranspose<output_shape=[7, 8, 11], strides=[2, 2, 2]>(x, w)",
    ]
    check_nodes(tmp_path, nodes, (2, 2, 4, 4, 5), w=noise(2, 1, 2, 3, 3), b=noise(1))


def test_a_convolution_along_four_axes_is_refused(tmp_path):
    text = "(float[1, 1, 2, 2, 2, 2] x) => (float[] y) {y = Conv(x, w)}"
    with pytest.raises(mx.MXNetError, match="one, two or three axes"):
        import_model(write_text(tmp_path, text, w=noise(1, 1, 1, 1, 1, 1)))


@pytest.mark.parametrize("pool", POOLS)
def test_pooling_an_image_smaller_than_the_window(pool, tmp_path):
    settings = ['auto_pad="SAME_UPPER"', "pads=[0, 1, 1, 1]", "ceil_mode=1"]
    nodes = [f"{pool} kernel_shape=[3, 3], strides=[2, 2], {each}>(x)" for each in settings]
    check_nodes(tmp_path, nodes, (2, 2, 2, 2))


@pytest.mark.parametrize("sides", [(5, 6), (7, 7)])
def test_convolution(sides, tmp_path):
    nodes = [f"Conv<{p}, strides={s}>(x, w, b)" for p, s in product(PADS + AUTOMATIC, STRIDES)]
    nodes += [f"Conv<{pads}, dilations=[2, 1]>(x, w)" for pads in PADS]
    check_nodes(tmp_path, nodes, (2, 2, *sides), w=noise(3, 2, 3, 2), b=noise(3))


def test_deconvolution(tmp_path):
    nodes = [
        f"ConvTranspose<{pads}, strides={strides}, output_padding={extra}, group=2>(x, w, b)"
        for pads, strides in product(PADS + AUTOMATIC, STRIDES)
        for extra in ([0, 0], [strides[0] - 1, strides[1] - 1])
    ]
    nodes += [
        f"ConvTranspose<output_shape={sides}, strides=[2, 2], group=2>(x, w)"
        for sides in ([9, 11], [8, 9], [6, 10])
    ]
    check_nodes(tmp_path, nodes, (2, 2, 4, 5), w=noise(2, 2, 3, 3), b=noise(4))


@pytest.mark.parametrize("opset", [10, 11, 22])
@pytest.mark.parametrize("pads", AUTOMATIC[1:])
def test_a_deconvolution_is_padded_outwards_only_by_an_output_shape(pads, opset, tmp_path):
    text = f"""(float[1, 1, 3] x) => (float[] y, float[] z) {{
        y = ConvTranspose<{pads}, strides=[2]>(x, w)
        z = ConvTranspose<{pads}, strides=[2], output_shape=[6]>(x, w)}}"""
    imported = import_model(write_text(tmp_path, text, opset, w=np.ones((1, 1, 1), "float32")))
    outputs = bind_imported(imported, {"x": np.float32([[[1, 2, 3]]])}).forward()
    assert [y.asnumpy().ravel().tolist() for y in outputs] == [[1, 0, 2, 0, 3], [1, 0, 2, 0, 3, 0]]


ALIGNMENTS = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
MODES = [f'mode="nearest", nearest_mode="{rounding}"' for rounding in ROUNDINGS]
MODES += ['mode="linear"', 'mode="cubic"', 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5']


@pytest.mark.parametrize("target", [(2.0, 2.0), (3.0, 1.0), (0.6, 1.7), (13, 4), (1, 14), (18, 21)])
def test_resize(target, tmp_path):
    is_scaled = isinstance(target[0], float)
    inputs = '(x, "", target)' if is_scaled else '(x, "", "", target)'
    nodes = [
        f'Resize<{mode}, coordinate_transformation_mode="{alignment}", axes=[2, 3]>{inputs}'
        for mode, alignment in product(MODES, ALIGNMENTS)
    ]
    check_nodes(tmp_path, nodes, (2, 3, 6, 7), target=np.array(target, "f4" if is_scaled else "i8"))


@pytest.mark.parametrize(
    ("opset", "operator", "scales"),
    [(9, "Upsample", (2, 2)), (9, "Upsample", (1.5, 3)), (10, "Resize", (0.6, 2.5))],
)
def test_resize_before_opset_11(opset, operator, scales, tmp_path):
    nodes = [f'{operator}<mode="{mode}">(x, scales)' for mode in ("nearest", "linear")]
    check_nodes(tmp_path, nodes, (2, 3, 6, 7), opset, scales=np.float32([1, 1, *scales]))


def test_interpolation_has_a_gradient_and_nothing_to_learn(tmp_path):
    path = check_nodes(
        tmp_path,
        ['Resize<mode="linear">(x, "", scales)'],
        (1, 2, 3, 2),
        scales=np.float32([1, 1, 2, 1.5]),
    )
    _, parameters, _ = imported = import_model(path)
    values, head = {"x": noise(1, 2, 3, 2)}, noise(1, 2, 6, 3, seed=1)
    executor = bind_imported(imported, values, mx.cpu(), "write")
    executor.forward(is_train=True)
    executor.backward([head])

    def weighted(x):
        return np.vdot(run_runtime(path, {"x": x})[0], head)

    assert_close(executor.grad_dict["x"], central_differences(weighted, values, "x", step=1))
    assert not parameters
