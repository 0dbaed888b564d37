"""CUDA tensors on a card, and on the emulator the same path with CPU tensors in their place."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import graphc as mx
import graphc.torch
from graphc._runtime.devices import queueing_on
from graphc.torch import _devices
from tests.torch.comparing import assert_drops_a_quarter, assert_same, block, documents, numbers

IMAGES = (2, 4, 6, 6)


def two_steps(run, model):
    outputs = []
    for seed in range(2):
        outputs.append(run(numbers(*IMAGES, seed=seed).to(model[0][0].weight.device)))
        outputs[-1].square().sum().backward()
    return outputs


@pytest.mark.cuda
def test_kernels_run_in_borrowed_memory_on_the_callers_stream(emulated_gpu, monkeypatch):
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, 1234))
    monkeypatch.setattr(_devices, "context_of", lambda _: mx.gpu())
    monkeypatch.setattr(_devices.Queue, "running_in", lambda *_: queueing_on(mx.gpu(), stream))
    streams = set()
    monkeypatch.setattr(emulated_gpu.order, "launch", lambda own: streams.add(own.ptr))
    assert_same(nn.Sequential(block()), two_steps)
    assert [plan["device"] for plan in documents()] == ["gpu(0)"]
    assert streams == {1234}


def on_card(test):
    has_none = pytest.mark.skipif(not torch.cuda.is_available(), reason="this PyTorch has no card")
    return pytest.mark.gpu(pytest.mark.usefixtures("real_gpu")(has_none(test)))


@on_card
def test_cuda_tensors_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(nn.Sequential(block(), block()).cuda(), two_steps)
    assert [plan["device"] for plan in documents()] == ["gpu(0)"]


@on_card
def test_training_on_the_default_stream():
    def program(run, model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            two_steps(run, model)
            optimizer.step()
        model.eval()
        with torch.no_grad():
            return run(numbers(*IMAGES).cuda())

    assert_same(nn.Sequential(block(), block()).cuda(), program)


@on_card
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_errs_about_as_pytorch_does(dtype):
    model, x = nn.Sequential(block(16), block(16)).cuda(), numbers(8, 16, 12, 12).cuda()

    def results(run, x, *, is_mixed):
        run.zero_grad()
        with torch.autocast("cuda", dtype, enabled=is_mixed):
            output = run(x)
        (output * numbers(*x.shape, seed=9).cuda()).sum().backward()
        return output, torch.cat([weight.grad.flatten() for weight in run.parameters()])

    exact = results(copy.deepcopy(model), x, is_mixed=False)
    theirs = results(model.float(), x.float(), is_mixed=True)
    ours = results(torch.compile(model, backend="graphc"), x.float(), is_mixed=True)
    for own, other, wanted in zip(ours, theirs, exact, strict=True):
        assert own.dtype == other.dtype
        assert 0 < (own - wanted).norm() < 1.5 * (other - wanted).norm()


@on_card
def test_dropout_follows_the_seed_of_the_card():
    compiled = torch.compile(nn.Dropout(0.25), backend="graphc")
    assert_drops_a_quarter(compiled, "cuda")


@on_card
def test_a_budget_bounds_what_pytorch_allocates():
    model = nn.Sequential(*(block(16) for _ in range(16))).cuda()
    x = numbers(16, 16, 64, 64).cuda()
    budget = int(0.7 * graphc.torch.plan(model, x).total_bytes)
    peaks = []

    def program(run, _):
        head = torch.ones_like(x).cumsum(3).sin()
        held_bytes = torch.cuda.memory_allocated() - x.nbytes - head.nbytes
        torch.cuda.reset_peak_memory_stats()
        run(x).backward(head)
        peaks.append(torch.cuda.max_memory_allocated() - held_bytes)

    assert_same(model, program, {"memory_budget": budget}, tolerance=1e-7)
    eager_bytes, own_bytes = peaks
    assert own_bytes <= budget < eager_bytes
