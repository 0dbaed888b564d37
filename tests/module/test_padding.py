"""Scores and predictions cover each example once, however the last batch is filled."""

import logging

import numpy as np
import pytest

import graphc as mx
from graphc.io import NDArrayIter, PrefetchingIter, ResizeIter
from tests.support.harness import assert_close

S = mx.sym
DATA = S.var("data")
VALUES = np.arange(1, 11, dtype="float32")[:, None]


def bound(symbol, batches, **options):
    labels = [name for name in symbol.list_arguments() if name.endswith("label")]
    module = mx.mod.Module(symbol, label_names=labels, context=mx.reference(), **options)
    module.bind(batches.provide_data, batches.provide_label if labels else None)
    module.init_params()
    return module


def regression(prediction=DATA):
    return S.LinearRegressionOutput(prediction, name="softmax")


class Passing(mx.io.DataIter):
    """A wrapper as users write them."""

    def __init__(self, inner):
        self.inner = inner
        self.provide_data, self.provide_label = inner.provide_data, inner.provide_label

    def reset(self):
        self.inner.reset()

    def next(self):
        return self.inner.next()


@pytest.fixture
def source(tmp_path):
    """Ten examples, with the values 1 to 10 and the label 0, in batches of 4."""

    def make(kind, **options):
        if kind == "arrays":
            return NDArrayIter(VALUES, np.zeros(10), 4, **options)
        if kind == "csv":
            np.savetxt(tmp_path / "data.csv", VALUES)
            path = tmp_path / "data.csv"
            return mx.io.CSVIter(data_csv=path, data_shape=(1,), batch_size=4, **options)
        with mx.recordio.MXRecordIO(tmp_path / "data.rec", "w") as writer:
            for value in VALUES:
                writer.write(mx.recordio.pack_img((0, 0, 0, 0), value[None], img_fmt=".png"))
        path = tmp_path / "data.rec"
        return mx.io.ImageRecordIter(
            path_imgrec=path, data_shape=(1, 1, 1), batch_size=4, **options
        )

    return make


SOURCES = [
    ("arrays", {}),
    ("arrays", {"last_batch_handle": "roll_over"}),
    ("csv", {}),
    ("csv", {"round_batch": False}),
    ("images", {}),
]


@pytest.mark.parametrize(
    "wrap", [lambda x: x, PrefetchingIter, lambda x: ResizeIter(x, 3), Passing]
)
@pytest.mark.parametrize(("kind", "options"), SOURCES)
def test_every_evaluation_sees_each_example_once(source, kind, options, wrap):
    batches = wrap(source(kind, **options))
    module = bound(regression(DATA.flatten()), batches)
    list(batches)  # an epoch of training, which leaves some to roll over
    for _ in range(2):
        assert_close(module.predict(batches), VALUES, 0)
        scores = module.score(batches, ["mse", "mae", "loss", lambda y, x: x.mean()])
        assert_close([value for _, value in scores], [38.5, 5.5, 5.5, 5.5], 1e-6)
        assert [len(x) for (x,), *_ in module.iter_predict(batches)] == [4, 4, 2]
        batches.reset()


@pytest.mark.parametrize(("kind", "options"), SOURCES[1:3])
def test_validation_leaves_the_roll_over_of_training_alone(source, kind, options):
    def trained_on(*, validates):
        batches, seen = source(kind, **options), []
        mx.mod.Module(regression(S.FullyConnected(DATA, num_hidden=1)), context=mx.reference()).fit(
            batches,
            batches if validates else None,
            "mse",
            batch_end_callback=lambda x: seen.extend(x.locals["data_batch"].data[0].asnumpy().flat),
            num_epoch=3,
        )
        return seen

    seen = trained_on(validates=True)
    assert seen == trained_on(validates=False) == [1 + n % 10 for n in range(len(seen))]


@pytest.mark.parametrize(
    ("handle", "expected"), [("pad", [5.5, 5.5]), ("roll_over", [4.5, (19 + 55) / 12])]
)
def test_the_metrics_of_fit(source, caplog, handle, expected):
    batches = PrefetchingIter(source("arrays", last_batch_handle=handle))
    module = mx.mod.Module(regression(), context=mx.reference())
    with caplog.at_level(logging.INFO):
        module.fit(batches, source("csv"), "mae", num_epoch=2)
    for kind, values in ("Train", expected), ("Validation", [5.5, 5.5]):
        assert_close([float(x.split("=")[1]) for x in caplog.messages if kind in x], values, 1e-6)


