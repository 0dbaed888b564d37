"""Saving, loading and setting parameters or an optimiser's state holds no second copy of them."""

import pickle
import tracemalloc

import numpy as np
import pytest

import graphc as mx

WEIGHT_BYTES = 8 * 2**20
NET = mx.sym.LinearRegressionOutput(
    mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=1024, no_bias=True, name="fc"),
    name="softmax",
)


def bound(module, **options):
    module.bind([("data", (1, 2048))], **options)
    return module


def weight(module):
    return module._arg_params["fc_weight"]


def copies(call):
    """The most that it holds at once, in whole weights."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / WEIGHT_BYTES
    finally:
        tracemalloc.stop()


@pytest.fixture
def module():
    module = bound(mx.mod.Module(NET))
    module.init_params()
    module.init_optimizer(optimizer="adam")
    for state in module._updater.states[0]:
        mx.random.uniform(out=state)
    return module


def test_files_are_streamed(module, tmp_path):
    prefix, updater = tmp_path / "net", module._updater
    arrays = [weight(module), *updater.states[0]]
    before = [x.asnumpy() for x in arrays]
    assert copies(lambda: module.save_checkpoint(prefix, 0, save_optimizer_states=True)) < 0.3
    assert copies(lambda: module.save_optimizer_states(tmp_path / "states")) < 0.3
    assert copies(lambda: module.save_params(tmp_path / "params")) < 0.3
    assert copies(lambda: module.init_params(mx.init.Normal(), force_init=True)) < 0.3
    for state in updater.states[0]:
        state[:] = 0
    assert copies(lambda: module.load_optimizer_states(tmp_path / "states")) < 0.3
    assert copies(lambda: module.load_params(tmp_path / "params")) < 0.3
    assert all(map(np.array_equal, arrays, before))

    assert copies(lambda: mx.nd.load(tmp_path / "params")) < 1.3
    assert copies(lambda: module.set_params(*module.get_params())) < 1.3
    assert copies(lambda: updater.set_states(updater.get_states())) < 2.3
    assert updater.get_states() == (tmp_path / "states").read_bytes()


def test_a_loaded_module_keeps_the_arrays_that_it_read(module, tmp_path):
    module.save_checkpoint(tmp_path / "net", 0)
    assert copies(lambda: mx.mod.Module.load(tmp_path / "net", 0)) < 1.3
    loaded = mx.mod.Module.load(tmp_path / "net", 0)
    read = weight(loaded)
    assert weight(bound(loaded, for_training=False)) is read
    assert np.array_equal(read, weight(module))


@pytest.mark.parametrize("protocol", [3, 5])
def test_a_pickled_state_is_streamed(module, tmp_path, protocol):
    """MXNet pickled each array as its bytes in a file of arrays."""
    mx.nd.save(tmp_path / "one", [weight(module)])
    arrays = [bytearray((tmp_path / "one").read_bytes()[24:-8]) for _ in range(2)]
    (tmp_path / "states").write_bytes(pickle.dumps({0: tuple(arrays)}, protocol))
    assert copies(lambda: module.load_optimizer_states(tmp_path / "states")) < 0.3
    assert all(np.array_equal(x, weight(module)) for x in module._updater.states[0])


@pytest.mark.parametrize("kind", ["params", "optimizer_states"])
def test_a_file_that_is_cut_short_changes_nothing(module, tmp_path, kind):
    getattr(module, f"save_{kind}")(tmp_path / "file")
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-1])
    arrays = [weight(module), *module._updater.states[0]]
    for array in arrays:
        array[:] = 7
    with pytest.raises(mx.MXNetError, match="file: it is cut short"):
        getattr(module, f"load_{kind}")(tmp_path / "file")
    assert all((x.asnumpy() == 7).all() for x in arrays)


def test_a_subclass_is_asked_for_its_parameters(tmp_path):
    class Doubled(mx.mod.Module):
        def set_params(self, arguments, states):
            super().set_params({name: 2 * x for name, x in arguments.items()}, states)

        def get_params(self):
            return {"fc_weight": weight(self) + 1}, {}

    module = bound(Doubled(NET), for_training=False)
    module.init_params(mx.init.One())
    module.save_params(tmp_path / "params")
    module.load_params(tmp_path / "params")
    assert (weight(module).asnumpy() == 4).all()


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_draws_in_pieces_are_those_of_one_call(name):
    mx.random.seed(3)
    expected = getattr(np.random.default_rng(3), name)(1, 2, (500, 300)).astype("float32")
    assert np.array_equal(getattr(mx.random, name)(1, 2, (500, 300)), expected)
