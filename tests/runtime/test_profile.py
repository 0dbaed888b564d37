"""The profile of a step. Its times are not tested, only what it lists and leaves alone."""

import numpy as np
import pytest

import graphc as mx
from graphc._runtime.profiling import Timing
from tests.compiler.test_budget import SHAPE, chain, residual
from tests.support.harness import assert_same_results, bind, fill_like_a_network

S = mx.sym


def test_products_are_counted_by_layer_at_the_present_size(context):
    window = {"kernel": (3, 3), "stride": (2, 2), "num_group": 2, "no_bias": True}
    symbol = S.Convolution(S.Variable("x"), num_filter=6, name="a\nb", **window)
    executor = symbol.simple_bind(context, x=(5, 4, 9, 9))
    executor.forward(x=np.ones((2, 4, 9, 9)))
    profile = executor.profile(repeats=1)
    flops = 2 * (2 * 6 * 4 * 4) * (2 * 3 * 3)
    assert [
        (x.layer, x.phase, x.kind, x.flop_count) for x in profile.instructions if x.flop_count
    ] == [
        ("a\nb", "forward", "Convolve", flops),
        ("a\nb_backward", "backward", "Correlate", flops),
        ("a\nb_backward", "backward", "Deconvolve", flops),
    ]
    assert "a\\nb_backward" in str(profile)
    assert {x.phase for x in executor.profile(is_train=False).instructions} == {"forward"}


def test_it_shows_recomputation_on_one_screen():
    profile = chain(40).simple_bind(mx.cpu(), memory_budget="min", data=(64, 5)).profile(repeats=1)
    assert "recomputed Convolve" in str(profile)
    assert len(str(profile).splitlines()) < 40


def test_states_and_sums_are_kept():
    symbol = residual()
    executor = bind(symbol, fill_like_a_network(symbol, data=SHAPE), mx.cpu(), grad_req="add")
    executor.forward(is_train=True)
    executor.backward()
    arrays = executor.aux_dict | executor.arg_dict
    arrays |= {f"{name} gradient": x for name, x in executor.grad_dict.items()}
    before = {name: x.asnumpy() for name, x in arrays.items()}
    executor.profile()
    assert_same_results(arrays, before, 0)
    with pytest.raises(mx.MXNetError, match="needs a forward pass"):
        executor.backward()
    with pytest.raises(ValueError, match="repeats"):
        executor.profile(repeats=0)


def test_the_slowest_are_summed_over_a_layers_tiles():
    tiles = [Timing("split", "forward", "Convolve", 0.002, 4 * 10**6)] * 30
    others = [
        Timing("whole", "forward", "Convolve", 0.03, 0),
        Timing("split", "recomputed", "Convolve", 0.01, 0),
    ]
    slowest = str(mx.Profile((*tiles, *others))).split("Slowest")[1].splitlines()[1:]
    assert [" ".join(line.split()) for line in slowest] == [
        "forward Convolve 60.00 60.0% 2.0 split (30 in all)",
        "forward Convolve 30.00 30.0% 0.0 whole",
        "recomputed Convolve 10.00 10.0% 0.0 split",
    ]
