"""Resize at any rank and with open sides, in and out, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import graphc as mx
from graphc.onnx import export_model, import_model
from tests.onnx.running import (
    assert_same,
    bind_imported,
    check_import,
    noise,
    run_runtime,
    write_text,
)
from tests.support.harness import bind

LINEAR, CUBIC = 'mode="linear"', 'mode="cubic"'


def resizing(folder, settings, target, declared, opset=19):
    is_scaled = isinstance(target[0], float)
    inputs = 'x, "", target' if is_scaled else 'x, "", "", target'
    text = f"(float[{declared}] x) => (float[] y) {{y = Resize<{settings}>({inputs})}}"
    return write_text(folder, text, opset, target=np.array(target, "f4" if is_scaled else "i8"))


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]


@pytest.mark.parametrize(
    ("settings", "target", "sides"),
    [
        (LINEAR, (1.0, 1.0, 2.5), 1),
        (LINEAR, (1.0, 1.0, 2.0, 0.7), 2),
        (f'{LINEAR}, coordinate_transformation_mode="align_corners"', (1.0, 1.0, 2.0, 2.0, 2.0), 3),
        (f"{LINEAR}, axes=[2, 3, 4]", (3, 9, 4), 3),
        (f'{LINEAR}, axes=[2, 3], keep_aspect_ratio_policy="not_larger"', (9, 9), 2),
        (f"{CUBIC}, antialias=1", (1.0, 1.0, 0.6, 0.5), 2),
        ('mode="nearest"', (1.0, 1.0, 1.5, 2.0, 0.6), 3),
        ('mode="nearest", axes=[2, 3]', (8, 12), 2),
    ],
)
def test_open_sides_import_once_and_export_as_resize(settings, target, sides, tmp_path):
    path = resizing(tmp_path, settings, target, ", ".join(["N", "2", *"DHW"[:sides]]))
    symbol, *parameters = imported = import_model(path)
    assert parameters == [{}, {}]
    for shape in (1, 2, 4, 6, 5), (3, 2, 7, 5, 4):
        inputs, written = {"x": noise(*shape[: sides + 2])}, tmp_path / "written.onnx"
        expected = run_runtime(path, inputs)
        assert_same(bind_imported(imported, inputs).forward(), expected)
        export_model(symbol, {}, [inputs["x"].shape], onnx_file_path=written)
        assert_same(run_runtime(written, inputs), expected)
        assert operators_in(written).count("Resize") == 1


def test_a_size_for_every_axis_holds_a_file_to_its_sides(tmp_path):
    path = resizing(tmp_path, LINEAR, (1, 2, 8, 8), "1, 2, 4, 4")
    check_import(path, {"x": noise(1, 2, 4, 4)})
    with pytest.raises(mx.MXNetError, match="x/size_2_fixed_at_import"):
        import_model(path)[0].plan(x=(1, 2, 6, 4))


@pytest.mark.parametrize("mode", [LINEAR, 'mode="nearest"'])
def test_an_alignment_that_opset_18_lacks_is_written_tap_by_tap(mode, tmp_path):
    settings = f'{mode}, coordinate_transformation_mode="half_pixel_symmetric"'
    path = resizing(tmp_path, settings, (1.0, 1.0, 1.7, 0.7), "N, 2, 4, 5")
    inputs, written = {"x": noise(2, 2, 4, 5)}, tmp_path / "written.onnx"
    export_model(import_model(path)[0], {}, [(2, 2, 4, 5)], onnx_file_path=written)
    onnx.checker.check_model(written, full_check=True)
    assert_same(run_runtime(written, inputs), run_runtime(path, inputs))


def test_export_keeps_a_scale_that_changes_no_size(tmp_path):
    symbol = mx.sym.interpolate(mx.sym.var("x"), scale_factor=1.1, mode="bicubic")
    inputs, path = {"x": noise(1, 2, 5, 4)}, tmp_path / "model.onnx"
    export_model(symbol, {}, [(1, 2, 5, 4)], onnx_file_path=path)
    assert_same(bind(symbol, inputs, mx.reference()).forward(), run_runtime(path, inputs))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_export_keeps_pytorchs_choice_on_the_edge_between_two_elements(mode, tmp_path):
    path, kinds = tmp_path / "model.onnx", set()
    for side, size in (4, 8), (14, 46), (26, 22), (2, 41), (14, 41), (6, 74), (2, 47):
        symbol, inputs = (
            mx.sym.interpolate(mx.sym.var("x"), size, mode=mode),
            {"x": noise(1, 2, side)},
        )
        export_model(symbol, {}, [(1, 2, side)], onnx_file_path=path)
        assert_same(bind(symbol, inputs, mx.reference()).forward(), run_runtime(path, inputs))
        kinds.update(operators_in(path))
    assert {"Resize", "Gather"} <= kinds
