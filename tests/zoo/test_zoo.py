"""The model zoo."""

import re
from math import prod

import numpy as np
import pytest

import graphc as mx
from graphc import zoo
from graphc._frontend.network.layers import walk
from tests.support.harness import bind, check_against_reference, fill_like_a_network

# The usual counts of these networks. Fast R-CNN's is VGG-16's, with two heads for its last layer.
PARAMETERS = {
    "densenet-bc-100": 769_162,
    "densenet-121": 7_978_856,
    "densenet-169": 14_149_480,
    "densenet-201": 20_013_928,
    "resnet-18": 11_689_512,
    "resnet-34": 21_797_672,
    "resnet-50": 25_557_032,
    "resnet-101": 44_549_160,
    "resnet-152": 60_192_808,
    "mobilenet": 4_231_976,
    "fast-rcnn": 138_357_544 - 4097 * 1000 + 4097 * (21 + 84),
    "unet": 31_037_698,
    "unet-3d": 16_545_440,
    "densenet-121-3d": 12_311_528,
}


def weight_shapes(symbol, **shapes):
    arguments = zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0], strict=True)
    return {name: shape for name, shape in arguments if name not in shapes}


@pytest.mark.parametrize("name", zoo.names())
def test_shapes_cover_all_but_the_weights(name):
    model = zoo.get(name)
    weights = weight_shapes(model.symbol, **model.shapes)
    assert all(key.endswith(("_weight", "_bias", "_gamma", "_beta")) for key in weights)


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_number_of_parameters(name, count):
    model = zoo.get(name)
    assert sum(map(prod, weight_shapes(model.symbol, **model.shapes).values())) == count


@pytest.mark.parametrize("name", zoo.names())
def test_every_layer_has_a_chosen_name_of_its_own(name):
    with mx.name.NameManager() as manager:
        names = [layer.name for layer in walk(zoo.get(name).symbol._outputs)]
    assert len(set(names)) == len(names)
    assert not manager._counts


def test_growth_and_width_multiplier():
    images = {"data": (1, 3, 32, 32)}
    dense = weight_shapes(zoo.densenet(121, classes=3, growth=8), **images)
    assert (dense["stem_weight"], dense["scores_weight"]) == ((16, 3, 7, 7), (3, 256))
    mobile = weight_shapes(zoo.mobilenet(classes=3, width_multiplier=0.25), **images)
    assert (mobile["stem_weight"], mobile["scores_weight"]) == ((8, 3, 3, 3), (3, 256))


