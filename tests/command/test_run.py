"""`graphc run`, which makes `import mxnet` give graphc."""

import os
import subprocess
import sys

from tests import ROOT

SCRIPT = """
import multiprocessing, sys
import mxnet.symbol.contrib
import mxnet as mx
from mxnet import nd
from mxnet.io import DataBatch
from mxnet.mod import Module
from mxnet.module.base_module import BaseModule
from mxnet.contrib.symbol import ROIAlign
from mxnet.contrib import onnx
from mxnet.contrib.onnx import import_model
import graphc, neighbour

def total(_):
    return float(mx.nd.ones(3).sum().asscalar())

if __name__ == "__main__":
    assert mx is graphc and nd is graphc.nd and DataBatch is graphc.io.DataBatch
    assert Module is mx.module.Module and issubclass(Module, BaseModule)
    assert mx.symbol.contrib.ROIAlign is ROIAlign and mx.io.__spec__.name == "graphc.io"
    assert onnx is mx.onnx and import_model is onnx.import_model
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], pool.map(total, [0]))
    for name in "mxnet.gluon", "mxnet.unheard":
        try:
            __import__(name)
        except ImportError as error:
            print(error)
    sys.exit(7)
"""


def run(*words, folder):
    command = [sys.executable, "-m", "graphc", "run", *words]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, check=False
    )


def test_a_script_and_its_workers_get_graphc(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(SCRIPT)
    (tmp_path / "code/neighbour.py").write_text("import mxnet")
    done = run("code/train.py", "--help", "-m", "--", "--version", folder=tmp_path)
    assert done.returncode == 7, done.stderr
    arguments, gluon, unheard = done.stdout.splitlines()
    assert arguments == "['--help', '-m', '--', '--version'] [3.0]"
    assert gluon.startswith("Gluon is out of scope")
    assert unheard == "No module named 'mxnet.unheard'"


def test_a_module_runs_too(tmp_path):
    (tmp_path / "tool.py").write_text("import mxnet; print(mxnet.__name__)")
    assert run("-m", "tool", folder=tmp_path).stdout == "graphc\n"


def test_bfloat16_reaches_the_scripts_networks(tmp_path):
    (tmp_path / "dense.py").write_text("""if True:
        import mxnet as mx
        net = mx.sym.FullyConnected(mx.sym.var("x"), mx.sym.var("w"), num_hidden=1, no_bias=True)
        print(net.eval(mx.reference(), x=mx.nd.array([[257]]), w=mx.nd.ones((1, 1)))[0].asscalar())
    """)
    assert run("--bfloat16", "dense.py", folder=tmp_path).stdout == "256.0\n"


def test_a_missing_script_is_named(tmp_path):
    assert "absent.py" in run("absent.py", folder=tmp_path).stderr
    assert "name a script" in run(folder=tmp_path).stderr
