"""The benchmarks compare like with like."""

import importlib
from dataclasses import replace

import pytest

from benchmarks.networks import NETWORKS
from benchmarks.processes import take_turns
from graphc import zoo


@pytest.fixture
def build_module():
    pytest.importorskip("torch")
    return importlib.import_module("benchmarks.pytorch").build_module


@pytest.mark.parametrize("name", ["densenet-bc-40", "densenet-121", "resnet-50", "mobilenet"])
def test_twins_have_the_zoos_parameters(name, build_module):
    module = build_module(NETWORKS[name], checkpoints=True)
    shapes = [tuple(parameter.shape) for parameter in module.parameters()]
    assert shapes == list(NETWORKS[name].parameter_shapes().values())


def test_a_twin_that_differs_stops_the_benchmark(build_module):
    model = replace(zoo.get("densenet-bc-40"), symbol=zoo.densenet(40, classes=11))
    network = replace(NETWORKS["densenet-bc-40"], model=lambda: model)
    with pytest.raises(SystemExit, match=r"\(10, 132\) in place of scores_weight \(11, 132\)"):
        build_module(network, checkpoints=False)


def test_contenders_take_turns_and_ratios_stay_within_a_round():
    times = iter([1, 2, 10, 30, 2, 8])
    assert take_turns(times.__next__, times.__next__) == [(2, 1), (8, 3)]
