"""RecordIO files: sequences of byte strings, and most often of labelled images."""

import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike

from graphc._files import images, records
from graphc._files.access import FileName, error_context, expect, file_error_context, reading
from graphc._files.records import IRHeader
from graphc.base import MXNetError

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]


class _MissingKeyError(MXNetError, KeyError):
    """Scripts catch it as a KeyError, and yet its cause may be a damaged index."""

    __str__ = MXNetError.__str__


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") records in order. Each write reaches the file at once."""

    _file: BinaryIO | None = None

    def __init__(self, uri: FileName, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', not {flag!r}")
        self.uri, self.flag, self.writable = uri, flag, flag == "w"
        self.open()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def open(self) -> None:
        """Starts at the first record. A writer empties the file."""
        MXRecordIO.close(self)
        self._file, self._offset, self.pid = self._open(self.uri), 0, os.getpid()

    def _open(self, name: FileName) -> BinaryIO:
        with error_context(f"open {name}"):
            return open(name, "wb") if self.writable else open(name, "rb")

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with error_context(f"close {self.uri}"):
                file.close()

    def reset(self) -> None:
        """Closes the file and opens it again."""
        self.close()
        self.open()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        if self.writable and self.is_open:
            raise MXNetError(f"Cannot copy a writer of {self.uri}: the copy would empty the file.")
        return {**vars(self), "_file": None}, self.is_open

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        attributes, is_open = state
        vars(self).update(attributes)
        if is_open:
            MXRecordIO.open(self)

    def _opened_for(self, flag: str) -> BinaryIO:
        expect(self.flag == flag, f"it was opened with {self.flag!r}")
        expect(flag == "r" or self.pid == os.getpid(), "another process opened it")
        expect(self._file, "it is closed")
        assert self._file
        return self._file

    def write(self, buf: bytes) -> None:
        """Appends a record."""
        with error_context(f"write {self.uri}"):
            file, stored = self._opened_for("w"), records.framed(bytes(memoryview(buf)))
            file.write(stored)
            file.flush()
        self._offset += len(stored)

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        with file_error_context("read", self.uri):
            file = self._opened_for("r")
            if self._offset == records.size_of(file):
                return None
            record, self._offset = records.read_record(file, self._offset)
        return record


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. The text file `idx_path` lists the keys, with the offset of each record.

    Attributes:
        keys: In the order of the index.
        idx: The offsets by key.
    """

    _index_file: BinaryIO | None = None

    def __init__(
        self, idx_path: FileName, uri: FileName, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = idx_path, key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        self.close()
        entries = []
        if self.writable:  # first, so that a bad name for the index costs no records
            self._index_file = self._open(self.idx_path)
        else:
            with reading(self.idx_path) as file:
                entries = list(records.read_index(file, self.key_type))
        self.keys, self.idx = [key for key, _ in entries], dict(entries)
        super().open()

    def close(self) -> None:
        file, self._index_file = self._index_file, None
        try:
            super().close()
        finally:
            if file:
                with error_context(f"close {self.idx_path}"):
                    file.close()

    def seek(self, idx: Any) -> None:
        """Makes the record with this key the next to be read."""
        with file_error_context("read", self.uri):
            size_bytes = records.size_of(self._opened_for("r"))
            if idx not in self.idx:
                raise _MissingKeyError(f"{self.idx_path} has no key {idx!r}.")
            expect(
                self.idx[idx] < size_bytes,
                f"it ends at byte {size_bytes:,}, "
                f"but {self.idx_path} puts the key {idx!r} at byte {self.idx[idx]:,}",
            )
        self._offset = self.idx[idx]

    def tell(self) -> int:
        """The offset of the next record."""
        return self._offset

    def read_idx(self, idx: Any) -> bytes | None:
        """The record with this key."""
        self.seek(idx)
        return self.read()

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Appends a record under this key."""
        key, offset = self.key_type(idx), self.tell()
        text = str(key)
        if not text.isprintable() or text != text.strip() or not text:
            raise ValueError(f"an index cannot hold the key {key!r}")
        self.write(buf)
        assert self._index_file
        with error_context(f"write {self.idx_path}"):
            self._index_file.write(f"{text}\t{offset}\n".encode())
            self._index_file.flush()
        self.keys.append(key)
        self.idx[key] = offset


def pack(header: Sequence[Any], s: bytes) -> bytes:
    """A record of an IRHeader, whose label is a number or an array, followed by some bytes."""
    with error_context("pack the record"):
        return records.join_header(IRHeader(*header), s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` was given."""
    with error_context("unpack the record"):
        return records.split_header(s)


def pack_img(
    header: Sequence[Any], img: ArrayLike, quality: int = 95, img_fmt: str = ".jpg"
) -> bytes:
    """A record of an image, given as rows of grey, BGR or BGRA pixels from 0 to 255.

    `quality` goes up to 100 for ".jpg". For ".png" it is the level of compression, up to 9.
    """
    pixels = np.asarray(img)
    with error_context("pack the image"):
        is_image = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,), (4,)) and pixels.size
        expect(is_image, f"its shape, {pixels.shape}, is not rows, columns and 1, 3 or 4 channels")
        encoded = images.encode(_swap_red_and_blue(np.atleast_3d(pixels)), img_fmt, quality)
    return pack(header, encoded)


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray]:
    """The header and the pixels: BGR if `iscolor` is 1, grey if it is 0, and as stored if -1."""
    header, encoded = unpack(s)
    with error_context("unpack the record"):
        pixels = images.decode(encoded, None if iscolor < 0 else 3 if iscolor else 1)
    pixels = _swap_red_and_blue(pixels)
    return header, pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    channels = pixels.shape[2]
    return pixels.take([2, 1, 0, 3][:channels] if channels > 1 else [0], axis=2)
