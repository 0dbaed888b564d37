"""Iterators over other iterators."""

from collections.abc import Mapping, Sequence
from concurrent.futures import wait

from graphc.io._background import in_background
from graphc.io._basics import (
    DataBatch,
    DataDesc,
    DataIter,
    Descriptions,
    WholeBatchIter,
    described,
    descriptions,
    padding_of,
)

_Renamings = Sequence[Mapping[str, str]] | None


class ResizeIter(WholeBatchIter):
    """Makes an epoch `size` batches long, and starts `data_iter` again whenever it runs out.

    Without `reset_internal`, each epoch goes on from where the one before stopped.
    """

    def __init__(self, data_iter: DataIter, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        if size < 0:
            raise ValueError(f"size cannot be negative, but is {size}")
        self.data_iter, self.size, self.reset_internal = data_iter, size, reset_internal
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        self.cur = 0
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur >= self.size:
            return False
        batch = _next_or_none(self.data_iter)
        if batch is None:
            self.data_iter.reset()
            batch = _next_or_none(self.data_iter)
        if batch is None:
            raise ValueError("the iterator to be resized has no batch, even after a reset")
        self.current_batch, self.cur = batch, self.cur + 1
        return True


def _next_or_none(iterator: DataIter) -> DataBatch | None:
    try:
        return described(iterator.next(), iterator)
    except StopIteration:
        return None


class PrefetchingIter(WholeBatchIter):
    """Joins the batches of one or more iterators, each of which runs a batch ahead on a thread.

    `rename_data` and `rename_label` hold a dict from old names to new for each iterator. What an
    iterator raises is raised in place of its batch, and again until `reset`.
    """

    def __init__(
        self,
        iters: DataIter | Sequence[DataIter],
        rename_data: _Renamings = None,
        rename_label: _Renamings = None,
    ) -> None:
        self.iters = list(iters) if isinstance(iters, Sequence) else [iters]
        self.n_iter = len(self.iters)
        self.rename_data, self.rename_label = rename_data, rename_label
        if not self.iters:
            raise ValueError("PrefetchingIter needs at least one iterator")
        if any(names and len(names) != self.n_iter for names in (rename_data, rename_label)):
            raise ValueError("rename_data and rename_label need one dict for each iterator")
        first = self.provide_data[0]
        super().__init__(first.shape[max(DataDesc.get_batch_axis(first.layout), 0)])
        self._fetch()

    @property
    def provide_data(self) -> list[DataDesc]:
        return _renamed([part.provide_data for part in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        labels = [getattr(part, "provide_label", None) or () for part in self.iters]
        return _renamed(labels, self.rename_label)

    def _fetch(self) -> None:
        self._ahead = [in_background(_next_or_none, part) for part in self.iters]

    def reset(self) -> None:
        wait(self._ahead)
        for part in self.iters:
            part.reset()
        self._fetch()

    def iter_next(self) -> bool:
        batches = [batch for future in self._ahead if (batch := future.result()) is not None]
        if not batches:
            return False
        if len(batches) < self.n_iter or len({batch.pad or 0 for batch in batches}) > 1:
            raise ValueError("the iterators to be joined differ in their number of examples")
        # Shapes may change from batch to batch, so they are read before the threads go on.
        self.current_batch = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label or ()],
            batches[0].pad,
            batches[0].index,
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )
        if (padding := padding_of(batches[0])) != (batches[0].pad or 0):
            self.current_batch._padding = padding
        self._fetch()
        return True


def _renamed(groups: Sequence[Descriptions], renamings: _Renamings) -> list[DataDesc]:
    result = []
    for group, names in zip(groups, renamings or [{}] * len(groups), strict=True):
        for old in descriptions(group):
            result.append(DataDesc(names.get(old.name, old.name), old.shape, old.dtype, old.layout))
    return result
