"""Random networks, forced into random tiles."""

from random import Random

import pytest
from hypothesis import given, note, settings

import graphc as mx
from graphc._compiler.tiling import reductions, tiles
from graphc._ir.primitives.elementwise import Generator
from graphc._ir.primitives.windowed import Windowed
from tests.compiler.random_graphs.reshaping import BROAD
from tests.compiler.random_graphs.test_random_graphs import randoms
from tests.compiler.random_graphs.trial import MixedTiledTrial, TiledTrial


def check(trial, context):
    note(trial)
    trial.check(context)


@given(random=randoms)
def test_tiles_change_nothing_on_the_reference(random):
    check(TiledTrial(random, "float64"), mx.reference())


@settings(max_examples=max(settings().max_examples // 3, 2))
@given(random=randoms)
def test_the_cpu_matches_the_reference(random):
    check(TiledTrial(random, random.choice(["float32", "float64"])), mx.cpu())


@pytest.mark.exhaustive
@settings(max_examples=max(settings().max_examples // 20, 2))
@given(random=randoms)
def test_the_kernels_of_broad_layers_match_it_too(random):
    check(TiledTrial(random, "float32", BROAD), mx.cpu())


@pytest.mark.exhaustive
@settings(max_examples=max(settings().max_examples // 10, 2))
@given(random=randoms)
def test_mixed_precision_stays_close(random):
    check(MixedTiledTrial(random), mx.cpu())


@pytest.mark.exhaustive(on="emulated_gpu")
@settings(max_examples=max(settings().max_examples // 50, 2))
@given(random=randoms)
def test_a_gpu_matches_the_reference(gpu, random):
    check(TiledTrial(random, "float32"), gpu)


def check_some():
    for seed in range(15):
        TiledTrial(Random(seed), "float64").check(mx.reference())


@pytest.mark.exhaustive
def test_the_trials_for_planted_faults_pass_without_one():
    check_some()


def halos_lack_their_last_row(monkeypatch):
    reach = Windowed._reach
    monkeypatch.setattr(Windowed, "_reach", lambda *x: reach(*x)[:-1] or reach(*x))


def all_tiles_weigh_alike(monkeypatch):
    monkeypatch.setattr(tiles, "merge", lambda *x: reductions.merge(*x[:2], share=0.5))


def each_tile_draws_the_first_ones_numbers(monkeypatch):
    tiled = Generator.tiled
    monkeypatch.setattr(Generator, "tiled", lambda *x: tiled(*x[:3], range(len(x[3]))))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "plant",
    [halos_lack_their_last_row, all_tiles_weigh_alike, each_tile_draws_the_first_ones_numbers],
)
def test_the_trials_catch_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_some()
