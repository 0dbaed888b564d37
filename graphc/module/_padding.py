"""Keeps the examples that only fill a batch out of metrics and predictions."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.io import DataBatch, DataDesc
from graphc.io._basics import descriptions_of, padding_of
from graphc.metric import EvalMetric
from graphc.metric._basics import Labels
from graphc.module._rows import Rows
from graphc.ndarray import NDArray, concatenate


@dataclass(frozen=True)
class Padding:
    """The first `kept` of a batch's `size` examples are real.

    Attributes:
        rows: How each output holds the examples, once there has been a forward pass.
        shorter: The batch less its padding, if the outputs were computed from that.
    """

    batch: Any
    size: int
    kept: int
    rows: Sequence[Rows] = ()
    shorter: DataBatch | None = None

    @staticmethod
    def of(batch: Any) -> "Padding | None":
        if not (count := padding_of(batch)):
            return None
        pairs = _with_batch_axes(batch, "data")
        size = next((array.shape[axis] for array, axis in pairs if axis >= 0), 0)
        return Padding(batch, size, max(size - count, 0)) if size else None

    def dropped_from(self, array: Any, axis: int = 0) -> Any:
        """An array may have several rows for each example. If it has not, it stays whole."""
        if axis < 0 or array.shape[axis] % self.size:
            return array
        return array[(*[slice(None)] * axis, slice(array.shape[axis] // self.size * self.kept))]

    def real_outputs(self, outputs: Sequence[NDArray]) -> list[NDArray]:
        return [
            x if self.shorter or kind is Rows.CONSTANT else self.dropped_from(x)
            for x, kind in zip(outputs, self.rows, strict=True)
        ]

    @property
    def is_removable(self) -> bool:
        """An input with several rows for each example may have them in any order."""
        return all(
            axis < 0 or array.shape[axis] == self.size or array.shape[axis] % self.size
            for part in ("data", "label")
            for array, axis in _with_batch_axes(self.batch, part)
        )

    def real_batch(self) -> DataBatch:
        real = copy.copy(self.batch) if isinstance(self.batch, DataBatch) else DataBatch([])
        for part in "data", "label":
            setattr(real, part, [self.dropped_from(*x) for x in _with_batch_axes(self.batch, part)])
            setattr(real, f"provide_{part}", descriptions_of(self.batch, part))
        real.pad = 0
        return real

    def update(self, metric: EvalMetric, module: Any) -> bool:
        """Counts the module's last outputs less the padding, or says that it cannot."""
        outputs = list(zip(module.get_outputs(), self.rows, strict=True))
        if not (self.shorter or self._is_separable(outputs)):
            return False
        if self.kept:
            constants = [x for x, kind in outputs if kind is Rows.CONSTANT]
            pooled = [x for x, kind in outputs if kind is Rows.POOLED]
            with metric._weighted(self.kept / self.size, pooled):
                if self.shorter:
                    module.update_metric(metric, self.shorter.label)
                else:
                    module.update_metric(_Unpadded(metric, self, constants), self.batch.label)
        return True

    def _is_separable(self, outputs: Sequence[tuple[NDArray, Rows]]) -> bool:
        """Whether labels and outputs still belong together once both have lost their last rows."""
        return max(batch_axes(self.batch, "label"), default=0) <= 0 and all(
            kind is not Rows.MIXED or len(output) == self.size or output.size % self.size
            for output, kind in outputs
        )


def batch_axes(batch: Any, part: str) -> list[int]:
    """The batch axis of each array of the "data" or of the "label", or -1 if it has none."""
    arrays = getattr(batch, part, None) or ()
    described = descriptions_of(batch, part) or ()
    if len(described) != len(arrays):
        return [0] * len(arrays)
    return [DataDesc.get_batch_axis(getattr(x, "layout", None)) for x in described]


def _with_batch_axes(batch: Any, part: str) -> list[tuple[Any, int]]:
    arrays = map(_shaped, getattr(batch, part, None) or ())
    return list(zip(arrays, batch_axes(batch, part), strict=True))


def _shaped(array: Any) -> Any:
    """A batch may hold plain lists of numbers."""
    return array if hasattr(array, "shape") else np.asarray(array)


def joined(parts: Sequence[NDArray], *, is_padded: bool) -> NDArray:
    """One output of several batches: end to end, or along a later axis that lost the padding."""
    shapes = zip(*(part.shape for part in parts), strict=False)
    uneven = [axis for axis, sizes in enumerate(shapes) if len(set(sizes)) > 1]
    return concatenate(parts, uneven[0] if is_padded and len(uneven) == 1 else 0)


class _Unpadded:
    """A proxy for a metric in `update_metric`, which gives it only the rows of real examples."""

    def __init__(self, metric: EvalMetric, padding: Padding, constants: Sequence[Any]) -> None:
        vars(self).update(_metric=metric, _padding=padding, _constants=constants)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._metric, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._metric, name, value)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        labels, outputs = (
            {name: self._real(_shaped(x)) for name, x in y.items()} for y in (label, pred)
        )
        self._metric.update_dict(Labels.like(label, labels), outputs)

    def update(self, labels: Any, preds: Any) -> None:
        self._metric.update(self._real(labels), self._real(preds))

    def _real(self, arrays: Any) -> Any:
        if isinstance(arrays, list | tuple):
            return [*map(self._real, arrays)]
        is_whole = arrays is None or any(arrays is x for x in self._constants)
        return arrays if is_whole else self._padding.dropped_from(arrays)
