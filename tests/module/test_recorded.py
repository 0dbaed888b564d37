"""Training ends where MXNet's did."""

import json

import numpy as np
import pytest

import graphc as mx
from tests.module import recording

RECORDED = json.loads(recording.RESULTS.read_text())


@pytest.mark.parametrize("name", recording.RUNS)
def test_module(name, context):
    np.testing.assert_allclose(recording.results(mx, context, name), RECORDED[name], atol=5e-6)


def test_feed_forward():
    results = recording.feed_forward_results(mx, mx.cpu())
    np.testing.assert_allclose(results, RECORDED["FeedForward"], atol=5e-6)


def test_mxnets_optimiser_state_loads(tmp_path):
    path, content = tmp_path / "old.states", bytes.fromhex(RECORDED["Adam's file"])
    module = recording.fitted(mx, mx.cpu(), "adam", {}, epochs=0)
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(mx.MXNetError, match=r"old\.states"):
            module.load_optimizer_states(path)
    path.write_bytes(content)
    module.load_optimizer_states(path)
    moments = {index: state[1] for index, state in module._updater.states.items()}
    assert recording.flat(moments) == RECORDED["Adam's second moments"]