def test_feed_forward(source):
    model, batches = (
        mx.model.FeedForward(regression(), mx.reference(), arg_params={}),
        source("csv"),
    )
    for _ in range(2):
        outputs, data, labels = model.predict(batches, return_data=True)
        assert outputs.tolist() == data.tolist() == VALUES.tolist()
        assert len(labels) == 10
        assert model.score(batches, "mae") == 5.5


STEPS = np.arange(24, dtype="float32").reshape(6, 4)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (DATA.reshape((-1, 2)), STEPS.reshape(-1, 2)),
        (DATA.reshape((8, 2)), STEPS.reshape(-1, 2)),
        (DATA.transpose().reshape((0, 4)).transpose(), STEPS),
        (DATA.transpose(), STEPS.T),
        (DATA.sum(axis=0), [*STEPS[:4].sum(0), *STEPS[4:].sum(0)]),
        (S.Concat(DATA, -DATA, dim=0), [*STEPS[:4], *-STEPS[:4], *STEPS[4:], *-STEPS[4:]]),
        (S.ones(4), np.ones(8)),
    ],
    ids=["rows", "fixed batch", "fixed and mixed", "transposed", "summed", "stacked", "constant"],
)
def test_outputs_without_one_row_for_each_example(output, expected):
    batches = NDArrayIter(STEPS, batch_size=4)
    module = bound(S.Group([output, S.relu(DATA)]), batches)
    for _ in range(2):
        assert_close(module.predict(batches)[0], np.array(expected), 0)
    assert module.data_shapes == [("data", (4, 4))]


def test_a_loss_that_the_network_averages():
    batches = NDArrayIter(VALUES, batch_size=4)
    assert bound(S.MakeLoss(DATA.mean()), batches).score(batches, "loss") == [("loss", 5.5)]


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_sequences(layout):
    data = STEPS if layout == "NT" else STEPS.T
    batches = NDArrayIter(data, 2 * data, 4, layout=layout)
    net = S.LinearRegressionOutput(DATA.reshape(-1), S.var("softmax_label").reshape(-1))
    score = bound(net, batches).score(batches, lambda y, x: np.abs(y.ravel() - x).mean())
    assert_close(score[0][1], STEPS.mean(), 1e-6)


def test_score_says_when_it_cannot_leave_the_padding_out():
    batches = NDArrayIter(STEPS, batch_size=4)
    with pytest.warns(UserWarning, match="counts the 2 examples that pad"):
        bound(DATA.transpose().reshape(16), batches).score(batches, "loss")


def test_one_real_example_does_not_spoil_a_correlation():
    batches = NDArrayIter(VALUES, 2 * VALUES, 3)
    assert bound(regression(), batches).score(batches, "pearsonr")[0][1] == pytest.approx(1)


def test_a_padded_batch_of_plain_lists():
    module = bound(regression(), NDArrayIter(VALUES, VALUES, 3))
    batches = [mx.io.DataBatch([[[1], [2], [9]]], [[[0], [0], [0]]], pad=1)]
    assert module.predict(batches).asnumpy().tolist() == [[1], [2]]
    assert module.score(batches, "mae") == [("mae", 1.5)]


class FourAtATime(mx.metric.EvalMetric):
    def update(self, labels, preds):
        for row in range(4):
            self.sum_metric += preds[0].asnumpy()[row, 0]
            self.num_inst += 1


@pytest.mark.parametrize("others", [[], [S.MakeLoss(S.mean(DATA))]], ids=["rows", "pooled"])
def test_a_metric_that_spells_out_the_batch_size_counts_whole_batches(source, others):
    batches = source("arrays")
    module = bound(S.Group([regression(), *others]), batches)
    metric = mx.metric.create([mx.metric.MAE(output_names=["softmax_output"]), FourAtATime("own")])
    with pytest.warns(UserWarning, match="counts the 2 examples that pad"):
        scores = module.score(batches, metric)
    assert [value for _, value in scores] == pytest.approx([58 / 12] * 2)
    batches.reset()
    module.fit(batches, eval_metric=metric, num_epoch=1)
