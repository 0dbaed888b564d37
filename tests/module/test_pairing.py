"""A batch's arrays go by name where the names are the module's, and else by position."""

import numpy as np
import pytest

import graphc as mx
from graphc.io import DataBatch, NDArrayIter

S, nd = mx.sym, mx.nd
ONES, EYE = np.ones((3, 1)), np.eye(2)[[0, 1, 0]]
LABELS = {"kind_label": np.array([0, 1, 0]), "age_label": np.array([1, 0, 1])}
DATA = S.var("data")
HEADS = S.Group([S.SoftmaxOutput(DATA, name="kind"), S.SoftmaxOutput(-DATA, name="age")])


@pytest.fixture
def difference():
    module = mx.mod.Module(S.var("user") - 10 * S.var("item"), ["user", "item"], None)
    module.bind([("user", (2, 1)), ("item", (2, 1))], inputs_need_grad=True)
    module.init_params()
    return module


def heads(names=("kind_label", "age_label"), bound=("kind_label", "age_label")):
    module = mx.mod.Module(HEADS, label_names=names, context=mx.reference())
    module.bind([("data", (2, 2))], [(name, (2,)) for name in bound], inputs_need_grad=True)
    module.init_params()
    return module


@pytest.mark.parametrize(
    "data", [{"user": ONES, "item": 2 * ONES}, [ONES, 2 * ONES], {"a": ONES, "item": 2 * ONES}]
)
def test_inputs(difference, data):
    batches = NDArrayIter(data, batch_size=2)
    assert difference.predict(batches).asnumpy().tolist() == [[-19]] * 3
    batches.reset()
    difference.forward(batches.next())
    assert difference.get_outputs()[0][0].asscalar() == -19
    difference.backward(nd.ones((2, 1)))
    assert [x[0].asscalar() for x in difference.get_input_grads()] == [1, -10]


def test_an_iterator_of_the_users_own(difference):
    class Batches(list):
        provide_data = (("item", (2, 1)), ("user", (2, 1)))

    batches = Batches([DataBatch([nd.ones((2, 1)), nd.zeros((2, 1))])])
    assert difference.predict(batches).asnumpy().tolist() == [[-10]] * 2


@pytest.mark.parametrize("names", [list(LABELS), sorted(LABELS)])
@pytest.mark.parametrize("bound", [list(LABELS), sorted(LABELS), []])
def test_each_head_meets_its_own_label(names, bound):
    module, batches = heads(names, bound), NDArrayIter(EYE, LABELS | {"b": np.zeros(3)}, 2)
    one_head = mx.metric.Accuracy(output_names=["age_output"])
    assert [x for _, x in module.score(batches, ["acc", one_head])] == [1, 1]
    batches.reset()
    metric, batch = mx.metric.Accuracy(), next(batches)
    module.forward_backward(batch)
    module.update_metric(metric, batch.label)
    assert metric.get()[1] == 1
    np.testing.assert_allclose(abs(module.get_input_grads()[0].asnumpy()), 2 / (1 + np.e), 1e-6)


def test_a_metric_of_the_users_own_gets_the_order_of_label_names():
    class First(mx.metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += labels[0].sum().asscalar()
            self.num_inst = 1

    for names, total in (list(LABELS), 1), (sorted(LABELS), 2):
        assert heads(names).score(NDArrayIter(EYE, LABELS, 2), First("sum")) == [("sum", total)]


def test_labels_of_other_names_keep_their_places():
    assert heads().score(NDArrayIter(EYE, [*LABELS.values()], 2), "acc") == [("accuracy", 1)]


def test_a_label_that_the_network_does_not_take_keeps_its_place():
    module = mx.mod.Module(HEADS[0], label_names=["kind_label"], context=mx.reference())
    module.bind([("data", (3, 2))], [("age_label", (3,)), ("kind_label", (3,))])
    module.init_params()
    batch = DataBatch([nd.array(EYE)], [nd.array(LABELS[name]) for name in sorted(LABELS)])
    assert module.score([batch, batch], "acc") == [("accuracy", 1)]


def test_feed_forward():
    model, seen = mx.model.FeedForward(HEADS, mx.reference(), num_epoch=1), []
    batches = NDArrayIter(EYE, LABELS, 2)
    model.fit(batches, batch_end_callback=lambda x: seen.append(x.eval_metric.get()[1]))
    assert [*seen, model.score(batches)] == [1, 1, 1]


def test_a_wrapper_that_reorders_the_arrays_of_a_batch(difference):
    inner = NDArrayIter({"item": 2 * ONES, "user": ONES}, batch_size=2)

    class Reordered(mx.io.DataIter):
        provide_data = inner.provide_data[::-1]

        def next(self):
            batch = inner.next()
            batch.data = batch.data[::-1]
            return batch

    assert difference.predict(Reordered()).asnumpy().tolist() == [[-19]] * 3


@pytest.mark.parametrize("rows", [2, 3], ids=["whole", "padded"])
def test_arrays_that_the_user_has_put_in_order_go_by_position(rows):
    user, item = map(mx.sym.Variable, ("user", "item"))
    net = mx.sym.transpose(user - 10 * item)  # which is computed again without the padding
    module = mx.mod.Module(net, data_names=["user", "item"], label_names=None)
    module.bind([("user", (rows, 1)), ("item", (rows, 1))], for_training=False)
    module.init_params()
    columns = {"user": np.array([[1.0], [2]]), "item": np.array([[3.0], [4]])}
    batch = next(mx.io.NDArrayIter(columns, batch_size=rows))
    assert [x.name for x in batch.provide_data] == ["item", "user"]
    batch.data.reverse()
    assert module.predict([batch]).asnumpy().tolist() == [[-29, -38]]
