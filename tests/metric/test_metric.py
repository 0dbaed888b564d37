"""Metrics, against values recorded from MXNet 1.9.1."""

import copy
import json
import math

import numpy as np
import pytest

import graphc as mx
from graphc import metric

CLASSES = [
    ([0, 2, 1], [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3], [0.2, 0.7, 0.1]]),
    ([2, 0], [[0.1, 0.2, 0.7], [0.1, 0.3, 0.6]]),
]
BINARY = [
    ([0, 1, 1, 0], [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.7, 0.3]]),
    ([1, 0, 0], [[0.3, 0.7], [0.4, 0.6], [0.8, 0.2]]),
]
VALUES = [([1, 2, 4], [1.5, 1, 5]), ([0, 3, 2, 7], [1, 2, 2, 4])]

# The settings, the two batches, the name, and the values of the last batch and of both.
RECORDED = [
    ({"metric": "acc"}, CLASSES, "accuracy", 0.5, 0.6),
    ({"metric": "top_k_acc", "top_k": 2}, CLASSES, "top_k_accuracy_2", 0.5, 0.8),
    ({"metric": "ce"}, CLASSES, "cross-entropy", 1.32963, 0.98261099),
    ({"metric": "nll_loss", "eps": 0.1}, CLASSES, "nll-loss", 0.91629076, 0.69656827),
    ({"metric": "perplexity", "ignore_label": None}, CLASSES, "perplexity", 3.7796447, 2.6714222),
    ({"metric": "perplexity", "ignore_label": 2}, CLASSES, "perplexity", 10.0, 3.0571071),
    ({"metric": "pcc"}, CLASSES[::-1], "pcc", 0.61237244, 0.4375),
    ({"metric": "f1", "average": "macro"}, BINARY, "f1", 0.66666667, 0.66666667),
    ({"metric": "f1", "average": "micro"}, BINARY, "f1", 0.66666667, 0.66666667),
    ({"metric": "mcc", "average": "macro"}, BINARY, "mcc", 0.5, 0.53867513),
    ({"metric": "mcc", "average": "micro"}, BINARY, "mcc", 0.5, 0.41666667),
    ({"metric": "pearsonr", "average": "macro"}, VALUES, "pearsonr", 0.9898268, 0.94547695),
    ({"metric": "pearsonr", "average": "micro"}, VALUES, "pearsonr", 0.9898268, 0.78684917),
    ({"metric": "mae"}, VALUES, "mae", 1.25, 1.0416667),
    ({"metric": "mse"}, VALUES, "mse", 2.75, 1.75),
    ({"metric": "rmse"}, VALUES, "rmse", 1.6583124, 1.2621689),
    ({"metric": "loss"}, VALUES, "loss", 2.25, 2.3571429),
    ({"metric": "torch"}, VALUES, "torch", 2.25, 2.3571429),
    ({"metric": "caffe"}, VALUES, "caffe", 2.25, 2.3571429),
]


def feed(scorer, label, prediction):
    scorer.update([mx.nd.array(label)], [mx.nd.array(prediction)])
    return scorer


@pytest.mark.parametrize(("settings", "batches", "name", "last", "both"), RECORDED)
def test_local_and_global_values(settings, batches, name, last, both):
    scorer = copy.deepcopy(metric.create(json.dumps(metric.create(**settings).get_config())))
    feed(scorer, *batches[0]).reset_local()
    assert math.isnan(scorer.get()[1])
    feed(scorer, *batches[1])
    assert scorer.get_name_value() == [(name, pytest.approx(last, 1e-6))]
    assert scorer.get_global_name_value() == [(name, pytest.approx(both, 1e-6))]
    scorer.reset()
    assert math.isnan(scorer.get_global()[1])
    assert feed(feed(scorer, *batches[0]), *batches[1]).get()[1] == pytest.approx(both, 1e-6)


def test_predictions_may_be_classes_maps_or_lone_arrays(context):
    assert feed(metric.Accuracy(), [0, 1, 2], [0, 1, 1]).get()[1] == 2 / 3
    scores = np.moveaxis(np.eye(3)[[[[0, 1], [2, 2]]]], 3, 1)
    assert feed(metric.Accuracy(), [[0, 1, 2, 0]], scores).get()[1] == 0.75
    error = metric.MAE()
    error.update(mx.nd.array([1, 2], context), mx.nd.array([[1], [5]], context))
    assert str(error) == "EvalMetric: {'mae': 1.5}"


