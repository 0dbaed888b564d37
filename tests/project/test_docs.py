"""What the README and the docs show must run, and what they quote must be current."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import graphc as mx
from tests import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ARCHITECTURE = ROOT / "docs/architecture.md"


def snippets(page, kind):
    return "".join(re.findall(rf"(?s)```{kind}\n(.*?)```", page.read_text(encoding="utf-8")))


def run_python(*words, folder):
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=variables, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page, "python")], ids=lambda page: page.name
)
def test_python_runs(page, tmp_path):
    program = snippets(page, "python")
    if "import torch" in program:
        pytest.importorskip("torch")
    run_python("-c", program, folder=tmp_path)


def test_commands_run(tmp_path):
    """Beside the files that they name."""
    (tmp_path / "train.py").write_text("import mxnet")
    (tmp_path / "models.py").write_text("import graphc\nbuild = lambda: graphc.zoo.densenet(10)")
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=1, name="c")
    weights = {"c_weight": np.ones((1, 3, 1, 1)), "c_bias": np.ones(1)}
    mx.onnx.export_model(net, weights, [(1, 3, 224, 224)], None, tmp_path / "model.onnx")
    lines = [line for page in PAGES for line in snippets(page, "sh").splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("graphc ")]
    assert commands
    for words in commands:
        run_python("-m", *words, folder=tmp_path)


@pytest.mark.parametrize(
    "stage", ["primitives", "shared", "gradients", "fused", "instructions", "plan"]
)
def test_quoted_stages_are_current(stage):
    quoted = snippets(ARCHITECTURE, f"text {stage}")
    printed = (ROOT / f"tests/compiler/golden/{stage}.txt").read_text()
    assert quoted
    assert {*map(str.strip, quoted.splitlines())} <= {*map(str.strip, printed.splitlines())}


def test_the_added_operator_has_a_gradient(tmp_path):
    shutil.copytree(ROOT / "graphc", tmp_path / "graphc")
    with (tmp_path / "graphc/_frontend/operators/elementwise.py").open("a") as module:
        module.write(snippets(ARCHITECTURE, "py"))
    program = """if True:
        import graphc as mx
        executor = mx.sym.MakeLoss(mx.sym.cube(mx.sym.var("x"))).simple_bind(mx.cpu(), x=(1,))
        assert executor.forward(True, x=mx.nd.array([2]))[0].asscalar() == 8
        executor.backward()
        assert executor.grad_dict["x"].asscalar() == 12"""
    run_python("-c", program, folder=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
