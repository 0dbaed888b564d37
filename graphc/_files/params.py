"""Reads every dense version of the `.params` format, and writes the one that MXNet 1.9 does.

A file is little-endian: a magic number, a reserved word, the counted arrays and the counted names.
Each array starts with its own version, or in the oldest files with its rank.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO

import numpy as np

from graphc._files.access import FormatError, expect
from graphc._files.dtypes import BFLOAT16, code_of, dtype_of
from graphc._runtime.devices import HOST, DeviceArray
from graphc._support.limits import MAX_AXES
from graphc._support.out_of_scope import explanation

_MAGIC = 0x112
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _CPU = 0, 1
_MIN_ARRAY_BYTES = 4
_PIECE_ELEMENTS = 2**18


@dataclass(frozen=True)
class StoredArray:
    """An array that lies whole in an open file, and has not been read yet."""

    file: BinaryIO
    offset_bytes: int
    shape: tuple[int, ...]
    stored_type: np.dtype[Any]
    is_bfloat16: bool = False  # the upper half of a float32, stored as a uint16

    def read(self) -> np.ndarray:
        dtype = np.dtype(np.float32) if self.is_bfloat16 else self.stored_type
        data = HOST.allocate(prod(self.shape) * dtype.itemsize).view(dtype)
        if self.is_bfloat16:
            for place, piece in self.pieces():
                data[place] = piece
        else:
            self._read_into(data, 0)
        return data.reshape(self.shape)

    def pieces(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Short runs of the flattened array, each with its place."""
        size = prod(self.shape)
        for start in range(0, size, _PIECE_ELEMENTS):
            piece = np.empty(min(_PIECE_ELEMENTS, size - start), self.stored_type)
            self._read_into(piece, start)
            if self.is_bfloat16:
                piece = (piece.astype(np.uint32) << 16).view(np.float32)
            yield slice(start, start + len(piece)), piece

    def _read_into(self, data: np.ndarray, start: int) -> None:
        self.file.seek(self.offset_bytes + start * data.itemsize)
        count = self.file.readinto(data.view(np.uint8).data)  # type: ignore[attr-defined]
        expect(count == data.nbytes, "it was cut short while it was being read")


class _Reader:
    """Checks each length against what is left of the file, before it allocates anything."""

    def __init__(self, file: BinaryIO, size_bytes: int) -> None:
        self.file, self.left_bytes = file, size_bytes

    def _claim(self, size_bytes: int, what: str) -> None:
        expect(
            size_bytes <= self.left_bytes,
            f"it is cut short: {what} needs {size_bytes:,} bytes, and {self.left_bytes:,} remain",
        )
        self.left_bytes -= size_bytes

    def take(self, size_bytes: int, what: str) -> bytes:
        self._claim(size_bytes, what)
        content = self.file.read(size_bytes)
        expect(len(content) == size_bytes, "it was cut short while it was being read")
        return content

    def skip(self, size_bytes: int, what: str) -> int:
        """Moves past some bytes, and returns the offset at which they start."""
        self._claim(size_bytes, what)
        return self.file.seek(size_bytes, io.SEEK_CUR) - size_bytes

    def numbers(self, codes: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}"), what))


def scan_params(file: BinaryIO) -> tuple[list[StoredArray], list[str]]:
    """Checks the whole file and reads no element. Gives either no names or one for each array."""
    reader = _Reader(file, file.seek(0, io.SEEK_END))
    file.seek(0)
    is_ours = reader.left_bytes >= 8 and reader.numbers("Q", "the header") == (_MAGIC,)
    expect(is_ours, "it does not start as MXNet's files of arrays do")
    _, count = reader.numbers("QQ", "the header")
    expect(
        count * _MIN_ARRAY_BYTES <= reader.left_bytes,
        f"it claims {count:,} arrays in {reader.left_bytes:,} bytes",
    )
    arrays = [_scan_array(reader, f"array {number}") for number in range(count)]
    (name_count,) = reader.numbers("Q", "the count of names")
    expect(name_count in (0, count), f"it has {name_count:,} names for {count:,} arrays")
    return arrays, [_read_name(reader, f"name {number}") for number in range(name_count)]


def is_params(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(8) == struct.pack("<Q", _MAGIC)


def scan_lone_array(file: BinaryIO, size_bytes: int) -> StoredArray:
    """An array as MXNet's pickles hold one, in the file's next bytes."""
    return _scan_array(_Reader(file, size_bytes), "an array")


def _read_name(reader: _Reader, what: str) -> str:
    (size_bytes,) = reader.numbers("Q", what)
    try:
        return reader.take(size_bytes, what).decode()
    except UnicodeDecodeError:
        raise FormatError(f"{what} is not UTF-8") from None


def _read_shape(reader: _Reader, what: str) -> tuple[int, ...] | None:
    """None for an array that was saved before it had any shape."""
    (version,) = reader.numbers("I", what)
    if version in (_VERSION_2, _VERSION_3):
        is_dense = reader.numbers("i", what) == (_DENSE,)
        expect(is_dense, f"{what} is not dense, and {explanation('sparse')}")
    is_marked = version in (_VERSION_1, _VERSION_2, _VERSION_3)
    (rank,) = reader.numbers("i", what) if is_marked else (version,)
    if rank == (-1 if version == _VERSION_3 else 0):
        return None
    expect(0 <= rank <= MAX_AXES, f"{what} claims {rank:,} axes")
    shape = reader.numbers(f"{rank}{'q' if is_marked else 'I'}", what)
    is_possible = min(shape, default=0) >= 0 and prod(filter(None, shape)) < 2**56
    expect(is_possible, f"{what} claims the shape {shape}")
    return shape or (1,)


def _scan_array(reader: _Reader, what: str) -> StoredArray:
    shape = _read_shape(reader, what)
    if shape is None:
        return StoredArray(reader.file, 0, (0,), np.dtype(np.float32))
    _, _, code = reader.numbers("iii", what)  # after the kind and number of its device
    dtype = np.dtype("uint16" if code == BFLOAT16 else dtype_of(code, what)).newbyteorder("<")
    offset_bytes = reader.skip(prod(shape) * dtype.itemsize, f"{what}, of shape {shape},")
    return StoredArray(reader.file, offset_bytes, shape, dtype, code == BFLOAT16)


def write_params(
    file: BinaryIO, arrays: Sequence[DeviceArray | StoredArray], names: Sequence[str]
) -> None:
    """Arrays on a GPU or in a file pass through the host's memory one at a time."""
    file.write(struct.pack("<QQQ", _MAGIC, 0, len(arrays)))
    for number, array in enumerate(arrays):
        _write_array(file, array, repr(names[number]) if names else f"array {number}")
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def _write_array(file: BinaryIO, array: DeviceArray | StoredArray, what: str) -> None:
    data = array.read() if isinstance(array, StoredArray) else HOST.take(array)
    header = (
        _VERSION_2,
        _DENSE,
        data.ndim,
        *data.shape,
        _CPU,
        0,
        code_of(data.dtype.name, what),
    )
    file.write(struct.pack(f"<Iii{data.ndim}qiii", *header))
    file.write(np.ascontiguousarray(data, data.dtype.newbyteorder("<")).reshape(-1).data)
