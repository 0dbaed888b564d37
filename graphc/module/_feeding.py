"""Keeps a GPU busy during `fit`, which calls the iterator and the callbacks in the usual order.

A step is only queued, so the host can go on to the next batch and upload it, provided that it does
not wait for the outputs. Those are fetched in the background, and the metric counts them after the
next step has been queued, or as soon as anything looks at it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphc._frontend.array import NDArray
from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._runtime.devices import transfers_for
from graphc.context import Context, cpu
from graphc.executor import Executor
from graphc.metric._basics import Labels
from graphc.metric._deferring import catch_up, defer


class Feeder:
    """Whatever it finds no memory for goes the ordinary way."""

    def __init__(self, context: Context, metric: Any, *, may_allocate: bool) -> None:
        self._context, self.metric, self._may_allocate = context, metric, may_allocate
        self._uploader, self._downloader = transfers_for(context)

    @contextmanager
    def uploaded(
        self, inputs: Mapping[str, Any], executor: Executor
    ) -> Iterator[Mapping[str, Any]]:
        """The inputs, with those of the host on their way to the card."""
        if sent := self._send(inputs, executor):
            with self._uploader.reading():
                yield {**inputs, **sent}
        else:
            yield inputs

    def _send(self, inputs: Mapping[str, Any], executor: Executor) -> dict[str, Any]:
        sources = {name: x for name, y in inputs.items() if (x := _on_host(y)) is not None}
        if not (sources and self._may_allocate):
            return {}
        dtypes = []
        for name, source in sources.items():
            held = executor._bound.arrays.get(ArrayKey(Role.ARGUMENT, name))
            if held is None or held.size < source.size:
                self.make_room()
                return {}
            dtypes.append(held._data.dtype)
        try:
            return dict(zip(sources, self._uploader.send([*sources.values()], dtypes), strict=True))
        except MemoryError:
            self._may_allocate = False
            self.make_room()
            return {}

    def make_room(self) -> None:
        """A new plan comes first, since it may need all that the card has."""
        self._uploader.release()

    def count_later(
        self, labels: Labels, outputs: Mapping[str, NDArray], then: Callable[[], None]
    ) -> bool:
        """Has the metric count the arrays as they are now, or says that it cannot."""
        catch_up(self.metric)  # the last batch's outputs lie in the memory that is used again
        copies = {name: x.copy() for name, y in labels.items() if (x := _on_host(y)) is not None}
        others = {name: x for name, x in labels.items() if name not in copies}
        arrays = [*others.values(), *outputs.values()]
        if not all(isinstance(x, NDArray) and x.context == self._context for x in arrays):
            return False
        try:
            fetched = self._downloader.fetch([x._data for x in arrays])
        except MemoryError:
            return False
        copies |= zip(others, fetched, strict=False)
        predictions = dict(zip(outputs, fetched[len(others) :], strict=True))

        def count() -> None:
            self._downloader.wait()
            self.metric.update_dict(
                Labels.like(labels, {name: NDArray(copies[name], cpu()) for name in labels}),
                {name: NDArray(x, cpu()) for name, x in predictions.items()},
            )
            then()

        return defer(self.metric, count)

    def close(self) -> None:
        try:
            catch_up(self.metric)
        finally:
            self._uploader.release()
            self._downloader.release()


def _on_host(value: Any) -> np.ndarray | None:
    """Anything odd is left to the executor, which knows how to refuse it."""
    data = value._data if isinstance(value, NDArray) else value
    is_plain = type(data) is np.ndarray and data.dtype.kind in "biuf" and data.ndim and data.size
    return data if is_plain else None
