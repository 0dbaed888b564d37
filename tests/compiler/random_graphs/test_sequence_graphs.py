"""Random networks with dense layers over sequences, heads of attention and merged scales."""

import pytest
from hypothesis import given, note, settings

import graphc as mx
from tests.compiler.random_graphs.sequences import SequenceGrower
from tests.compiler.random_graphs.test_random_graphs import randoms
from tests.compiler.random_graphs.trial import TiledTrial, Trial


class SequenceTrial(Trial):
    grower = SequenceGrower


class TiledSequenceTrial(TiledTrial):
    grower = SequenceGrower


def check(trial, context):
    note(trial)
    trial.check(context)


@pytest.mark.parametrize("kind", [SequenceTrial, TiledSequenceTrial])
@settings(max_examples=max(settings().max_examples // 2, 3))
@given(random=randoms)
def test_the_passes_change_nothing_on_the_reference(kind, random):
    check(kind(random, "float64"), mx.reference())


@settings(max_examples=max(settings().max_examples // 8, 2))
@given(random=randoms)
def test_the_cpu_matches_the_reference(random):
    check(SequenceTrial(random, random.choice(["float32", "float64"])), mx.cpu())


@pytest.mark.exhaustive(on="emulated_gpu")
@settings(max_examples=max(settings().max_examples // 50, 2))
@given(random=randoms)
def test_a_gpu_matches_the_reference(gpu, random):
    check(SequenceTrial(random, "float32"), gpu)
