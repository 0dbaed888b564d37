"""Batches from files that are read into memory whole: MNIST's, and comma-separated values."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc._files.access import FileName, error_context, expect, parts_of, reading
from graphc._files.tables import read_table
from graphc._frontend.operators.rules import require
from graphc.io._file_batches import (
    Ending,
    Loaded,
    MXDataIter,
    Visit,
    generator_for,
    require_type,
    shard,
)

_UNSIGNED_BYTES = 8  # the IDX format's code for this type


@dataclass(kw_only=True, eq=False, repr=False)
class MNISTIter(MXDataIter):
    """Batches from MNIST's IDX files, with pixels divided by 256. A short last batch is left out.

    `shuffle` draws one order from `seed`, for all epochs. With `flat`, an image is a vector. Old
    scripts state `input_shape` or `data_shape`, which is only checked against the images' size.
    """

    image: FileName = "./train-images-idx3-ubyte"
    label: FileName = "./train-labels-idx1-ubyte"
    batch_size: int = 128
    shuffle: bool = True
    flat: bool = False
    seed: int = 0
    silent: bool = False
    num_parts: int = 1
    part_index: int = 0
    dtype: object = None
    input_shape: tuple[int, ...] | None = None
    data_shape: tuple[int, ...] | None = None

    def _open(self) -> tuple[int, Ending]:
        self._dtype = require_type(self.dtype, "float32", "float16", "float64")
        images, labels = _read_idx(self.image, 3), _read_idx(self.label, 1)
        require(
            len(images) == len(labels),
            f"{self.image} has {len(images)} images, but {self.label} has {len(labels)} labels",
        )
        for shape in filter(None, [self.input_shape, self.data_shape]):
            require(
                math.prod(shape) == images[0].size,
                f"the images in {self.image} are {images[0].shape}, not {shape}",
            )
        part = shard(len(images), self.num_parts, self.part_index)
        self._images = (images.reshape(len(images), -1) if self.flat else images[:, None])[part]
        self._labels = labels[part]
        count = len(self._labels)
        require(
            count >= self.batch_size,
            f"{count} images from {self.image} do not fill a batch of {self.batch_size}",
        )
        return count, "discard"

    def _order(self, pass_number: int) -> np.ndarray:
        if self.shuffle:
            return generator_for(self.seed).permutation(self._count)
        return super()._order(pass_number)

    def _load(self, visits: Sequence[Visit]) -> Loaded:
        rows = [visit.example for visit in visits]
        images, labels = self._images[rows], self._labels[rows]
        return Loaded(images.astype(self._dtype) / 256, labels.astype(self._dtype))


def _read_idx(name: FileName, rank: int) -> np.ndarray:
    header = struct.Struct(f">4s{rank}I")
    with reading(name) as file:
        start = file.read(header.size)
        expect(not start.startswith(b"\x1f\x8b"), "it is compressed; unpack it with gunzip")
        expect(
            len(start) == header.size and start.startswith(bytes([0, 0, _UNSIGNED_BYTES, rank])),
            f"it does not start as MNIST's files of {'labels' if rank == 1 else 'images'} do",
        )
        shape, body = header.unpack(start)[1:], file.read()
        expect(
            0 < math.prod(shape) == len(body), f"it claims the shape {shape} in {len(body):,} bytes"
        )
    return np.frombuffer(body, np.uint8).reshape(shape)


@dataclass(kw_only=True, eq=False, repr=False)
class CSVIter(MXDataIter):
    """Batches from a file with one example a line. Without `label_csv`, every label is 0.

    `round_batch` fills the last batch from the start of the file, and the next epoch then begins
    after those lines. Without it, zeros fill the batch. Either name may be that of a folder, or
    several with ";" between them.
    """

    data_csv: FileName
    data_shape: tuple[int, ...]
    label_csv: FileName | None = None
    label_shape: tuple[int, ...] = (1,)
    batch_size: int = field()
    round_batch: bool = True
    dtype: object = None

    def _open(self) -> tuple[int, Ending]:
        dtype = require_type(
            self.dtype, "float32", "float16", "float64", "int8", "uint8", "int32", "int64"
        )
        for shape in self.data_shape, self.label_shape:
            require(min(shape, default=0) > 0, f"a shape needs sizes above 0, unlike {shape}")
        self._data = _read_csv(self.data_csv, self.data_shape, dtype)
        if self.label_csv is None or self.label_csv == "NULL":
            self._labels = np.zeros((len(self._data), *self.label_shape), dtype)
        else:
            self._labels = _read_csv(self.label_csv, self.label_shape, dtype)
        require(
            len(self._data) == len(self._labels),
            f"{self.data_csv} has {len(self._data)} lines, "
            f"but {self.label_csv} has {len(self._labels)}",
        )
        return len(self._data), "wrap" if self.round_batch else "zeros"

    def _load(self, visits: Sequence[Visit]) -> Loaded:
        rows = np.array([visit.example for visit in visits], np.uint64)
        return Loaded(self._data[rows], self._labels[rows], rows)


def _read_csv(names: FileName, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    tables = []
    for name in parts_of(names):
        with reading(name) as file:
            tables.append(read_table(file, math.prod(shape), dtype))
    with error_context(f"load {names}"):
        expect(any(map(len, tables)), "it is empty")
    return (np.concatenate(tables) if len(tables) > 1 else tables[0]).reshape(-1, *shape)
