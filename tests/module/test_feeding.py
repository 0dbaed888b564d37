"""On a GPU, `fit` uploads a batch while the one before runs, and no program can tell."""

import copy
import logging
import os
import pickle
import sys

import numpy as np
import pytest

import graphc as mx
from graphc._runtime.devices import device_for
from graphc.metric._deferring import defer
from tests.support.harness import assert_close

S = mx.sym
RATE = 0.125
ROWS = [4, 4, 4, 4, 4]


def batches_of(rows):
    generator = np.random.default_rng(0)
    return [(generator.normal(size=(n, 3)), generator.normal(size=(n, 3))) for n in rows]


class Refilling(mx.io.DataIter):
    """Every batch lies in the same two arrays."""

    provide_data, provide_label = [("data", (4, 3))], [("y", (4, 3))]

    def __init__(self, rows=ROWS, pad=0, before=lambda number: None, label_context=None):
        self.batches, self.pad, self.before, self.number = batches_of(rows), pad, before, 0
        self.data, self.label = np.zeros((8, 3)), mx.nd.zeros((8, 3), label_context)

    def next(self):
        self.before(self.number)
        self.data[:], self.label[:] = np.nan, np.nan
        if self.number == len(self.batches):
            raise StopIteration
        data, label = self.batches[self.number]
        self.number, rows = self.number + 1, len(data)
        self.data[:rows], self.label[:rows] = data, label
        pad = self.pad * (self.number == len(self.batches))
        return mx.io.DataBatch([self.data[:rows]], [self.label[:rows]], pad)


def expected(rows=ROWS, pad=0):
    """The weight at the end, and each batch's mean squared error."""
    weight, errors = np.ones(3), []
    for number, (data, label) in enumerate(batches_of(rows), 1):
        error = data * weight - label
        errors.append(np.mean(error[: len(data) - pad * (number == len(rows))] ** 2))
        weight = weight - RATE / 4 * (error * data).sum(0) / 3
    return weight, errors


def new_module(context, **options):
    scaled = S.broadcast_mul(S.var("data"), S.var("w_weight", shape=(1, 3)))
    symbol = S.LinearRegressionOutput(scaled, S.var("y"), name="out")
    return mx.mod.Module(symbol, label_names=["y"], context=context, **options)


def fit(module, batches, metric="mse", callback=None):
    module.fit(
        batches,
        eval_metric=metric,
        batch_end_callback=callback,
        optimizer_params={"learning_rate": RATE},
        initializer=mx.init.One(),
        num_epoch=1,
    )
    return module.get_params()[0]["w_weight"].asnumpy()[0]


