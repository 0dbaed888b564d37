"""Makes metrics from names, from functions, and from other metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy

from graphc._support.specs import build
from graphc.metric._basics import (
    Arrays,
    EvalMetric,
    Labels,
    Names,
    alias,
    host_pairs,
    listed,
    named_values,
    register,
    registry,
)
from graphc.ndarray import NDArray

_Score = Callable[[numpy.ndarray, numpy.ndarray], Any]
_Spec = EvalMetric | str | Mapping[str, Any] | _Score | Sequence["_Spec"]


def create(metric: _Spec, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from a name, a function, a `get_config` or its JSON, a list of these, or itself."""
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    return build(registry, EvalMetric, metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics as one. Each may be anything that `create` takes."""

    def __init__(
        self,
        metrics: Iterable[_Spec] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []  # the parts come later, so that they are not reset
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics += map(create, metrics or ())

    def add(self, metric: _Spec) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"there is no metric {index} among {len(self.metrics)}")
        return self.metrics[index]

    def update_dict(self, labels: Mapping[str, NDArray], preds: Mapping[str, NDArray]) -> None:
        for metric in self.metrics:
            chosen = Labels.like(labels, _only(labels, self.label_names))
            metric.update_dict(chosen, _only(preds, self.output_names))

    def update(self, labels: Arrays, preds: Arrays) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _joined(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [part.get_config() for part in self.metrics]}

    @contextmanager
    def _weighted(self, share: float, pooled: Sequence[NDArray]) -> Iterator[None]:
        with ExitStack() as stack:
            for metric in self.metrics:
                stack.enter_context(metric._weighted(share, pooled))
            yield


def _only(arrays: Mapping[str, NDArray], names: Names) -> dict[str, NDArray]:
    return {name: array for name, array in arrays.items() if names is None or name in names}


def _joined(results: Iterable[tuple[Any, Any]]) -> tuple[list[str], list[Any]]:
    pairs = [pair for result in results for pair in named_values(*result)]
    return [name for name, _ in pairs], [value for _, value in pairs]


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, prediction)`, which takes NumPy arrays.

    It returns a batch's score, or a sum and a count. With `allow_extra_outputs`, outputs that have
    no label are passed over.
    """

    _is_pairwise = True

    def __init__(
        self,
        feval: _Score,
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            own = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({own})" if "<" in own else own
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Arrays, preds: Arrays) -> None:
        if self._allow_extra_outputs:
            count = min(len(listed(labels)), len(listed(preds)))
            labels, preds = listed(labels)[:count], listed(preds)[:count]
        for label, prediction in host_pairs(labels, preds):
            score = self._feval(label, prediction)
            self._add_to_sums(*(score if isinstance(score, tuple) else self._for_batch(score)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, which no settings describe")


def np(
    numpy_feval: _Score, name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """The CustomMetric of a function."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
