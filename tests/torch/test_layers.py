"""Layers as people write them, with nothing left to PyTorch: a fallback's warning is an error."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import graphc.torch
from tests.torch.comparing import Model, assert_same, assert_same_step, numbers, weighted_sum

IMAGES, VOLUMES, TOKENS = (2, 4, 6, 8), (2, 4, 4, 6, 5), (2, 5, 8)


LAYERS = {
    "convolution": (lambda: nn.Conv2d(4, 6, 3, 2, 2, 2, groups=2), IMAGES),
    "reflected": (lambda: nn.Conv1d(5, 3, 4, padding="same", padding_mode="reflect"), TOKENS),
    "transposed": (lambda: nn.ConvTranspose3d(4, 2, 3, 2, 1, output_padding=1), VOLUMES),
    "batch norm": (lambda: nn.BatchNorm3d(4, momentum=0.3), VOLUMES),
    "frozen norm": (lambda: nn.BatchNorm2d(4).eval(), IMAGES),
    "instance norm": (lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGES),
    "group norm": (lambda: nn.GroupNorm(2, 4), VOLUMES),
    "rms norm": (lambda: nn.RMSNorm(8), TOKENS),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "average pool": (lambda: nn.AvgPool3d(3, 2, 1, count_include_pad=False), VOLUMES),
    "adaptive pool": (lambda: nn.AdaptiveAvgPool2d((4, 3)), IMAGES),
    "nearest": (lambda: nn.Upsample(scale_factor=1.7), IMAGES),
    "trilinear": (lambda: nn.Upsample(scale_factor=2, mode="trilinear"), VOLUMES),
    "pixel shuffle": (lambda: nn.PixelShuffle(2), IMAGES),
    "prelu": (lambda: nn.PReLU(4), IMAGES),
    "transformer": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True),
        TOKENS,
    ),
}


@pytest.mark.usefixtures("on_reference")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name):
    make, shape = LAYERS[name]
    assert_same_step(Model(lambda own, x: own.layer(x), layer=make()), shape)
    assert len(graphc.torch.plans()) == 1


def kinks(x):
    clamped = x.clamp(-1, 1) + functional.hardtanh(x) + functional.hardswish(3 * x) + x.abs()
    extremes = x.amax(1) + x.max(1).values + x.min() + torch.maximum(x[:, 0], x[:, 1])
    return clamped + functional.leaky_relu(x), extremes, x[:1, 3].norm(), x[:, :2].std(1)


@pytest.mark.usefixtures("on_reference")
def test_gradients_at_ties_and_kinks():
    def program(run, _):
        x = torch.tensor([[1, 1, -1, 0], [0, 0, 0, -1]], dtype=torch.float64, requires_grad=True)
        weighted_sum(run(x)).backward()
        return x.grad

    assert_same(Model(lambda _, x: kinks(x)), program)


@pytest.mark.usefixtures("on_reference")
def test_attention_with_a_row_that_sees_nothing():
    def attend(_, x):
        mask = torch.ones(5, 5, dtype=torch.bool).tril(-1)
        heads = x.view(2, 5, 2, 4).transpose(1, 2)
        masked = functional.scaled_dot_product_attention(heads, heads, heads, mask)
        fewer = heads[:, :1]
        causal = functional.scaled_dot_product_attention(
            heads, fewer, fewer, is_causal=True, enable_gqa=True
        )
        return masked + causal

    assert_same_step(Model(attend), TOKENS)


@pytest.mark.usefixtures("on_reference")
def test_embeddings_and_a_loss_with_ignored_labels():
    def language_model(own, tokens, labels):
        scores = own.head(own.words(tokens) + own.places(torch.arange(3)))
        scores = scores.masked_fill((tokens == 4)[..., None] & (torch.arange(5) == 0), -math.inf)
        return functional.cross_entropy(scores.flatten(0, 1), labels.flatten())

    layers = {"words": nn.Embedding(5, 4, padding_idx=0), "places": nn.Embedding(3, 4)}
    model = Model(language_model, head=nn.Linear(4, 5), **layers)
    model.head.weight = model.words.weight
    tokens, labels = torch.tensor([[1, 0, 4], [4, 2, 0]]), torch.tensor([[2, -100, 1], [3, 3, 0]])
    assert_same(model, lambda run, _: run(tokens, labels).backward())

    compiled = torch.compile(model, backend="graphc")
    for wrong, layer in ((tokens + 1, labels), "words"), ((tokens, labels + 2), "nll_loss"):
        with pytest.raises(IndexError, match=f"{layer}.* index"):
            compiled(*wrong)


def dense_net():
    def forward(own, x):
        features = [own.stem(x)]
        for layer in own.layers:
            features.append(layer(torch.cat(features, 1)))
        return own.head(functional.adaptive_avg_pool2d(torch.cat(features, 1), 1).flatten(1))

    def layer(channels):
        return nn.Sequential(
            nn.BatchNorm2d(channels), nn.ReLU(True), nn.Conv2d(channels, 4, 3, 1, 1)
        )

    layers = nn.ModuleList(layer(8 + 4 * n) for n in range(3))
    return Model(forward, stem=nn.Conv2d(4, 8, 1), layers=layers, head=nn.Linear(20, 3))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_dense_net_trains_and_predicts_on_the_cpus_kernels(layout):
    def program(run, model):
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
        for seed in range(2):
            optimizer.zero_grad()
            model.train()
            weighted_sum(run(numbers(*IMAGES, seed=seed).to(memory_format=layout))).backward()
            optimizer.step()
            model.eval()
            with torch.inference_mode():
                seen.append(run(numbers(*IMAGES)))
        return seen

    assert_same(dense_net().to(memory_format=layout), program, fullgraph=True)
    assert [plan.concat_copied_bytes for plan in graphc.torch.plans()] == [0, 0]


def test_autocast_turns_mixed_precision_on():
    model, x = dense_net().float(), numbers(8, *IMAGES[1:]).float()

    def results(run, *, is_mixed):
        model.zero_grad()
        with torch.autocast("cpu", enabled=is_mixed):
            output = run(x)
        weighted_sum(output).backward()
        return output, torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact, theirs = results(model, is_mixed=False), results(model, is_mixed=True)
    ours = results(torch.compile(model, backend="graphc"), is_mixed=True)
    for own, other, wanted in zip(ours, theirs, exact, strict=True):
        assert own.dtype == other.dtype
        assert 0 < (own - wanted).norm() < 1.5 * (other - wanted).norm()
    (plan,) = graphc.torch.plans()
    assert "Mixed precision" in str(plan)


@pytest.mark.usefixtures("on_reference")
def test_a_product_outside_autocast_keeps_float32():
    def forward(own, x):
        with torch.autocast("cpu", enabled=False):
            exact = x @ x.T
        return own.layer(exact), exact

    model, x = Model(forward, layer=nn.Linear(6, 2)).float(), numbers(6, 6).float()
    with torch.autocast("cpu"):
        rounded, exact = torch.compile(model, backend="graphc")(x)
    assert rounded.dtype == torch.bfloat16
    torch.testing.assert_close(exact, x @ x.T)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_model_of_16_bits(dtype):
    layers = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(192, 2)

    def program(run, _):
        output = run(numbers(*IMAGES).to(dtype))
        output.sum().backward()
        return output

    assert_same(nn.Sequential(*layers).to(dtype), program, tolerance=4 * torch.finfo(dtype).eps)


@pytest.mark.usefixtures("on_reference")
def test_an_explicit_cast_rounds():
    x = numbers(50).float()
    rounded = torch.compile(lambda x: x.bfloat16().float() * 2, backend="graphc")(x)
    assert torch.equal(rounded, x.bfloat16().float() * 2)


@pytest.mark.usefixtures("on_reference")
@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_the_fused_layers_of_inference(activation, norm_first):
    def forward(own, x, padding, future):
        x = own.encoder(own.encoder(own.encoder(x), future), None, padding)
        return own.attention(x, x, x, padding), own.attention(x, x, x, need_weights=False)

    def program(run, _):
        with torch.no_grad():
            padding = torch.arange(5) >= torch.tensor([[5], [3]])
            return run(numbers(*TOKENS), padding, torch.ones(5, 5, dtype=torch.bool).triu(1))

    settings = {"activation": activation, "norm_first": norm_first, "batch_first": True}
    encoder = nn.TransformerEncoderLayer(8, 2, 16, **settings)
    model = Model(forward, encoder=encoder, attention=nn.MultiheadAttention(8, 2, batch_first=True))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.5)
    assert_same(model.eval(), program)


@pytest.mark.usefixtures("on_reference")
def test_an_empty_cache_a_product_of_masks_and_out():
    def function(x):
        scale = torch.empty_like(x)
        torch.exp(x.detach(), out=scale)
        return torch.cat([torch.tensor([], dtype=x.dtype), x * scale], -2) * x.isfinite()

    assert_same_step(function, TOKENS)


def test_torchscripts_isinstance_keeps_its_answers_and_a_tensors_breaks_no_graph():
    def skip(x, other=None):
        return x + other if torch.jit.isinstance(other, torch.Tensor) else -x

    def stack(x):
        parts = [x, 2 * x]
        return sum(parts) * torch.jit.isinstance(parts, list[torch.Tensor]) + torch.jit.isinstance(
            parts, (list[int], int)
        )

    assert_same_step(lambda x: skip(x, skip(x * x)), (3, 4), fullgraph=True)
    assert_same_step(stack, (3, 4))


@pytest.mark.parametrize("strides", [(9, 0, 3, 1), (16, 1, 0, 0), (0, 9, 3, 1), (1, 2, 1, 1)])
def test_a_weight_whose_elements_repeat(strides):
    """The CPU's kernels reorder it by the addresses of its elements."""
    dense, depthwise = (numbers(400).as_strided((16, n, 3, 3), strides) for n in (16, 1))
    matrix = numbers(400).as_strided((5, 7), strides[:2])

    def layers(x):
        return torch.conv2d(torch.conv2d(x, dense), depthwise, groups=16) @ matrix

    assert_same_step(layers, (2, 16, 9, 9))
