"""Metrics that are a sum over a count."""

import math
from typing import Any

import numpy as np

from graphc.metric._basics import (
    Arrays,
    EvalMetric,
    Names,
    alias,
    classes,
    host_pairs,
    listed,
    register,
    shape_mismatch,
    whole_numbers,
)

_MIN_PROBABILITY = 1e-10


class _Mean(EvalMetric):
    _is_pairwise = True

    def __init__(self, name: str, output_names: Names, label_names: Names, **settings: Any) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True, **settings)

    def update(self, labels: Arrays, preds: Arrays) -> None:
        # All pairs are checked before any is counted.
        for total, count in [self._sum_and_count(*pair) for pair in host_pairs(labels, preds)]:
            self._add_to_sums(float(total), count)

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        raise NotImplementedError


@register
@alias("acc")
class Accuracy(_Mean):
    """The share of right classes. A prediction is a class, or the scores of all along `axis`."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        return np.equal(*classes(label, prediction, self.axis)).sum(), label.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(_Mean):
    """The share of labels that are among the `top_k` classes of the highest score."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name.removesuffix(f"_{self.top_k}")}

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        if prediction.ndim != 2 or len(prediction) != label.size:
            raise shape_mismatch(label, prediction)
        kept = min(self.top_k, prediction.shape[1])
        best = np.argpartition(prediction, -kept)[:, -kept:]
        return np.equal(best, whole_numbers(label)[:, None]).sum(), label.size


def _likelihoods(
    label: np.ndarray, prediction: np.ndarray, axis: int, ignored: int | None = None
) -> np.ndarray:
    """The probability that each true class was given."""
    if label.size * prediction.shape[axis] != prediction.size:
        raise shape_mismatch(label, prediction)
    rows = np.moveaxis(prediction, axis, -1).reshape(label.size, prediction.shape[axis])
    truth = whole_numbers(label)
    counted = np.flatnonzero(truth != ignored)
    truth = truth[counted]
    if (strays := truth[(truth < 0) | (truth >= rows.shape[1])]).size:
        raise ValueError(
            f"the label {strays[0]} is not one of {rows.shape[1]} classes. "
            "Perplexity can leave a label out, through ignore_label."
        )
    return np.asarray(rows[counted, truth], float)


@register
@alias("ce")
class CrossEntropy(_Mean):
    """The mean of -log(p + eps), where p is the probability that the true class was given."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        if prediction.ndim < 2:
            raise shape_mismatch(label, prediction)
        return -np.log(_likelihoods(label, prediction, 1) + self.eps).sum(), label.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """CrossEntropy under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_Mean):
    """The exponential of the cross-entropy, over the labels other than `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label, self.axis = ignore_label, axis

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        likelihoods = _likelihoods(label, prediction, self.axis, self.ignore_label)
        return -np.log(np.maximum(likelihoods, _MIN_PROBABILITY)).sum(), likelihoods.size

    def get(self) -> tuple[str, float]:
        return self.name, math.exp(super().get()[1])

    def get_global(self) -> tuple[str, float]:
        if not self.global_num_inst:
            return self.get()
        return self.name, math.exp(self.global_sum_metric / self.global_num_inst)


def _errors(label: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Row against row, since broadcasting could set every label against every prediction."""
    if len(label) != len(prediction):
        raise shape_mismatch(label, prediction)
    truth, guess = label.reshape(len(label), -1), prediction.reshape(len(label), -1)
    if truth.shape != guess.shape and 1 not in (truth.shape[1], guess.shape[1]):
        raise shape_mismatch(label, prediction)
    return np.asarray(truth.astype(float) - guess)


@register
class MAE(_Mean):
    """The mean absolute error of a batch, averaged over batches."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        return self._for_batch(np.abs(_errors(label, prediction)).mean())


@register
class MSE(_Mean):
    """The mean squared error of a batch, averaged over batches."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        return self._for_batch(np.square(_errors(label, prediction)).mean())


@register
class RMSE(_Mean):
    """The root of a batch's mean squared error, averaged over batches."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: np.ndarray, prediction: np.ndarray) -> tuple[Any, float]:
        return self._for_batch(np.sqrt(np.square(_errors(label, prediction)).mean()))


@register
class Loss(EvalMetric):
    """The mean of the outputs themselves, for a network that computes its own loss."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: object, preds: Arrays) -> None:
        for losses in listed(preds):
            total = float(np.asarray(losses).sum(dtype=float))
            is_pooled = any(losses is x for x in self._pooled_outputs)
            self._add_to_sums(*(self._for_batch(total) if is_pooled else (total, losses.size)))


@register
class Torch(Loss):
    """Loss under another name."""

    def __init__(
        self, name: str = "torch", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """Loss under another name."""

    def __init__(
        self, name: str = "caffe", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