@pytest.mark.parametrize(
    ("symbol", "shape"),
    [
        pytest.param(zoo.densenet(16, growth=5), (3, 3, 8, 8), id="densenet-bc"),
        pytest.param(
            zoo.densenet(121, classes=3, growth=2),
            (3, 3, 64, 32),
            id="densenet",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(zoo.resnet(18, classes=3), (3, 3, 40, 32), id="resnet"),
        pytest.param(
            zoo.mobilenet(classes=3, width_multiplier=0.1), (3, 3, 64, 48), id="mobilenet"
        ),
        pytest.param(zoo.unet(classes=3, widths=(3, 5, 18)), (2, 2, 8, 12), id="unet"),
        pytest.param(
            zoo.unet(classes=3, widths=(3, 5), spatial_dims=3, variant="nnunet"),
            (2, 1, 4, 8, 10),
            id="unet-3d",
        ),
        pytest.param(
            zoo.densenet(10, growth=3, spatial_dims=3),
            (3, 2, 4, 9, 8),
            id="densenet-3d",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
@pytest.mark.sampled(2)
def test_a_training_step_matches_the_reference(symbol, shape):
    # In float32, rounding could flip some ReLU of so deep a network, and its gradient with it.
    check_against_reference(symbol, fill_like_a_network(symbol, data=shape), mx.cpu(), "float64")


def test_unet_on_every_back_end(context):
    symbol = zoo.unet(widths=(3, 5))
    check_against_reference(symbol, fill_like_a_network(symbol, data=(2, 2, 4, 6)), context)


def test_unet_copies_no_concat():
    model = zoo.get("unet")
    assert model.symbol.plan(**model.shapes).concat_copied_bytes == 0
    assert model.symbol.plan(grad_req="null", **model.shapes).concat_copied_bytes == 0


@pytest.mark.parametrize("variant", ["classic", "nnunet"])
@pytest.mark.parametrize("sides", [(8,), (8, 4), (8, 4, 12)])
def test_a_unet_keeps_the_sides(variant, sides):
    symbol = zoo.unet(classes=5, widths=(2, 3, 4), spatial_dims=len(sides), variant=variant)
    assert symbol.infer_shape(data=(2, 1, *sides))[1] == [(2, 5, *sides)]


class TestFastRcnn:
    symbol = zoo.fast_rcnn(classes=3, widths=(3, 4, 5), hidden=9)

    @pytest.fixture
    def values(self):
        rois = np.array([[0, 0, 0, 23, 19], [1, 4, 2, 15, 17], [1, 9, 9, 20, 12]], "float64")
        return fill_like_a_network(self.symbol, data=(2, 3, 20, 24), rois=(3, 5)) | {"rois": rois}

    def test_a_training_step_matches_the_reference(self, values):
        check_against_reference(self.symbol, values, mx.cpu())

    def test_only_targets_under_the_mask_count(self, values):
        mask = np.tile(np.arange(12) // 4 == 1, (3, 1))
        executor = bind(self.symbol, values | {"box_mask": mask}, mx.reference())
        executor.forward(is_train=True)
        executor.backward()
        assert (executor.grad_dict["corrections_bias"].asnumpy() != 0).tolist() == mask[0].tolist()

    def test_the_first_two_outputs_need_no_targets(self):
        assert {"box_targets", "box_mask"}.isdisjoint(self.symbol[:2].list_arguments())


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match=r"no model 'vgg'.*densenet-bc-40, .*, unet"):
        zoo.get("vgg")


def test_models_share_nothing_that_can_change():
    first = zoo.get("unet")
    first.symbol[:, 0] = 1
    first.shapes.clear()
    second = zoo.get("unet")
    assert second.symbol.name == "softmax"
    assert "data" in second.shapes


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda: zoo.densenet(50), ValueError, "densenet: depth must be one of [121, 169"),
        (lambda: zoo.densenet(4), ValueError, "10, 16, 22 and so on for small images, not 4"),
        (lambda: zoo.densenet(121.0), TypeError, "depth must be an integer, not 121.0"),
        (lambda: zoo.densenet(40, growth=0), ValueError, "growth must be at least 1, not 0"),
        (lambda: zoo.densenet(40, classes=0), ValueError, "classes must be at least 1, not 0"),
        (lambda: zoo.resnet(20), ValueError, "one of [18, 34, 50, 101, 152], not 20"),
        (lambda: zoo.resnet(18, classes=True), TypeError, "resnet: classes must be an integer"),
        (lambda: zoo.mobilenet(width_multiplier=0.01), ValueError, "at least 1/32, not 0.01"),
        (lambda: zoo.mobilenet(width_multiplier=np.nan), ValueError, "must be finite"),
        (lambda: zoo.mobilenet(width_multiplier="1"), TypeError, "must be a number, not '1'"),
        (lambda: zoo.unet(widths=64), TypeError, "widths must be a sequence of integers"),
        (lambda: zoo.unet(widths=[64]), ValueError, "unet: widths must have 2 or more entries"),
        (lambda: zoo.unet(spatial_dims=4), ValueError, "unet: spatial_dims must be 1, 2 or 3"),
        (lambda: zoo.unet(variant="v"), ValueError, "must be 'classic' or 'nnunet', not 'v'"),
        (lambda: zoo.densenet(10, spatial_dims="3"), TypeError, "spatial_dims must be an integer"),
        (lambda: zoo.fast_rcnn(widths=(8, -8)), ValueError, "each of widths must be at least 1"),
        (lambda: zoo.fast_rcnn(hidden=0), ValueError, "fast_rcnn: hidden must be at least 1"),
    ],
)
def test_bad_arguments(build, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        build()