def test_batches_that_are_refilled_resized_or_padded(gpu):
    for rows, pad, place in (ROWS, 0, None), (ROWS, 1, gpu), ([4, 4, 2, 4, 8, 8, 4, 3], 0, None):
        metric = mx.metric.MSE()
        weight = fit(new_module(gpu), Refilling(rows, pad, label_context=place), metric)
        right, errors = expected(rows, pad)
        shares = [*[1] * (len(rows) - 1), 1 - pad / 4]
        assert_close(weight, right)
        assert metric.get()[1] == pytest.approx(np.average(errors, weights=shares), 1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("callback", [None, mx.callback.Speedometer(4), lambda _: None])
def test_each_upload_is_queued_while_the_last_step_may_be_running(callback, emulated_gpu, caplog):
    with caplog.at_level(logging.INFO):
        fit(new_module(mx.gpu(1)), Refilling(), ["mse", "mae"], callback)
    assert emulated_gpu.order.overlaps == [False, True, True, True]  # the first count waits
    assert emulated_gpu.contexts == {1}
    assert f"Train-mse={np.mean(expected()[1]):.4f}"[:-1] in caplog.text


def test_iterators_and_callbacks_take_turns_and_find_the_metric_up_to_date(gpu):
    module, inner, seen = new_module(gpu), mx.metric.MSE(), []

    def before(number):
        if number == 3:  # as in mining for hard examples, this writes over the outputs
            module.forward(mx.io.DataBatch([mx.nd.ones((4, 3))], [mx.nd.ones((4, 3))]), True)
        seen.append((f"next {number}", inner.num_inst))

    def after(param):
        seen.append((f"after {param.nbatch}", None))
        assert param.locals["data_batch"].data[0].base is batches.data

    batches = Refilling(before=before)
    weight = fit(module, batches, mx.metric.CompositeEvalMetric([inner]), after)
    turns = [x for n in range(6) for x in ((f"next {n}", n), (f"after {n}", None))]
    assert seen == turns[:-1]
    assert_close(weight, expected()[0])
    assert inner.get()[1] == pytest.approx(np.mean(expected()[1]), 1e-5)


@pytest.mark.cuda
def test_a_users_metric_is_called_in_its_turn(emulated_gpu):
    seen = []
    metric = mx.metric.create(["mse", lambda label, prediction: seen.append("metric") or 0])
    fit(new_module(mx.gpu()), Refilling(before=lambda _: seen.append("next")), metric)
    assert seen == ["next", "metric"] * 5 + ["next"]


@pytest.mark.cuda
@pytest.mark.parametrize("pad", [0, 1])
def test_a_metrics_error_is_never_lost(pad, emulated_gpu, monkeypatch):
    calls = []

    def update(self, labels, preds):
        calls.append(labels)
        if len(calls) == 4:
            raise ValueError("no such class")

    monkeypatch.setattr(mx.metric.MSE, "update", update)
    with pytest.raises(ValueError, match="no such class"):
        fit(new_module(mx.gpu()), Refilling(pad=pad))


@pytest.mark.cuda
def test_an_interrupt_leaves_every_step_counted_and_the_buffer_free(emulated_gpu):
    used_bytes = []

    def before(number):
        used_bytes.append(emulated_gpu.used_bytes)
        if number == 3:
            raise KeyboardInterrupt

    module, metric, batches = new_module(mx.gpu()), mx.metric.MSE(), Refilling(before=before)
    with pytest.raises(KeyboardInterrupt):
        fit(module, batches, metric)
    assert emulated_gpu.used_bytes == used_bytes[1] == used_bytes[3] - 128
    assert metric.get()[1] == pytest.approx(np.mean(expected()[1][:3]), 1e-5)
    batches.before = lambda _: None
    assert_close(fit(module, batches), expected()[0])


@pytest.mark.cuda
@pytest.mark.parametrize("lack", ["budget", "card", "pinned memory"])
def test_without_room_for_a_second_batch_there_is_none(lack, emulated_gpu):
    def before(number):
        if lack == "card" and number == 1:
            emulated_gpu.limit_bytes = emulated_gpu.used_bytes + 64

    emulated_gpu.can_pin = lack != "pinned memory"
    module = new_module(mx.gpu(), memory_budget=2**20 if lack == "budget" else None)
    metric = mx.metric.MSE()
    assert_close(fit(module, Refilling(before=before), metric), expected()[0])
    assert metric.get()[1] == pytest.approx(np.mean(expected()[1]), 1e-5)
    assert emulated_gpu.order.overlaps == []


@pytest.mark.parametrize(
    "look", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_metric_has_the_update_that_was_put_off(look):
    metric = mx.metric.MAE()
    assert defer(metric, lambda: metric.update(np.zeros(1), np.full(1, 3.0)))
    assert look(metric).get() == ("mae", 3)


def test_a_users_metric_may_give_its_attributes_any_name():
    class Keeping(mx.metric.MAE):
        def update(self, labels, preds):
            self._deferred = [labels]
            super().update(labels, preds)

    metric = Keeping()
    metric.update(np.zeros(1), np.full(1, 3.0))
    assert metric.get() == ("mae", 3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_update_is_left_to_a_forked_child():
    metric, counted = mx.metric.F1(), []
    assert defer(metric, lambda: counted.append(True))
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert counted == [True]


@pytest.mark.cuda
@pytest.mark.parametrize("left_out", [None, "refill", "overwrite", "read", "download"])
def test_the_stand_in_notices_each_missing_wait(left_out, emulated_gpu):
    cupy, device = sys.modules["cupy"], device_for(mx.gpu())
    cuda = cupy.cuda
    pinned, back = (np.frombuffer(cuda.alloc_pinned_memory(1), np.uint8) for _ in range(2))
    stream, uploaded, consumed = cuda.Stream(non_blocking=True), cuda.Event(), cuda.Event()
    buffer, total = device.allocate(1), device.allocate(1)

    def wait(name, call, *arguments):
        if name != left_out:
            call(*arguments)

    def add_up():
        for value in 1, 2:
            consumed.record()
            wait("refill", uploaded.synchronize)
            pinned[:] = value
            wait("overwrite", stream.wait_event, consumed)
            buffer.set(pinned, stream)
            uploaded.record(stream)
            wait("read", cuda.get_current_stream().wait_event, uploaded)
            np.add(total, buffer, out=total)
        total.get(out=back, blocking=False)
        wait("download", cuda.get_current_stream().synchronize)
        assert back[0] == 3

    if left_out:
        with pytest.raises(AssertionError):
            add_up()
    else:
        add_up()
