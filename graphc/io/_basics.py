"""A batch, the description of one of its arrays, and the class that every iterator extends."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphc.ndarray import NDArray

_Batch = TypeVar("_Batch")


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """Unpacks as a name and a shape, and has a `dtype` and a `layout`, with N for the batch."""

    dtype: DTypeLike = np.float32
    layout: str | None = "NCHW"

    def __new__(
        cls,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        layout: str | None = "NCHW",
    ) -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """0 if there is no layout, and -1 if it has no N."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(
        shapes: Iterable[tuple[str, tuple[int, ...]]],
        types: Iterable[tuple[str, DTypeLike]] | None,
    ) -> list["DataDesc"]:
        """Descriptions from pairs of name and shape, and pairs of name and type."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        by_name = dict(types)
        return [DataDesc(name, shape, by_name[name]) for name, shape in shapes]


Descriptions = Sequence[tuple[str, tuple[int, ...]]]


def descriptions(shapes: Iterable[Any] | None) -> list[DataDesc]:
    """Users may give plain pairs of a name and a shape."""
    return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]


class DataBatch:
    """Lists of inputs and of labels, in which the last `pad` examples only fill the batch."""

    _padding: int | None = None  # for a batch whose `pad` counts something else

    def __init__(
        self,
        data: Sequence[NDArray],
        label: Sequence[NDArray] | None = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Descriptions | None = None,
        provide_label: Descriptions | None = None,
    ) -> None:
        for name, arrays in ("data", data), ("label", label):
            if not isinstance(arrays, list | tuple | None):
                raise TypeError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key = bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data_shapes = [array.shape for array in self.data]
        label_shapes = [array.shape for array in self.label] if self.label else None
        return f"{type(self).__name__}: data shapes: {data_shapes} label shapes: {label_shapes}"


def padding_of(batch: Any) -> int:
    """How many examples at the end of a batch only fill it."""
    padding = getattr(batch, "_padding", None)
    return int(getattr(batch, "pad", None) or 0) if padding is None else padding


class _Inherited(NamedTuple):
    """Descriptions that a batch got from its iterator, and the arrays that it had then."""

    descriptions: Any
    arrays: tuple[Any, ...]


def described(batch: _Batch, source: object) -> _Batch:
    """Gives a batch with none of its own the descriptions of its iterator, and so its names.

    The outermost iterator counts, since a wrapper may reorder or replace a batch's arrays.
    """
    for part in ("data", "label") if hasattr(batch, "__dict__") else ():
        held = getattr(batch, f"provide_{part}", None)
        earlier = getattr(batch, f"_inherited_{part}", None)
        if held is None or (earlier and held is earlier.descriptions):
            with suppress(Exception):  # as from the provide_label of an iterator with no labels
                if (given := getattr(source, f"provide_{part}")) not in (None, held):
                    inherited = _Inherited(given, tuple(getattr(batch, part)))
                    vars(batch).update({f"provide_{part}": given, f"_inherited_{part}": inherited})
    return batch


def descriptions_of(batch: Any, part: str) -> Any:
    """Describes the "data" or the "label", unless the user has since reordered those arrays."""
    held = getattr(batch, f"provide_{part}", None)
    earlier = getattr(batch, f"_inherited_{part}", None)
    if earlier and held is earlier.descriptions:
        for array, original in zip(getattr(batch, part) or (), earlier.arrays, strict=False):
            if array is not original and any(array is other for other in earlier.arrays):
                return None
    return held


class DataIter:
    """Gives the batches of one epoch, and after `reset` those of the next.

    A subclass describes its arrays in `provide_data` and `provide_label`. It defines `reset`, and
    either `next`, or `iter_next` with `getdata`, `getlabel` and `getpad`.
    """

    batch_size = 0
    provide_data: Any  # an attribute in some subclasses and a property in others
    provide_label: Any

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return described(self.next(), self)

    def next(self) -> DataBatch:
        """The next batch. Raises StopIteration at the end of the epoch."""
        if self.iter_next():
            batch = DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())
            return described(batch, self)
        raise StopIteration

    def reset(self) -> None:
        """Starts the next epoch."""

    def iter_next(self) -> bool:
        """Moves to the next batch, and says whether there is one."""
        return False

    def getdata(self) -> Any:
        """The inputs of the current batch."""

    def getlabel(self) -> Any:
        """The labels of the current batch."""

    def getindex(self) -> Any:
        """The numbers of the examples in the current batch, if they have any."""

    def getpad(self) -> Any:
        """How many examples only fill the current batch."""


class WholeBatchIter(DataIter):
    """An iterator whose `iter_next` puts a finished batch in `current_batch`."""

    current_batch: DataBatch | None = None

    def _current(self) -> DataBatch:
        if self.current_batch is None:
            raise ValueError("there is no batch until next or iter_next has been called")
        return self.current_batch

    def next(self) -> DataBatch:
        if self.iter_next():
            return described(self._current(), self)
        raise StopIteration

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> Any:
        return self._current().pad
