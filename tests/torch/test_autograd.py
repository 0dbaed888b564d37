"""What a forward graph alone would get wrong: gradient rules, writes, and who owns memory."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import graphc as mx
import graphc.torch
from tests.torch.comparing import (
    Model,
    assert_drops_a_quarter,
    assert_same,
    assert_same_step,
    block,
    documents,
    numbers,
    step,
    weighted_sum,
)

pytestmark = pytest.mark.usefixtures("on_reference")

IMAGES = (2, 4, 5, 5)


def without_grad(x):
    with torch.no_grad():
        scale, row = x.square().sum(), x[0]
    return x * scale + x.detach().exp() * (row + x)


def unrecorded_writes(x):
    y = x * 2
    y.detach().mul_(3)
    y.data[0] += 1
    with torch.no_grad():
        y[1:].clamp_(-1, 1)
    return y * x


def writes_to_detached(x):
    base = x * 2
    alias = base.detach()
    alias += x.sin()
    with torch.no_grad():
        made = x.cos()
    made[0] = x[1]
    return alias * base * made


def writes_through_views(x):
    y = x * 1
    row, flat = y[1], y.view(-1)
    y.t()[::2].add_(x.t()[1::2].exp())
    y.unsqueeze(0).permute(2, 0, 1)[0] = 5
    flat[-3:] += x[0, :3]
    first, second = (y * 1).chunk(2, 1)
    return row * 1, first * second, y.unsqueeze_(0)


def writes_to_input(x):
    before = (x * 1).sin()
    x[1:].relu_()
    return before * x, x[0]


@pytest.mark.parametrize(
    "function",
    [without_grad, unrecorded_writes, writes_to_detached, writes_through_views, writes_to_input],
)
def test_gradients_follow_autograd(function):
    assert_same_step(function, (3, 4), fullgraph=True)


def test_a_write_to_an_input_reaches_the_caller_and_its_history():
    def program(run, _):
        x = numbers(3, 4, grad=True)
        given = x * 2
        output = run(given)
        weighted_sum([output, given]).backward()
        return output, given, x.grad

    assert_same(Model(lambda _, x: x.relu_() * 3), program)


def test_weights_and_buffers_that_the_model_writes():
    def forward(own, x):
        with torch.no_grad():
            own.layer.weight.clamp_(-0.2, 0.2)
            own.average.lerp_(x.mean(0), 0.5)
        return own.layer(x - own.average)

    model = Model(forward, layer=nn.Linear(4, 2))
    model.register_buffer("average", numbers(4))
    assert_same(model, lambda run, _: [step(run, (3, 4)) for _ in range(2)], fullgraph=True)


def test_a_norm_that_is_called_twice_moves_twice():
    assert_same_step(Model(lambda own, x: own.block(own.block(x)), block=block()), IMAGES)


def test_outputs_have_eager_strides_and_aliases():
    def forward(own, x):
        y = own.block(x)
        return y, y.permute(0, 2, 3, 1)[1:], x[0], (y * 2).transpose(0, 1).clone()

    def program(run, _):
        x = numbers(*IMAGES).contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            outputs = run(x)
            outputs[1].zero_()
            outputs[2].zero_()
        return outputs, x, [torch.tensor(y.stride()) for y in outputs]

    assert_same(Model(forward, block=block()), program)


@pytest.mark.parametrize(
    "view", [lambda x: x[:, :, ::2, 1::2], lambda x: x[:1].expand(3, -1, -1, -1), lambda x: x.mT]
)
def test_inputs_are_used_where_they_lie(view):
    def program(run, _):
        x = numbers(2, 4, 6, 6, grad=True)
        weighted_sum(run(view(x))).backward()
        return x.grad

    assert_same(block(), program)


def test_an_output_may_be_written_before_the_backward_pass():
    """graphc computes the ReLU again from `y`, which eager PyTorch does not keep."""

    def forward(own, x):
        y = own.first(x)
        return y, own.second(y.relu())

    def program(run, _):
        y, z = run(numbers(3, 4))
        weighted_sum([y.add_(5), z]).backward()

    assert_same(Model(forward, first=nn.Linear(4, 4), second=nn.Linear(4, 2)), program)


def test_an_input_that_was_written_since_is_refused():
    x = numbers(*IMAGES)
    output = torch.compile(block(), backend="graphc")(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_an_unused_output_gives_no_gradient_and_no_nan():
    def forward(own, x):
        y = own.used(x)
        return y, (own.unused(y) * 1e6).exp()

    def program(run, _):
        for _ in range(2):
            weighted_sum(run(numbers(3, 4))[0]).backward()

    assert_same(Model(forward, used=nn.Linear(4, 4), unused=nn.Linear(4, 4)), program)


@pytest.mark.parametrize("options", [None, {"memory_budget": "min"}], ids=str)
def test_several_calls_and_backward_passes(options):
    def program(run, model):
        first, second = run(numbers(*IMAGES)), run(numbers(*IMAGES, seed=1))
        kept = torch.autograd.grad(weighted_sum(first), [*model.parameters()], retain_graph=True)
        weighted_sum(first * second).backward()
        return kept, step(run, IMAGES)

    assert_same(block(), program, options)


def test_a_second_backward_pass_needs_retain_graph_and_a_higher_one_is_refused():
    run = torch.compile(block(), backend="graphc")
    output = run(numbers(*IMAGES))
    output.backward(output.detach())
    with pytest.raises(RuntimeError, match="retain_graph"):
        output.backward(output.detach())
    x = numbers(*IMAGES, grad=True)
    with pytest.raises(mx.MXNetError, match="create_graph"):
        torch.autograd.grad(run(x).sum(), x, create_graph=True)


def test_weights_that_change_unannounced_and_hooks_on_them():
    def program(run, model):
        model[0].weight.register_hook(lambda gradient: gradient * 3)
        seen = [step(run, IMAGES)]
        model[0].weight.data.mul_(2)
        seen.append(step(run, IMAGES))
        model[0].weight.data = model[0].weight.data + 1
        return seen, step(run, IMAGES)

    assert_same(block(), program)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, head):
        return -head


@torch.library.custom_op("graphc_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda ctx, head: head * 5)


def hooked(x):
    y = x.sin()
    earlier = y * 2
    y.register_hook(lambda gradient: gradient * 3)
    return y + earlier


def in_autocast(x):
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        y = doubled(x.cos()).sin()
    return y * x


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (Reversed.apply, "autograd_function_apply"),
        (doubled, "doubled"),
        (in_autocast, "doubled"),
        (hooked, "register_hook"),
        (lambda x: x.cumsum(1), "cumsum"),
        (lambda x: x.as_strided((2, 4, 2, 2), (100, 25, 2, 1), 1), "as_strided"),
        (lambda x: x * x.sum().item(), "item"),
        (lambda x: x * x.detach().round().view(torch.int64).double() / 2**62, "view"),
    ],
)
def test_pytorch_runs_only_what_graphc_cannot(function, named):
    model = Model(lambda own, x: own.b(function(own.a(x))), a=block(), b=block())
    with pytest.warns(graphc.torch.FallbackWarning, match=named) as caught:
        assert_same(model, lambda run, _: [step(run, IMAGES) for _ in range(2)], fullgraph=True)
    assert [x.category for x in caught].count(graphc.torch.FallbackWarning) == 1
    layers = {x["layer"] for plan in documents() for x in plan["steps"]}
    assert {"a.0", "b.0"} <= layers
    assert all(named in str(plan) for plan in graphc.torch.plans())


def test_inputs_that_overlap_one_that_is_written():
    def program(run, _):
        x = numbers(6)
        return run(x[:4], x[2:]), x

    with pytest.warns(graphc.torch.FallbackWarning, match="overlaps"):
        assert_same(Model(lambda _, x, y: x.mul_(2) + y), program)


def test_a_float_that_changes_is_not_planned_again():
    def program(run, _):
        return [run(numbers(3), scale) for scale in (0.5, 0.25, 0.125, 2.5, 3.5)]

    assert_same(Model(lambda _, x, scale: x.sin() * (1 - scale)), program)
    assert len(graphc.torch.plans()) == 2  # Dynamo takes the first for a constant


def test_more_sizes_than_dynamo_would_compile_for():
    shapes = [(batch, 4, side, side) for batch, side in zip([2, 3] * 5, range(3, 13), strict=True)]
    assert_same(block(), lambda run, _: [step(run, shape) for shape in shapes], fullgraph=True)
    assert len(graphc.torch.plans()) == len(shapes)


@pytest.mark.parametrize("use_reentrant", [False, True, None])
def test_dropout_follows_the_seed_and_is_replayed(use_reentrant):
    compiled = torch.compile(nn.Dropout(0.25), backend="graphc", options={"memory_budget": "min"})

    def run(x):
        return (
            compiled(x)
            if use_reentrant is None
            else checkpoint(compiled, x, use_reentrant=use_reentrant)
        )

    assert_drops_a_quarter(run)


def test_a_model_without_dropout_leaves_the_generator_alone():
    model = block()
    before = torch.get_rng_state()
    step(torch.compile(model, backend="graphc"), IMAGES)
    assert torch.equal(torch.get_rng_state(), before)


def two_calls(run, _):
    weighted_sum(run(numbers(*IMAGES)) * run(numbers(*IMAGES, seed=1))).backward()


@pytest.mark.parametrize(
    "normalized",
    [
        parametrizations.spectral_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        lambda layer: parametrizations.weight_norm(layer, dim=None),
    ],
)
def test_parametrized_weights(normalized):
    model = nn.Sequential(normalized(nn.Conv2d(4, 4, 3).double()), nn.Tanh())
    assert_same(model, two_calls)


def test_a_teacher_that_moves_in_each_call():
    def forward(own, x):
        with torch.no_grad():
            torch._foreach_lerp_([*own.teacher.parameters()], [*own.student.parameters()], 0.3)
            target = own.teacher(x)
        return own.student(x) * target

    with pytest.warns(graphc.torch.FallbackWarning, match="_foreach"):
        assert_same(Model(forward, student=nn.Linear(5, 4), teacher=nn.Linear(5, 4)), two_calls)


def test_a_clone_of_an_input_outlasts_a_write_to_it():
    def program(run, model):
        output = run(numbers(3, 4))
        model.queue.add_(1)
        weighted_sum(output).backward()

    model = Model(lambda own, x: own.layer(x) @ own.queue.clone().detach(), layer=nn.Linear(4, 4))
    model.register_buffer("queue", numbers(4, 6))
    assert_same(model, program)


@pytest.mark.parametrize("options", [None, {"memory_budget": "min"}], ids=str)
def test_a_later_graph_may_write_to_an_earlier_ones_input(options):
    def forward(own, x):
        y = own.first(x)[:, ::2]
        torch._dynamo.graph_break()
        z = own.second(y.relu())
        torch._dynamo.graph_break()
        y += z
        return y.sin()

    model = Model(forward, first=nn.Linear(4, 8), second=nn.Linear(4, 4))
    assert_same_step(model, (3, 4), options=options)


def test_moving_statistics_spoils_no_earlier_call():
    """As when a gradient penalty goes through the model itself."""
    assert_same(
        block(), lambda run, own: (own(numbers(*IMAGES)) * run(numbers(*IMAGES))).sum().backward()
    )

    model, x = block().eval(), numbers(*IMAGES, grad=True)
    run, expected = torch.compile(model, backend="graphc"), step(model, IMAGES)[1][0]
    frozen = run(x)
    model.train()
    run(x)
    weighted_sum(frozen).backward()
    torch.testing.assert_close(x.grad, expected)


def test_an_input_that_the_output_is_added_to_is_freed():
    x = numbers(3, grad=True) * 1
    x += torch.compile(nn.Tanh(), backend="graphc")(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "loss",
    [torch.sgn, lambda y: nn.functional.embedding(torch.tensor([1]), y, sparse=True)],
    ids=["zero", "sparse"],
)
def test_gradients_that_are_not_in_memory(loss):
    def program(run, _):
        x = numbers(3, 4, grad=True)
        loss(run(x)).sum().backward()
        return x.grad.to_dense()

    assert_same(Model(lambda _, x: x * 2), program)


def test_a_batch_of_gradients_is_refused():
    run = torch.compile(nn.Tanh(), backend="graphc")
    with pytest.raises(mx.MXNetError, match="vectorize"):
        torch.autograd.functional.jacobian(run, numbers(3), vectorize=True)


def test_watching_an_output_that_the_graph_also_reads_warns():
    def program(run, _):
        y, z = run(numbers(3, 4))
        y.retain_grad()
        weighted_sum([y, z]).backward()
        return y.grad

    def forward(own, x):
        y = own.layer(x)
        if own.breaks:
            torch._dynamo.graph_break()
        return y, y.sin()

    model = Model(forward, layer=nn.Linear(4, 4))
    model.breaks = True
    assert_same(model, program)
    model.breaks = False
    with pytest.warns(RuntimeWarning, match="'layer' lacks"):
        program(torch.compile(model, backend="graphc"), model)


def test_a_checkpoint_that_cannot_be_traced_whole_keeps_its_dropout():
    def region(x):
        return Reversed.apply(nn.functional.dropout(x) * 4).exp()

    x = torch.ones(256, requires_grad=True)
    run = torch.compile(lambda x: checkpoint(region, x, use_reentrant=False), backend="graphc")
    with pytest.warns(graphc.torch.FallbackWarning, match="memory: autograd_function_apply"):
        output = run(x)
    output.sum().backward()
    torch.testing.assert_close(x.grad, -output * output.log())
    assert len(graphc.torch.plans()) == 2


def test_a_subclass_such_as_an_image_with_metadata():
    class Image(torch.Tensor):
        pass

    def program(run, _):
        output = run(numbers(*IMAGES).as_subclass(Image))
        weighted_sum(output).backward()
        assert type(output) is Image
        return output

    assert_same(block(), program)


def test_a_profile_shows_what_pytorch_ran_and_not_what_was_traced():
    run = torch.compile(block(), backend="graphc", dynamic=True)
    run(numbers(*IMAGES))
    with torch.profiler.profile(acc_events=True) as profile:
        run(numbers(3, *IMAGES[1:])).cumsum(0)
    names = {event.name for event in profile.events()}
    assert "aten::cumsum" in names
    assert "aten::convolution" not in names
