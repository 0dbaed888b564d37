"""Random networks. `--hypothesis-profile=long` tries 2,000 new ones on each run."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import graphc as mx
from backends import reference
from planner import aliasing, planning
from planner.verify import UnsoundPlanError
from tests.compiler.random_graphs import trial as trials
from tests.compiler.random_graphs.checking import checking
from tests.compiler.random_graphs.growing import TINY
from tests.compiler.random_graphs.trial import MixedTrial, Trial

# Draws that Hypothesis steers shrink well, but give mostly small networks, and each many times.
randoms = st.randoms(use_true_random=True)


@given(random=randoms)
def test_the_cpu_matches_the_reference(random):
    trial = Trial(random, random.choice(["float32", "float64"]))
    note(trial)
    trial.check(mx.cpu())


@settings(max_examples=max(settings().max_examples // 2, 3))
@given(random=randoms)
def test_mixed_precision_stays_close(random):
    trial = MixedTrial(random)
    note(trial)
    trial.check(mx.cpu())


@settings(max_examples=max(settings().max_examples // 20, 2))
@given(random=randoms)
def test_a_gpu_matches_the_reference(gpu, random):
    trial = Trial(random, "float32")
    note(trial)
    trial.check(gpu)


def lifetimes_end_early(monkeypatch, steps=2):
    pack = planning.pack

    def shortened(block):
        return block._replace(end=max(block.end - steps, block.start + 1))

    monkeypatch.setattr(planning, "pack", lambda blocks: pack([*map(shortened, blocks)]))


def regions_are_too_small(monkeypatch):
    pack = planning.pack
    monkeypatch.setattr(
        planning, "pack", lambda blocks: pack([x._replace(size=x.size - 64) for x in blocks])
    )


def live_operands_are_overwritten(monkeypatch):
    monkeypatch.setattr(aliasing._InPlacePass, "_is_dead", lambda *_: True)


def a_tensor_gets_two_placements(monkeypatch):
    elide = aliasing._elide

    def careless(copy, schedule, aliases):
        outcome = elide(copy, schedule, aliases)
        is_placed = outcome is aliasing.CopyReason.ALREADY_PLACED
        return (aliases.select(copy.destination) if is_placed else None) or outcome

    monkeypatch.setattr(aliasing, "_elide", careless)


def check_some(count=25):
    """On the reference back end, which a bad plan cannot crash."""
    for seed in range(count):
        Trial(Random(seed), "float64", TINY).check(mx.reference())


def test_the_trials_for_planted_faults_pass_without_one():
    check_some()


@pytest.mark.parametrize(
    "plant",
    [
        lifetimes_end_early,
        regions_are_too_small,
        live_operands_are_overwritten,
        a_tensor_gets_two_placements,
    ],
)
def test_the_verifier_and_the_trials_each_catch_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(UnsoundPlanError):
        check_some()
    monkeypatch.setattr(planning, "verify", lambda *_: None)
    monkeypatch.setattr(trials, "compare_repeats", lambda _: None)  # so that results must show it
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_some()


def test_the_verifier_catches_lifetimes_that_end_one_step_early(monkeypatch):
    """Results seldom show that, since the reference reads all its operands before it writes."""
    lifetimes_end_early(monkeypatch, steps=1)
    with pytest.raises(UnsoundPlanError):
        check_some()


@pytest.mark.parametrize(
    ("buffer", "byte", "report"),
    [("arena", -1, "wrote to byte"), ("output 0", 12, "a guard of 12 bytes")],
)
def test_the_checking_mode_catches_a_stray_write(buffer, byte, report, monkeypatch):
    link = reference._Code.link

    class Straying:
        def __init__(self, code, buffers, device):
            self.routine, memory = link(code, buffers, device), buffers[buffer]
            self.target = np.lib.stride_tricks.as_strided(memory, (max(byte + 1, len(memory)),))

        def run(self, sizes, seed):
            self.routine.run(sizes, seed)
            self.target[byte] = 0

    monkeypatch.setattr(reference._Code, "link", lambda *given: Straying(*given))
    with checking(), pytest.raises(AssertionError, match=report):
        mx.sym.softmax(mx.sym.Variable("x")).eval(mx.reference(), x=np.ones(3))
