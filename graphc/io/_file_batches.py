"""What the iterators over files share: their settings, and the way from examples to batches.

A batch depends only on where it starts: the number of the pass over the file, and a position in
that pass. So it can be loaded ahead on any thread, and thrown away at no cost to later batches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from graphc._files.access import FileName
from graphc._frontend.operators.attributes import convert
from graphc._frontend.operators.rules import RuleError, require
from graphc.base import MXNetError
from graphc.context import cpu
from graphc.io._background import in_background
from graphc.io._basics import DataBatch, DataDesc, WholeBatchIter
from graphc.io._evaluation import is_evaluating
from graphc.ndarray import NDArray, array

Ending = Literal["wrap", "zeros", "discard"]


class Visit(NamedTuple):
    """An example, and the pass in which it is read."""

    pass_number: int
    example: int


class Loaded(NamedTuple):
    data: np.ndarray
    label: np.ndarray
    numbers: np.ndarray | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class MXDataIter(WholeBatchIter):
    """The base of the iterators over files. Its `getdata` and `getlabel` give one array, no list.

    `prefetch_buffer`, `ctx`, `device_id` and `verbose` are accepted and have no effect.
    """

    data_name: str = "data"
    label_name: str = "softmax_label"
    prefetch_buffer: int = 4
    ctx: object = "gpu"
    device_id: int = 0
    verbose: bool = True

    def __post_init__(self) -> None:
        try:
            self._convert_settings()
            require(self.batch_size >= 1, f"batch_size must be at least 1, not {self.batch_size}")
            self._count, self._ending = self._open()
        except RuleError as error:
            raise MXNetError(f"{type(self).__name__}: {error}.") from None
        self._last_order: tuple[int, np.ndarray | None] = -1, None
        self._is_evaluated = False
        self._next_start: tuple[int, int] | None = None  # of training, once a batch has gone round
        self._move_to(0, 0)
        self.current_batch = self._ahead.result()
        data, label = self.getdata(), self.getlabel()
        self.provide_data = [DataDesc(self.data_name, data.shape, data.dtype)]
        self.provide_label = [DataDesc(self.label_name, label.shape, label.dtype)]

    def _convert_settings(self) -> None:
        """MXNet passed them on as text, so scripts give 1 for True, or a shape as a string."""
        for field in fields(self):
            if field.type not in (str, FileName, FileName | None):
                setattr(
                    self, field.name, convert(field.name, field.type, getattr(self, field.name))
                )

    def _open(self) -> tuple[int, Ending]:
        """Checks the settings. Gives the number of examples, and how the last batch is filled."""
        raise NotImplementedError

    def _order(self, pass_number: int) -> np.ndarray:
        return np.arange(self._count)

    def _load(self, visits: Sequence[Visit]) -> Loaded:
        raise NotImplementedError

    def _move_to(self, pass_number: int, position: int) -> None:
        self._pass_number, self._position = pass_number, position
        needed = self.batch_size if self._ending == "discard" else 1
        self._has_batch = position + needed <= self._count
        if self._has_batch:
            self._ahead = in_background(self._batch, self._visits(), self._padding())

    def _padding(self) -> int:
        return max(0, self._position + self.batch_size - self._count)

    def _visits(self) -> list[Visit]:
        size = self.batch_size - (0 if self._ending == "wrap" else self._padding())
        visits = []
        for position in range(self._position, self._position + size):
            pass_number = self._pass_number + position // self._count
            known, order = self._last_order
            if order is None or known != pass_number:
                self._last_order = pass_number, (order := self._order(pass_number))
            visits.append(Visit(pass_number, int(order[position % self._count])))
        return visits

    def _batch(self, visits: Sequence[Visit], padding: int) -> DataBatch:
        def filled(values: np.ndarray) -> np.ndarray:
            missing = self.batch_size - len(values)
            return (
                np.pad(values, [(0, missing), *[(0, 0)] * (values.ndim - 1)]) if missing else values
            )

        data, label, numbers = self._load(visits)
        label = label[:, 0] if label.shape[1:] == (1,) else label
        inputs, labels = ([array(filled(values), cpu(), values.dtype)] for values in (data, label))
        return DataBatch(inputs, labels, padding, None if numbers is None else filled(numbers))

    def iter_next(self) -> bool:
        if not self._has_batch:
            return False
        self._is_evaluated |= is_evaluating()
        self.current_batch = self._ahead.result()
        self._move_to(self._pass_number, self._position + self.batch_size)
        return True

    def reset(self) -> None:
        """Starts the next epoch: after the examples that filled the last batch, if any did.

        `score` and `predict` start at the first example, and leave training where it was.
        """
        if self._ending == "wrap" and self._position > self._count and not self._is_evaluated:
            passes, position = divmod(self._position, self._count)
            self._next_start = self._pass_number + passes, position
        self._is_evaluated = is_evaluating()
        if self._next_start and not self._is_evaluated:
            self._move_to(*self._next_start)
            self._next_start = None
        else:
            self._move_to(self._pass_number + (self._position > 0), 0)

    def getdata(self) -> NDArray:
        return self._current().data[0]

    def getlabel(self) -> NDArray:
        labels = self._current().label
        assert labels
        return labels[0]


def shard(count: int, num_parts: int, part_index: int) -> slice:
    """One of the runs, as nearly equal as can be, that make up `count` examples."""
    require(
        0 <= part_index < num_parts,
        f"part_index must be from 0 to num_parts - 1, but they are {part_index} and {num_parts}",
    )
    require(num_parts <= count, f"{count} examples are too few for {num_parts} parts")
    return slice(count * part_index // num_parts, count * (part_index + 1) // num_parts)


def generator_for(*keys: int) -> np.random.Generator:
    return np.random.default_rng([key % 2**32 for key in keys])


def require_type(dtype: object, default: str, *others: str) -> np.dtype[Any]:
    chosen: np.dtype[Any] = convert("dtype", np.dtype, default if dtype is None else dtype)
    names = default, *others
    require(chosen.name in names, f"dtype must be one of {', '.join(names)}, not {chosen.name}")
    return chosen
