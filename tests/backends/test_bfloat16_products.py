"""Products that round their operands, against float64 on operands that are already rounded.

Only the order of float32 sums may differ, so one operand that is left unrounded shows.
"""

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import PLAIN, assert_close, bind, draw, heads_for, run_step
from tests.support.rounding import MIXED, to_bfloat16

S = mx.sym
data, weight = S.var("data"), S.var("weight")


def convolution(filters, kernel, operator=S.Convolution, **attributes):
    return operator(data, weight, num_filter=filters, kernel=kernel, no_bias=True, **attributes)


def batched(**flags):
    return S.batch_dot(data, weight, **flags)


SMALL = {
    "odd channels": (convolution(7, (3, 2), pad=(1, 1)), {"data": (3, 11, 5, 6)}),
    "depthwise": (convolution(5, (3, 3), num_group=5), {"data": (2, 5, 6, 7)}),
    "dense": (S.FullyConnected(data, weight, num_hidden=9, no_bias=True), {"data": (5, 21)}),
    "batched": (batched(), {"data": (2, 5, 9), "weight": (2, 9, 7)}),
}
LARGE = {
    "3x3": (convolution(21, (3, 3), pad=(1, 1)), {"data": (3, 19, 37, 41)}),
    "1x1": (convolution(531, (1, 1)), {"data": (5, 301, 7, 9)}),
    "whole vectors": (convolution(64, (1, 1)), {"data": (3, 96, 30, 31)}),
    "strided": (convolution(70, (3, 3), stride=(2, 2), pad=(1, 1)), {"data": (7, 33, 15, 12)}),
    "a stem": (convolution(24, (7, 7), stride=(2, 2), pad=(3, 3)), {"data": (3, 3, 61, 50)}),
    "an even stem": (convolution(17, (4, 4), dilate=(1, 3)), {"data": (2, 2, 21, 50)}),
    "dilated": (convolution(9, (3, 3), dilate=(17, 30), pad=(17, 30)), {"data": (2, 13, 33, 35)}),
    "even groups": (convolution(66, (3, 3), num_group=11), {"data": (3, 44, 12, 13)}),
    "odd groups": (convolution(55, (2, 2), num_group=5), {"data": (3, 45, 12, 13)}),
    "transposed": (
        convolution(19, (2, 2), S.Deconvolution, stride=(2, 2)),
        {"data": (2, 35, 9, 8)},
    ),
    "a volume": (convolution(17, (3, 2, 3), pad=(1, 1, 1)), {"data": (2, 18, 7, 9, 11)}),
    "a split weight": (
        S.FullyConnected(data, weight, num_hidden=1101, no_bias=True),
        {"data": (3, 2051)},
    ),
    "long sums": (batched(), {"data": (2, 30, 1101), "weight": (2, 1101, 37)}),
    "transposed factors": (
        batched(transpose_a=True, transpose_b=True),
        {"data": (3, 51, 70), "weight": (3, 601, 51)},
    ),
}


def check(symbol, shapes, context, optimizations=MIXED):
    values = draw(dict(zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0], strict=True)))
    actual = run_step(bind(symbol, values, context, optimizations=optimizations))
    rounded = {name: to_bfloat16(value) for name, value in values.items()}
    exact = bind(symbol, rounded, mx.reference(), "float64", optimizations=PLAIN)
    (output,) = exact.forward(is_train=True)
    exact.backward([to_bfloat16(head) for head in heads_for([output])])
    for name in "output 0", "prediction 0":
        assert_close(actual[name], output.asnumpy(), 2e-5, name)
    for name, gradient in exact.grad_dict.items():
        assert_close(actual[f"gradient {name}"], gradient.asnumpy(), 2e-5, name)


@pytest.mark.parametrize(("symbol", "shapes"), SMALL.values(), ids=SMALL)
def test_every_back_end(symbol, shapes, context):
    check(symbol, shapes, context)


@pytest.mark.parametrize(("symbol", "shapes"), LARGE.values(), ids=LARGE)
@pytest.mark.parametrize(
    ("width", "threads"),
    [("host", 1), ("host", 3), ("zen 4", 2), ("cooper lake", 2), ("avx2", 2), ("sse", 5)],
)
@pytest.mark.sampled(3)
def test_tiles_and_threads(symbol, shapes, width, threads, use_cpu):
    use_cpu(width, threads)
    check(symbol, shapes, mx.cpu())


@pytest.mark.parametrize("name", ["strided", "odd groups", "transposed", "long sums"])
@pytest.mark.parametrize("tf32", [False, True], ids=["float32", "TF32"])
@pytest.mark.exhaustive(on="emulated_gpu")
def test_tiles_and_splits_on_a_gpu(name, tf32, gpu):
    check(*LARGE[name], gpu, mx.Optimizations(bfloat16=True, tf32=tf32))


@pytest.mark.parametrize("batch", [1, 4, 9])
def test_a_smaller_batch_reads_nothing_of_a_larger_one(batch):
    symbol = convolution(20, (3, 3), stride=(2, 2))
    values = draw({"data": (12, 11, 9, 9), "weight": (20, 11, 3, 3)})
    executor = bind(symbol, values, mx.cpu(), optimizations=MIXED)
    run_step(executor, data=np.full((12, 11, 9, 9), np.nan))
    values["data"] = values["data"][:batch]
    actual = run_step(executor, data=values["data"])
    for name, expected in run_step(bind(symbol, values, mx.cpu(), optimizations=MIXED)).items():
        assert_close(actual[name], expected, 1e-5, name)


@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (19, 1), (35, 2)])
def test_an_infinity_at_the_end_of_a_short_tile_reaches_no_other_tap(channels, stride, use_cpu):
    """The dot product pairs that tile with a longer one, whose pixels go on past its end."""
    symbol = convolution(21, (3, 3), pad=(1, 1), stride=(stride, stride))
    values = draw({"data": (3, channels, 37 * stride, 19), "weight": (21, channels, 3, 3)})
    values["data"][:, 1, -1, 4] = np.inf
    direct = mx.Optimizations(bfloat16=True, winograd=False)

    def gradient(width):
        use_cpu(width, threads=1, cache_bytes=2**17)
        return run_step(bind(symbol, values, mx.cpu(), optimizations=direct))["gradient weight"]

    assert_close(gradient("zen 4"), gradient("cooper lake"), 2e-5)
