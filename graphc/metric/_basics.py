"""The class that every metric extends, and the handling of its inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from graphc._support.registry import Registry
from graphc.metric._deferring import Deferrable
from graphc.ndarray import NDArray

Arrays = NDArray | np.ndarray | Sequence[NDArray | np.ndarray]
Names = Sequence[str] | None
_Class = TypeVar("_Class", bound=type["EvalMetric"])


class Labels(dict[str, NDArray]):
    """Labels by name. `by_output` names the label of each output that has one of its own."""

    def __init__(self, arrays: Mapping[str, NDArray], by_output: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.by_output = by_output

    @staticmethod
    def like(other: Mapping[str, NDArray], arrays: Mapping[str, NDArray]) -> "Labels":
        return Labels(arrays, other.by_output if isinstance(other, Labels) else {})

    def names_for(self, outputs: Sequence[str]) -> Names:
        """The label of each output in turn, or None if that would leave some of both over."""
        names = [*takewhile(self.__contains__, (self.by_output.get(x, "") for x in outputs))]
        return names if len(names) == len(outputs) or sorted(names) == sorted(self) else None


class EvalMetric(Deferrable):
    """A mean over batches. A subclass defines `update`, and adds to `sum_metric` and `num_inst`.

    Those two are the local statistics, which `reset_local` clears, as Speedometer does for each
    line. With `has_global_stats=True`, a subclass also adds to `global_sum_metric` and
    `global_num_inst`, which last until `reset`. `output_names` and `label_names` choose the arrays
    that `update_dict` passes on.
    """

    # These serve the subclasses that never call __init__, or replace reset.
    output_names: Names = None
    label_names: Names = None
    sum_metric: Any = 0.0
    num_inst: Any = 0
    global_sum_metric: Any = 0.0
    global_num_inst: Any = 0
    _has_global_stats = False
    _kwargs: Mapping[str, Any] = {}

    _is_pairwise = False  # whether `update` sets each label against the output in the same place
    _batch_weight: float = 1  # in a mean of the scores of batches
    _pooled_outputs: Sequence[NDArray] = ()

    def __init__(
        self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Settings from which `create` makes the same metric, with nothing counted."""
        return {
            **self._kwargs,
            "metric": type(self).__name__,
            "name": self.name,
            "output_names": self.output_names,
            "label_names": self.label_names,
        }

    def update_dict(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> None:
        """Counts a batch whose labels and outputs are given by name."""
        names = self.label_names
        if names is None and self._is_pairwise and isinstance(label, Labels):
            names = label.names_for(self.output_names or list(pred))
        self.update(_chosen(label, names), _chosen(pred, self.output_names))

    def update(self, labels: Arrays, preds: Arrays) -> None:
        """Counts a batch: a list of labels, and a list of the outputs that they belong to."""
        raise NotImplementedError(f"{type(self).__name__} has to define update")

    def reset(self) -> None:
        """Forgets every batch."""
        self.sum_metric = self.global_sum_metric = 0.0
        self.num_inst = self.global_num_inst = 0

    def reset_local(self) -> None:
        """Clears what `get` reports, and keeps what `get_global` does."""
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the value, or a list of each. With nothing counted, the value is NaN."""
        return self.name, self.sum_metric / self.num_inst if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        """Like `get`, over every batch since `reset`."""
        # A subclass of a built-in metric may claim global statistics and never add to them.
        if self._has_global_stats and self.global_num_inst:
            return self.name, self.global_sum_metric / self.global_num_inst
        return self.get()

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get` as a list of pairs."""
        return named_values(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """`get_global` as a list of pairs."""
        return named_values(*self.get_global()) if self._has_global_stats else self.get_name_value()

    def _add_to_sums(self, total: Any, count: Any) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _for_batch(self, score: Any) -> tuple[Any, float]:
        """The sum and the count that stand for the score of a whole batch."""
        return score * self._batch_weight, self._batch_weight

    @contextmanager
    def _weighted(self, share: float, pooled: Sequence[NDArray]) -> Iterator[None]:
        """Within it, a batch holds only this share of the examples that the others do.

        `pooled` are the outputs that hold one number for the whole batch. An error takes back
        what was counted within it, so that the batch can be counted in another way.
        """
        earlier = {
            name: x.copy() if isinstance(x, list | dict | np.ndarray) else x
            for name, x in vars(self).items()
        }
        self._batch_weight, self._pooled_outputs = share, pooled
        try:
            yield
        except Exception:
            vars(self).update(earlier)
            raise
        finally:
            self._batch_weight, self._pooled_outputs = 1, ()


def _chosen(arrays: Mapping[str, NDArray], names: Names) -> list[NDArray]:
    if missing := [name for name in names or () if name not in arrays]:
        raise KeyError(f"a metric asks for {missing}, but there are only {list(arrays)}")
    return [arrays[name] for name in (arrays if names is None else names)]


def named_values(name: Any, value: Any) -> list[tuple[str, Any]]:
    names = name if isinstance(name, list | tuple) else [name]
    values = value if len(names) != 1 or isinstance(value, list | tuple) else [value]
    return list(zip(names, values, strict=False))


registry = Registry[EvalMetric]("metric")
alias = registry.alias


def register(klass: _Class, name: str | None = None) -> _Class:
    """Lets `create` find a subclass of EvalMetric by `name`, or else by its own."""
    if not issubclass(klass, EvalMetric):
        raise TypeError(f"{klass.__name__} is not a subclass of EvalMetric")
    return registry.register(klass, name)


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    """Raises unless the lengths agree, or with `shape` the shapes. `wrap` lists a lone array."""
    expected, found = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if expected != found:
        what = "shape" if shape else "number"
        raise ValueError(f"the {what} of the labels is {expected}, but of the predictions {found}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def listed(arrays: Arrays) -> Sequence[NDArray | np.ndarray]:
    return [arrays] if isinstance(arrays, NDArray | np.ndarray) else arrays


def host_pairs(labels: Arrays, preds: Arrays) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each label with its prediction, in NumPy."""
    labels, preds = check_label_shapes(listed(labels), listed(preds))
    return zip(map(np.asarray, labels), map(np.asarray, preds), strict=True)


def shape_mismatch(label: np.ndarray, prediction: np.ndarray) -> ValueError:
    return ValueError(
        f"labels of shape {label.shape} do not fit predictions of shape {prediction.shape}"
    )


def whole_numbers(values: np.ndarray) -> np.ndarray:
    """Flat. The NaNs of a network that has diverged are no reason for a warning."""
    with np.errstate(invalid="ignore"):
        return values.astype(np.int64).ravel()


def classes(
    label: np.ndarray, prediction: np.ndarray, axis: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The true and the predicted. Predictions of another shape are scores along `axis`."""
    chosen = prediction
    if prediction.shape != label.shape and -prediction.ndim <= axis < prediction.ndim:
        chosen = prediction.argmax(axis)
    if chosen.size != label.size:
        raise shape_mismatch(label, prediction)
    return whole_numbers(label), whole_numbers(chosen)
