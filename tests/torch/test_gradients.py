"""Gradients of weights that share their memory with saved activations."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphc as mx
import graphc.torch
from tests.torch.comparing import assert_same, numbers, weighted_sum

pytestmark = pytest.mark.usefixtures("on_reference")

IMAGES = (4, 4, 16, 16)


def classifier():
    """Its images shrink as its weights grow."""
    layers, channels = [], IMAGES[1]
    for width, stride in (8, 1), (8, 1), (16, 2), (32, 2), (48, 2), (48, 1):
        layers += [nn.Conv2d(channels, width, 3, stride, 1), nn.BatchNorm2d(width), nn.Tanh()]
        channels = width
    return nn.Sequential(*layers).double()


def loss(run, seed):
    return weighted_sum(run(numbers(*IMAGES, seed=seed)))


def total_bytes(**options):
    return graphc.torch.plan(classifier(), numbers(*IMAGES), **options).total_bytes


def keeping_old_gradients(run, model):
    kept = []
    for seed in range(3):
        model.zero_grad()
        loss(run, seed).backward()
        kept.append(model[-3].weight.grad if seed else model[-3].weight.grad.numpy()[1:])
    return [torch.as_tensor(x) for x in kept]


def accumulating(run, model):
    for seed in range(3):
        loss(run, seed).backward()


def zeroing_after_the_forward_pass(run, model):
    for seed in range(3):
        total = loss(run, seed)
        model.zero_grad()
        total.backward()


def calling_twice(run, model):
    (loss(run, 0) * loss(run, 1)).backward()


def differentiating_twice(run, model):
    total = loss(run, 0)
    first = torch.autograd.grad(total, model.parameters(), retain_graph=True)
    return first, torch.autograd.grad(total * 3, model.parameters())


def dropping_a_call(run, model):
    loss(run, 0)
    loss(run, 1).backward()


def evaluating_in_between(run, model):
    total = loss(run, 0)
    with torch.no_grad():
        other = loss(run, 1)
    total.backward()
    return other


def checkpointing(run, model):
    model.eval()
    weighted_sum(checkpoint(run, numbers(*IMAGES), use_reentrant=False)).backward()


@pytest.mark.parametrize(
    "program",
    [
        keeping_old_gradients,
        accumulating,
        zeroing_after_the_forward_pass,
        calling_twice,
        differentiating_twice,
        dropping_a_call,
        evaluating_in_between,
        checkpointing,
    ],
)
@pytest.mark.parametrize("budget", [None, "min"])
def test_every_habit_gets_pytorchs_gradients(program, budget):
    assert_same(classifier(), program, {"memory_budget": budget, "tile": False})


def test_the_plan_is_what_a_step_holds_and_is_smaller():
    model = classifier()
    run = torch.compile(model, backend="graphc")
    loss(run, 0).backward()
    (plan,) = graphc.torch.plans()
    assert plan.total_bytes == total_bytes() < 0.85 * total_bytes(place_gradients=False)


def test_a_step_reuses_the_last_ones_gradients_once_they_are_dropped():
    model, addresses = classifier(), []
    run = torch.compile(model, backend="graphc")
    for seed in range(2):
        model.zero_grad()
        loss(run, seed).backward()
        addresses.append(model[-3].weight.grad.data_ptr())
    assert addresses[0] == addresses[1]


def test_each_gradient_has_a_storage_of_its_own_and_its_weights_strides():
    model = classifier().to(memory_format=torch.channels_last)
    loss(torch.compile(model, backend="graphc"), 0).backward()
    for weight in model.parameters():
        assert weight.grad.untyped_storage().nbytes() == weight.nbytes
        assert weight.grad.stride() == weight.stride()
        assert torch.equal(copy.deepcopy(weight.grad), weight.grad)


def test_every_budget_from_the_least_to_the_plain_plan_is_met():
    least, plain = total_bytes(memory_budget="min", tile=False), total_bytes()
    assert least <= plain
    for budget in range(least, plain, max((plain - least) // 5, 1)):
        assert total_bytes(memory_budget=budget, tile=False) <= budget
    with pytest.raises(mx.MemoryBudgetError) as error:
        total_bytes(memory_budget=least // 2, tile=False)
    assert error.value.smallest_bytes == least


def test_no_budget_below_the_least_is_met():
    """Here a plan that recomputes less than it could leaves more in the gradients' memory."""
    layers = (nn.TransformerEncoderLayer(64, 2, 512, batch_first=True) for _ in range(2))
    model, tokens = nn.Sequential(*layers), torch.zeros(2, 80, 64)

    def planned_bytes(budget):
        return graphc.torch.plan(model, tokens, memory_budget=budget, tile=False).total_bytes

    least = planned_bytes("min")
    assert planned_bytes(least) == least
    with pytest.raises(mx.MemoryBudgetError) as error:
        planned_bytes(least - 1)
    assert error.value.smallest_bytes == least


def test_a_budget_that_needs_zeroed_gradients_says_so():
    model = classifier()
    options = {"memory_budget": total_bytes(), "recompute": False}
    run = torch.compile(model, backend="graphc", options=options)
    loss(run, 0).backward()
    assert "of the arena ends the step as gradients" in str(graphc.torch.plans()[0])
    with pytest.raises(mx.MemoryBudgetError, match=r"call zero_grad\(\) before the forward pass"):
        loss(run, 1)
    model.zero_grad()
    loss(run, 1).backward()
