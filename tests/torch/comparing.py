"""Runs one program on an eager model and on its compiled twin."""

import copy
import json

import pytest
import torch
from torch import nn

import graphc.torch

_twins = []  # the latest, whose plans last as long as it does


def numbers(*shape, seed=0, grad=False):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_(grad)


class Model(nn.Module):
    """A few layers, and a function of them and of the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.double()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def block(channels=4):
    layers = nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.Tanh()
    return nn.Sequential(*layers).double()


def weighted_sum(outputs):
    tensors = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    return sum((x * numbers(*x.shape, seed=9)).sum() for x in tensors if x.requires_grad)


def step(run, *shapes):
    inputs = [numbers(*shape, seed=seed, grad=True) for seed, shape in enumerate(shapes)]
    outputs = run(*(x.clone() for x in inputs))
    weighted_sum(outputs).backward()
    return outputs, [x.grad for x in inputs]


def assert_same(model, program, options=None, tolerance=1e-9, **keywords):
    """`program(run, model)` gives tensors. The model's state and gradients are compared too."""
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="graphc", options=options, **keywords)
    expected, actual = (
        (program(run, own), own.state_dict(), {x: y.grad for x, y in own.named_parameters()})
        for run, own in [(model, model), (compiled, twin)]
    )
    _twins[:] = [twin]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return actual[0], expected[0]


def assert_same_step(model, *shapes, **keywords):
    model = model if isinstance(model, nn.Module) else Model(lambda _, *x, own=model: own(*x))
    return assert_same(model, lambda run, _: step(run, *shapes), **keywords)


def assert_drops_a_quarter(run, device="cpu"):
    """Each call draws its own mask, from PyTorch's seed, and its backward pass uses that one."""

    def masks(seed):
        torch.manual_seed(seed)
        inputs = [torch.ones(4096, device=device, requires_grad=True) for _ in range(2)]
        outputs = torch.stack([run(x) for x in inputs])
        outputs.sum().backward()
        assert torch.equal(outputs, torch.stack([x.grad for x in inputs]))
        return outputs

    first = masks(1)
    assert torch.equal(first, masks(1))
    assert not torch.equal(first, masks(2))
    assert not torch.equal(*first)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


def documents():
    return [json.loads(plan.to_json()) for plan in graphc.torch.plans()]
