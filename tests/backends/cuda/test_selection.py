"""Work on one card makes no context on another, and leaves a user's choice of card alone."""

import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc as mx
from tests.support.harness import assert_close

pytestmark = pytest.mark.cuda

x = mx.sym.Variable("x")
SECOND = mx.gpu(1)


def in_a_new_thread(function, *arguments):
    """Every thread starts on card 0."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def train(array):
    symbol = mx.sym.MakeLoss(x * mx.sym.var("w_weight"))
    module = mx.mod.Module(symbol, ["x"], None, context=SECOND)
    module.bind([("x", array.shape)])
    module.init_params(mx.init.One())
    module.init_optimizer()
    module.forward_backward(mx.io.DataBatch([array]))
    module.update()
    module.get_params()


USES = {
    "download": lambda a: a.asnumpy(),
    "to the CPU": lambda a: a.copyto(mx.cpu()),
    "into the CPU": lambda a: (x + 1).simple_bind(mx.cpu(), x=(2,)).forward(x=a),
    "as an index": lambda a: mx.nd.ones(3)[a],
    "pickle": pickle.dumps,
    "upload": lambda a: a.copyto(mx.nd.array(np.ones(2), SECOND)),
    "fill": lambda a: a.__setitem__(0, 1),
    "gather": lambda a: a[[1, 0]],
    "arithmetic": lambda a: -a % np.ones(2),
    "operator": lambda a: a.exp(),
    "export": lambda a: (a.__dlpack_device__(), a.__dlpack__()),
    "import": lambda a: mx.nd.from_dlpack(mx.nd.from_dlpack(a)._data),
    "wait": lambda a: (a.wait_to_read(), mx.nd.waitall()),
    "train": train,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_work_on_the_second_card_makes_no_context_on_the_first(use, emulated_gpu):
    array = mx.nd.array([1, 2], SECOND)
    in_a_new_thread(use, array)
    use(array)
    assert emulated_gpu.contexts == {1}


def test_nor_does_collecting_an_executor(emulated_gpu):
    held = [(x + 1).simple_bind(SECOND, x=(2,))]
    held[0].forward()
    in_a_new_thread(lambda: (held.clear(), gc.collect()))
    assert emulated_gpu.used_bytes == 0
    assert emulated_gpu.contexts == {1}


def test_a_thread_that_uses_the_first_card_stays_on_it(emulated_gpu):
    cupy = sys.modules["cupy"]
    cupy.zeros(1, "float32")
    assert_close(mx.nd.ones(2, SECOND).exp(), [np.e, np.e])
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_strided_array_comes_from_another_card(emulated_gpu):
    theirs = sys.modules["cupy"].asarray(np.arange(4.0))
    assert_close(mx.nd.array(theirs[::2], SECOND), [0, 2])
