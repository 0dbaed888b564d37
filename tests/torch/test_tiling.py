"""Models under budgets that only tiles can meet, against eager PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import graphc as mx
import graphc.torch
from tests.torch.comparing import Model, assert_same, documents, numbers, weighted_sum

pytestmark = pytest.mark.usefixtures("on_reference")


def stage(convolution, norm, inputs, **settings):
    return nn.Sequential(convolution(inputs, 12, 3, **{"padding": 1} | settings), norm, nn.SiLU())


def segment(own, x):
    skip = own.second(own.first(x))
    raised = functional.interpolate(own.lower(skip), skip.shape[2:], mode=own.mode)
    return own.last(own.merge(torch.cat([raised, skip], 1)))


def unet(convolution, norm, mode):
    model = Model(
        segment,
        first=stage(convolution, norm(), 1, padding_mode="reflect"),
        second=stage(convolution, norm(), 12, dilation=2, padding=2),
        lower=stage(convolution, norm(), 12, stride=2),
        merge=stage(convolution, norm(), 24),
        last=convolution(12, 1, 1),
    )
    model.mode = mode
    return model


def attend(own, x, is_causal=True):
    queries, keys, values = own.project(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal)


MODELS = {
    "batch norm": (lambda: unet(nn.Conv2d, lambda: nn.BatchNorm2d(12), "bilinear"), (1, 1, 97, 23)),
    "group norm": (lambda: unet(nn.Conv2d, lambda: nn.GroupNorm(3, 12), "nearest"), (5, 1, 23, 19)),
    "volumes": (
        lambda: unet(nn.Conv3d, lambda: nn.InstanceNorm3d(12, affine=True), "trilinear"),
        (1, 1, 61, 9, 7),
    ),
    "attention": (lambda: Model(attend, project=nn.Linear(3, 24)), (1, 211, 3)),
}


def two_steps(shape):
    def program(run, _):
        outputs = []
        for seed in range(2):
            outputs.append(run(numbers(*shape, seed=seed)))
            weighted_sum(outputs[-1]).backward()
        return outputs

    return program


@pytest.mark.parametrize(("build", "shape"), MODELS.values(), ids=MODELS)
@pytest.mark.sampled(2)
def test_outputs_gradients_and_running_statistics(build, shape):
    model = build()
    whole = graphc.torch.plan(model, numbers(*shape), memory_budget="min", tile=False)
    budget = int(0.85 * whole.total_bytes)
    assert_same(model, two_steps(shape), {"memory_budget": budget})
    (plan,) = documents()
    assert plan["loops"]
    assert plan["total_bytes"] <= budget


@pytest.mark.parametrize("batch", [1, 2])
def test_each_layer_of_attention_is_split_along_its_queries(batch):
    """Not along its keys, as the projection of its values suggests, nor along a few samples."""

    def block(own, x):
        return x + own.merge(attend(own, x, is_causal=False).transpose(1, 2).flatten(2))

    blocks = (Model(block, project=nn.Linear(3, 24), merge=nn.Linear(8, 3)) for _ in range(3))
    model = nn.Sequential(*blocks)
    with torch.no_grad():
        plan = graphc.torch.plan(model, numbers(batch, 512, 3), memory_budget="min")
    assert plan.total_bytes < 512 * 512 * 8


def test_the_error_names_the_module_that_cannot_be_split():
    def shuffled(own, x):
        return own.last(own.shuffle(own.first(x)))

    model = Model(
        shuffled,
        first=nn.Conv2d(1, 32, 3),
        shuffle=Model(lambda _, x: x.flatten()[torch.arange(x.numel()).flip(0)].view_as(x)),
        last=nn.Conv2d(32, 1, 3),
    )
    with pytest.raises(mx.MemoryBudgetError, match=r"'shuffle\S*' needs .* cannot be split"):
        graphc.torch.plan(model, numbers(1, 1, 64, 64), memory_budget="200KiB")
