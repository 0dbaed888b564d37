"""The benchmarks compare like with like."""

import importlib
from dataclasses import replace

import pytest

import graphc as mx
from benchmarks.networks import NETWORKS
from benchmarks.processes import take_turns
from graphc import zoo
from tests.support.harness import assert_close, bind


@pytest.fixture
def build_module():
    pytest.importorskip("torch")
    return importlib.import_module("benchmarks.pytorch").build_module


@pytest.mark.parametrize(
    "name",
    [
        "densenet-bc-40",
        "densenet-121",
        "resnet-50",
        "mobilenet",
        "unet",
        "unet-3d",
        "densenet-121-3d",
    ],
)
def test_twins_have_the_zoos_parameters(name, build_module):
    module = build_module(NETWORKS[name], checkpoints=True)
    shapes = [tuple(parameter.shape) for parameter in module.parameters()]
    assert shapes == list(NETWORKS[name].parameter_shapes().values())


@pytest.mark.parametrize(("name", "sides"), [("unet", (32, 16)), ("unet-3d", (32, 16, 16))])
@pytest.mark.exhaustive
def test_twins_of_unets_give_the_zoos_probabilities(name, sides, build_module):
    torch = importlib.import_module("torch")
    network, data = NETWORKS[name], torch.randn(2, 3, *sides)
    module = build_module(network, checkpoints=False)
    tensors = zip(("data", *network.parameter_shapes()), (data, *module.parameters()), strict=True)
    values = {key: tensor.detach().numpy() for key, tensor in tensors}
    (own,) = bind(network.symbol(), values, mx.cpu(), grad_req="null").forward(is_train=True)
    assert_close(own, module(data).softmax(1).detach().numpy())


def test_a_twin_that_differs_stops_the_benchmark(build_module):
    model = replace(zoo.get("densenet-bc-40"), symbol=zoo.densenet(40, classes=11))
    network = replace(NETWORKS["densenet-bc-40"], model=lambda: model)
    with pytest.raises(SystemExit, match=r"\(10, 132\) in place of scores_weight \(11, 132\)"):
        build_module(network, checkpoints=False)


def test_contenders_take_turns_and_ratios_stay_within_a_round():
    times = iter([1, 2, 10, 30, 2, 8])
    assert take_turns(times.__next__, times.__next__) == [(2, 1), (8, 3)]
