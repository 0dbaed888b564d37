"""Statistics of labels and predictions. Those of two batches add up to those of both."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Confusion:
    """How often each class was the true one, the predicted one, and both. Class 1 is positive."""

    true: Counter[int] = field(default_factory=Counter)
    predicted: Counter[int] = field(default_factory=Counter)
    both: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, truth: np.ndarray, chosen: np.ndarray) -> Confusion:
        return cls(*(Counter(part.tolist()) for part in (truth, chosen, truth[truth == chosen])))

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(
            self.true + other.true, self.predicted + other.predicted, self.both + other.both
        )

    @property
    def total_examples(self) -> int:
        return self.true.total()

    @property
    def precision(self) -> float:
        return self.both[1] / max(self.predicted[1], 1)

    @property
    def recall(self) -> float:
        return self.both[1] / max(self.true[1], 1)

    @property
    def fscore(self) -> float:
        return 2 * self.both[1] / max(self.true[1] + self.predicted[1], 1)

    def correlation(self, if_constant: float) -> float:
        """Matthews's coefficient, for any number of classes."""

        def chance(first: Counter[int], second: Counter[int]) -> int:
            return sum(count * second[key] for key, count in first.items())

        total = self.total_examples
        covariance = self.both.total() * total - chance(self.true, self.predicted)
        variances = math.prod(total**2 - chance(side, side) for side in (self.true, self.predicted))
        return covariance / math.sqrt(variances) if variances else if_constant


@dataclass(frozen=True)
class Moments:
    """The means of two series, and the sums of products of their deviations from those means."""

    total_examples: int = 0
    means: np.ndarray = field(default_factory=lambda: np.zeros(2))
    products: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Moments:
        series = np.array([first.ravel(), second.ravel()], float)
        means = series.mean(axis=1)
        deviations = series - means[:, None]
        return cls(first.size, means, deviations @ deviations.T)

    def __add__(self, other: Moments) -> Moments:
        total, shift = self.total_examples + other.total_examples, other.means - self.means
        share = other.total_examples / max(total, 1)
        between = np.outer(shift, shift) * self.total_examples * share
        return Moments(total, self.means + shift * share, self.products + other.products + between)

    def correlation(self) -> float:
        spread = math.sqrt(self.products[0, 0] * self.products[1, 1])
        return float(self.products[0, 1]) / spread if spread else math.nan
