"""What the table of cases cannot say about `interpolate` and BilinearResize2D."""

import re
from itertools import product

import numpy as np
import pytest

import graphc as mx
from tests.support import oracle
from tests.support.harness import assert_close, bind, draw, variables

S = mx.sym
x, y = variables("x y")
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def pytorch_settings(rank):
    modes = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
    for mode in [LINEAR[rank], *["bicubic"] * (rank == 4)]:
        modes += [{"mode": mode, "align_corners": is_aligned} for is_aligned in (False, True)]
        modes += [{"mode": mode, "antialias": True}] * (rank == 4)
    targets = [{"size": size} for size in (1, 4, (46, 22, 7)[: rank - 2])]
    targets += [{"scale_factor": factor} for factor in (2, 1.7, (0.6, 3, 0.5)[: rank - 2])]
    targets += [{"scale_factor": 1.7, "recompute_scale_factor": True}]
    settings = [mode | target for mode, target in product(modes, targets)]
    # With a factor that keeps a size, its kernels for nearest images differ among themselves.
    return settings + [mode | {"scale_factor": 1.03} for mode in modes[2 * (rank == 4) :]]


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(2, 2, 14), (1, 2, 14, 26), (1, 2, 14, 6, 5)])
def test_interpolate_means_what_pytorchs_does(shape):
    torch = pytest.importorskip("torch")
    values = draw({"x": shape})
    data = torch.tensor(values["x"], dtype=torch.float32, requires_grad=True)
    for settings in pytorch_settings(len(shape)):
        expected = torch.nn.functional.interpolate(data, **settings)
        executor = bind(S.interpolate(x, **settings), values, mx.reference())
        assert_close(executor.forward(True)[0], expected.detach().numpy(), what=str(settings))


@pytest.mark.parametrize(
    ("settings", "sides"),
    [
        ({}, (1, 1)),
        ({"height": 3, "width": 4}, (3, 4)),
        ({"height": 3, "width": 4, "scale_width": 2}, (3, 4)),
        ({"height": 3, "scale_height": 1.5, "scale_width": 0.7}, (7, 4)),
        ({"scale_height": 1.4, "scale_width": 1}, (7, 6)),
        ({"mode": "odd_scale", "scale_height": 2, "scale_width": 2}, (9, 12)),
        ({"mode": "odd_scale", "scale_height": 1.7, "scale_width": 1.7}, (7, 10)),
        ({"mode": "to_even_down"}, (4, 6)),
        ({"mode": "to_even_up"}, (6, 6)),
        ({"mode": "to_odd_down"}, (5, 5)),
        ({"mode": "to_odd_up", "scale_height": 3}, (5, 7)),
    ],
)
def test_bilinear_resize_has_mxnets_sizes(settings, sides):
    symbol = S.contrib.BilinearResize2D(x, **settings)
    assert symbol.infer_shape(x=(2, 3, 5, 6))[1] == [(2, 3, *sides)]


def test_sizes_that_are_unknown_stay_so():
    assert S.interpolate(x, scale_factor=2).infer_shape_partial(x=(2, 0, 0, 3))[1] == [(2, 0, 0, 6)]
    assert S.interpolate(x, size=4).infer_shape_partial(x=(2, 3, 0))[1] == [(2, 3, 4)]
    odd = S.contrib.BilinearResize2D(x, mode="to_odd_up")
    assert odd.infer_shape_partial(x=(2, 3, 0, 4))[1] == [(2, 3, 0, 5)]


def test_it_is_saved_under_graphcs_name_and_loads():
    symbol = S.interpolate(x, scale_factor=(1.5, 2), mode="bilinear", align_corners=True)
    with pytest.warns(UserWarning, match="MXNet"):
        text = symbol.tojson()
    assert '"_graphc_interpolate"' in text
    values = draw({"x": (2, 3, 4, 3)})
    (output,) = bind(S.load_json(text), values, mx.reference()).forward()
    assert_close(output, oracle.interpolate(values["x"], (6, 6), align_corners=True))


def test_a_volumes_bilinear_weight_starts_as_a_tent():
    symbol = S.UpSampling(S.var("data"), scale=2, sample_type="bilinear", name="up")
    module = mx.mod.Module(symbol, label_names=None, context=mx.reference())
    module.bind([("data", (1, 2, 3, 3, 3))])
    module.init_params()
    tent = np.array([1, 3, 3, 1]) / 4
    expected = np.broadcast_to(np.einsum("i,j,k", tent, tent, tent), (2, 1, 4, 4, 4))
    assert_close(module.get_params()[0]["up_weight"], expected)


@pytest.mark.parametrize(
    ("function", "settings", "rule"),
    [
        (S.interpolate, {}, "either size or scale_factor"),
        (S.interpolate, {"size": 2, "scale_factor": 2}, "either size or scale_factor"),
        (S.interpolate, {"size": (2, 0)}, "size must be at least 1, not 0"),
        (S.interpolate, {"scale_factor": np.nan}, "scale_factor must be above 0"),
        (S.interpolate, {"scale_factor": 0.1}, "elements along an axis, not 0"),
        (S.interpolate, {"size": 2**21}, "from 1 to 2**20 elements"),
        (S.interpolate, {"size": (2, 2, 2)}, "must have one number, or 2"),
        (S.interpolate, {"size": 2, "mode": "trilinear"}, "takes data of 5 axes"),
        (S.interpolate, {"size": 2, "align_corners": True}, "takes neither align_corners"),
        (S.contrib.BilinearResize2D, {"height": 0}, "must be at least 1, not 0"),
        (S.contrib.BilinearResize2D, {"scale_height": 2}, "both scale_height and scale_width"),
        (S.contrib.BilinearResize2D, {"mode": "odd_scale"}, "both scale_height and scale_width"),
        (S.contrib.BilinearResize2D, {"mode": "to_even_down"}, "along an axis, not 0"),
    ],
)
def test_bad_settings_name_the_layer(function, settings, rule):
    with pytest.raises(mx.MXNetError, match=f"(?s)'bad'.*{re.escape(rule)}"):
        function(x, name="bad", **settings).infer_shape(x=(2, 3, 1, 5))


def test_upsampling_does_not_mix_images_and_volumes():
    with pytest.raises(mx.MXNetError, match="either images or volumes"):
        S.UpSampling(x, y, scale=2, sample_type="nearest").infer_shape(x=(1,) * 4, y=(1,) * 5)
