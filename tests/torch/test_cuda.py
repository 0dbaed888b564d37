"""CUDA tensors on a card, and on the emulator the same path with CPU tensors in their place."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import graphc as mx
from graphc._runtime.devices import queueing_on
from graphc.torch import _devices
from tests.torch.comparing import assert_same, block, documents, numbers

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


@pytest.mark.gpu
@pytest.mark.usefixtures("real_gpu")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="this PyTorch has no card")
def test_cuda_tensors_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(nn.Sequential(block(), block()).cuda(), two_steps)
    assert [plan["device"] for plan in documents()] == ["gpu(0)"]
