"""Metrics that are no mean of a score per example, so that batches can be joined in two ways."""

import math
from typing import Any, Generic, TypeVar

import numpy as np

from graphc.metric._basics import (
    Arrays,
    EvalMetric,
    Names,
    alias,
    classes,
    host_pairs,
    register,
    shape_mismatch,
)
from graphc.metric._summaries import Confusion, Moments

_Summary = TypeVar("_Summary", Confusion, Moments)


class _Pooled(EvalMetric, Generic[_Summary]):
    """Averages the scores of batches ("macro"), or scores all their examples at once ("micro")."""

    _is_pairwise = True
    _nothing: _Summary
    metrics: _Summary  # of the examples that "micro" has seen since reset_local
    _global_metrics: _Summary

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        if average not in ("macro", "micro"):
            raise ValueError(f"average must be 'macro' or 'micro', not {average!r}")
        self.average = average
        super().__init__(name, output_names, label_names, average=average, has_global_stats=True)

    def reset(self) -> None:
        super().reset()
        self.metrics = self._global_metrics = self._nothing

    def reset_local(self) -> None:
        super().reset_local()
        self.metrics = self._nothing

    def update(self, labels: Arrays, preds: Arrays) -> None:
        batch = self._nothing
        for label, prediction in host_pairs(labels, preds):
            batch += self._summarize(label, prediction)
        if self.average == "macro":
            score = self._score(batch)
            # Padding may leave too little to score, such as one example for a correlation.
            if self._batch_weight == 1 or not math.isnan(score):
                self._add_to_sums(*self._for_batch(score))
            return
        self.metrics += batch
        self._global_metrics += batch
        self.num_inst = self.metrics.total_examples
        self.sum_metric = self._score(self.metrics) * self.num_inst
        self.global_num_inst = self._global_metrics.total_examples
        self.global_sum_metric = self._score(self._global_metrics) * self.global_num_inst

    def _summarize(self, label: np.ndarray, prediction: np.ndarray) -> _Summary:
        raise NotImplementedError

    def _score(self, summary: _Summary) -> float:
        raise NotImplementedError


class _Binary(_Pooled[Confusion]):
    _nothing = Confusion()

    def _summarize(self, label: np.ndarray, prediction: np.ndarray) -> Confusion:
        if prediction.ndim < 2 or prediction.shape[1] < 2:
            raise ValueError(
                f"{type(self).__name__} needs a score for each of two classes along axis 1, "
                f"not predictions of shape {prediction.shape}"
            )
        truth, chosen = classes(label.ravel(), prediction)
        if (count := len(np.unique(truth))) > 2:
            raise ValueError(f"{type(self).__name__} is for two classes, but there are {count}")
        return Confusion.of(truth == 1, chosen == 1)


@register
class F1(_Binary):
    """The harmonic mean of precision and recall, for class 1 of two.

    `average` is "macro" for the mean over batches, or "micro" for the score of all their examples.
    """

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, summary: Confusion) -> float:
        return summary.fscore


@register
class MCC(_Binary):
    """Matthews's correlation coefficient, for two classes. `average` is as for F1."""

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, summary: Confusion) -> float:
        return summary.correlation(if_constant=0.0)


@register
class PCC(_Pooled[Confusion]):
    """Matthews's correlation coefficient over all examples, for any number of classes."""

    _nothing = Confusion()

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats = has_global_stats

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key != "average"}

    def _summarize(self, label: np.ndarray, prediction: np.ndarray) -> Confusion:
        return Confusion.of(*classes(label, prediction))

    def _score(self, summary: Confusion) -> float:
        return summary.correlation(if_constant=math.nan)


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled[Moments]):
    """The linear correlation of labels and predictions of one shape. `average` is as for F1."""

    _nothing = Moments()

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def update(self, labels: Arrays, preds: Arrays) -> None:
        for label, prediction in host_pairs(labels, preds):  # each output is a batch of its own
            super().update(label, prediction)

    def _summarize(self, label: np.ndarray, prediction: np.ndarray) -> Moments:
        if label.squeeze().shape != prediction.squeeze().shape:
            raise shape_mismatch(label, prediction)
        return Moments.of(label, prediction)

    def _score(self, summary: Moments) -> float:
        return summary.correlation()
