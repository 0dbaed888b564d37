"""Each stage of the compiler, as text. `pytest --update-golden` rewrites the files."""

from pathlib import Path

import pytest

import graphc as mx

GOLDEN = Path(__file__).with_name("golden")


def tiny_plan(context):
    def convolve(x, name):
        return mx.sym.Convolution(x, kernel=(1, 1), num_filter=2, no_bias=True, name=name)

    first = convolve(mx.sym.Variable("data"), "first")
    joined = mx.sym.Concat(first, convolve(first, "second"), name="joined")
    last = convolve(mx.sym.relu(mx.sym.BatchNorm(joined, name="norm"), name="relu"), "last")
    requests = dict.fromkeys(["first_weight", "second_weight", "last_weight"], "write")
    return mx.sym.MakeLoss(last, name="loss").plan(context, requests, data=(8, 1, 4, 4))


@pytest.mark.parametrize(
    "stage", ["primitives", "shared", "gradients", "fused", "instructions", "plan"]
)
def test_stage_prints_as_recorded(stage, golden):
    plan = tiny_plan(mx.reference())
    golden(GOLDEN / f"{stage}.txt", f"{plan if stage == 'plan' else plan.stage(stage)}\n")


def test_kernels_print_as_llvm():
    assert tiny_plan(mx.cpu()).stage("kernels").count("define void") > 5