def test_columns_are_not_broadcast_against_rows():
    """MXNet would set every label against every prediction."""
    assert feed(metric.MSE(), [1, 2], np.reshape([1, 2], (2, 1, 1, 1))).get()[1] == 0
    assert feed(metric.F1(), [[0], [1]], np.eye(2)).get()[1] == 1


def test_degenerate_batches_give_no_warning():
    assert feed(metric.F1(), [0, 0], [[1, 0], [1, 0]]).get()[1] == 0
    assert feed(metric.MCC(), [0, 0], [[1, 0], [1, 0]]).get()[1] == 0
    assert math.isnan(feed(metric.PearsonCorrelation(), [1, 1], [2, 3]).get()[1])
    assert feed(metric.Accuracy(), [1], [np.nan]).get()[1] == 0


def test_functions_and_lists_make_metrics():
    def hits(label, prediction):
        return (label == prediction).sum(), label.size

    scorer = metric.create([hits, lambda label, prediction: label.max(), ["mae"]])
    scorer.add(metric.np(hits, "again"))
    assert feed(scorer, [1, 4], [1, 2]).get() == (
        ["hits", "custom(<lambda>)", "mae", "again"],
        [0.5, 4, 1, 0.5],
    )
    scorer.reset_local()
    assert scorer.get_global()[1] == [0.5, 4, 1, 0.5]
    assert math.isnan(scorer.get_metric(0).get()[1])
    lenient = metric.CustomMetric(hits, allow_extra_outputs=True)
    lenient.update([mx.nd.ones(2)], [mx.nd.ones(2), mx.nd.zeros(5)])
    assert lenient.get() == ("hits", 1)


def test_names_choose_the_arrays():
    parts = [metric.MAE(output_names=["b"], label_names=["y"]), metric.Loss()]
    config = metric.CompositeEvalMetric(parts, output_names=["a", "b"]).get_config()
    scorer = metric.create(config)
    one = mx.nd.ones(1)
    scorer.update_dict({"x": one, "y": one * 2}, {"a": one, "b": one * 7, "c": one * 100})
    assert scorer.get_name_value() == [("mae", 5), ("loss", 4)]
    with pytest.raises(KeyError, match=r"asks for \['y'\], but there are only \['x'\]"):
        scorer.update_dict({"x": one}, {"b": one})


@pytest.mark.parametrize("base", [metric.EvalMetric, metric.Accuracy])
@pytest.mark.parametrize("calls_base", [False, True])
def test_a_subclass_need_only_add_to_the_local_sums(base, calls_base):
    class Size(base):
        def __init__(self):
            self.name = "size"
            if calls_base:
                super().__init__(name="size")

        def update(self, labels, preds):
            self.sum_metric += preds[0].size
            self.num_inst += 1

    scorer = metric.create([Size()])
    scorer.update_dict({}, {"output": mx.nd.ones(3)})
    assert scorer.get_name_value() == scorer.get_global_name_value() == [("size", 3)]


def test_a_registered_subclass_may_report_several_values(monkeypatch):
    monkeypatch.setattr(metric._basics.registry, "classes", {})

    @metric.register
    class Pair(metric.EvalMetric):
        def get(self):
            return ["first", "second"], np.array([1, 2])

    pair = metric.create("pair", "both")
    assert metric.create([pair]).get_global_name_value() == [("first", 1), ("second", 2)]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: metric.create("auc"), "no metric called 'auc'"),
        (lambda: metric.F1(average="mean"), "not 'mean'"),
        (lambda: metric.TopKAccuracy(0), "at least 1"),
        (lambda: metric.create([]).get_metric(0), "no metric 0"),
        (lambda: metric.Accuracy().update([], [mx.nd.ones(1)]), "number of the labels is 0"),
        (lambda: metric.check_label_shapes(np.ones(1), np.ones(2), shape=True), r"is \(1,\)"),
        (lambda: feed(metric.Accuracy(), [0], np.eye(2)), r"\(1,\) do not fit .* \(2, 2\)"),
        (lambda: feed(metric.TopKAccuracy(2), [0, 1], [0, 1]), "do not fit"),
        (lambda: feed(metric.MSE(), np.ones((2, 3)), np.ones((2, 2))), "do not fit"),
        (lambda: feed(metric.CrossEntropy(), [-1, 0], np.eye(2)), "label -1 is not one of 2"),
        (lambda: feed(metric.F1(), [0, 1, 2], np.eye(3)), "for two classes"),
        (lambda: feed(metric.F1(), [0, 1], [[0.1], [0.9]]), "a score for each of two"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()
