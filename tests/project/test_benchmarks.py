"""The benchmarks compare like with like."""

import importlib
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import graphc as mx
from benchmarks import endurance, measure, packing, planning, report
from benchmarks.networks import NETWORKS
from benchmarks.processes import take_turns
from benchmarks.steps import network_batch, torch_step
from graphc import zoo
from graphc._reports.plan import MemoryPlan
from tests.support.harness import assert_close, bind
from tests.support.rounding import to_bfloat16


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


@pytest.fixture
def small_network():
    model = replace(zoo.get("densenet-bc-40"), shapes={"data": (2, 3, 8, 8)})
    return replace(NETWORKS["densenet-bc-40"], model=lambda: model)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("build_module")
@pytest.mark.parametrize("options", [[], ["bf16"]])
def test_pytorch_runs_under_autocast_when_asked(small_network, options):
    scores = torch_step(small_network, *network_batch(small_network), options, is_train=True)()
    assert np.array_equal(scores, to_bfloat16(scores)) == bool(options)


@pytest.mark.parametrize("engine", ["onnxruntime+bf16", "graphc+nhwc", "torch+bf61"])
def test_an_option_that_the_engine_lacks_is_refused(engine, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["measure", engine, "unet", "infer"])
    with pytest.raises(SystemExit):
        measure.main()
    assert f"there is no engine {engine!r}" in capsys.readouterr().err


def test_the_bfloat16_table_puts_each_figure_under_its_heading(monkeypatch):
    figures = {
        "step_s": {"graphc+bf16": 2, "torch+nhwc+bf16": 8, "graphc": 3},
        "peak_mib": {"graphc+bf16": 100, "torch+nhwc+bf16": 700},
    }
    monkeypatch.setattr(report, "measure", lambda figure, engine, *_, **__: figures[figure][engine])
    heading, row = report.bfloat16(["unet"])
    assert list(zip(heading, row, strict=True))[1:] == [
        ("Process peak", "100 MiB"),
        ("PyTorch's peak", "700 MiB"),
        ("Step", "2.00 s"),
        ("PyTorch's step", "8.00 s"),
        ("Ratio", "4.00"),
        ("graphc in float32", "3.00 s"),
        ("Ratio", "1.50"),
    ]


def test_the_advice_table_times_the_search_and_gives_its_ends(small_network, monkeypatch):
    points = [SimpleNamespace(total_bytes=size * 2**20) for size in (9, 4, 6)]
    clock = [100.0]

    def options(plan):
        clock[0] += 2.5
        return points

    monkeypatch.setattr(MemoryPlan, "options", options)
    monkeypatch.setattr(planning, "perf_counter", lambda: clock[0])
    monkeypatch.setitem(NETWORKS, "small", small_network)
    heading, row = planning.advice(["small"])
    assert list(zip(heading, row, strict=True))[1:] == [
        ("Batch", "2"),
        ("`plan.options()`", "2.5 s"),
        ("Points", "3"),
        ("Largest", "9 MiB"),
        ("Smallest", "4 MiB"),
    ]


def test_the_page_of_figures_has_no_table_that_a_benchmark_does_not_print():
    page = (Path(__file__).parents[2] / "docs" / "performance.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"^\| (.*) \|\n\| --- ", page, re.MULTILINE))
    tables = [table([]) for table in report.TABLES] + [table() for table in endurance.TABLES]
    assert shown
    assert shown <= {" | ".join(next(rows)) for rows in tables}


def test_a_trace_is_packed_and_compared_with_its_lower_bound(tmp_path):
    # The lowest packing of the first is 5 high, though no step holds more than 4.
    texts = {
        "awkward": "0,1,2\n0,2,2\n1,4,1\n1,3,1\n2,4,1\n3,5,2\n4,5,2\n",
        "abutting": "0,2,8\n2,3,8\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(f"lower,upper,size\n{text}", encoding="utf-8")
    _, *rows = packing.traces([tmp_path / name for name in texts], limit_s=0.01)
    assert [(*row[:3], row[4]) for row in rows] == [
        ("awkward", "7", "1.250", "1.250"),
        ("abutting", "2", "1.000", "1.000"),
        ("Geometric mean", "", "1.118", "1.118"),
    ]


def test_contenders_take_turns_and_ratios_stay_within_a_round():
    times = iter([1, 2, 10, 30, 2, 8])
    assert take_turns(times.__next__, times.__next__) == [(2, 1), (8, 3)]
