"""The records of one or more RecordIO files, addressed as if the files lay end to end."""

from bisect import bisect_right
from pathlib import Path

import numpy as np

from graphc._files import records
from graphc._files.access import FileName, error_context, expect, parts_of, reading


class RecordSet:
    """It keeps no file open, so threads and forked processes can share it."""

    def __init__(self, names: FileName, index_names: FileName | None) -> None:
        self._names = parts_of(names)
        self._paths = [Path(name).absolute() for name in self._names]  # in case of a chdir
        indexes = parts_of(index_names) if index_names else []
        with error_context(f"load {index_names}"):
            expect(
                len(indexes) in (0, len(self._names)),
                f"{len(self._names)} files of records need as many indexes, not {len(indexes)}",
            )
        self._starts, found = [0], []
        for number, name in enumerate(self._names):
            offsets, size_bytes = _find_offsets(name, indexes[number] if indexes else None)
            found.append(self._starts[-1] + offsets)
            self._starts.append(self._starts[-1] + size_bytes)
        self.offsets: np.ndarray = np.concatenate(found)
        with error_context(f"load {index_names or names}"):
            expect(self.offsets.size, "it is empty")

    def read(self, offset: int) -> tuple[bytes, str]:
        """A record, and a description of its place for error messages."""
        number = bisect_right(self._starts, offset) - 1
        offset -= self._starts[number]
        with reading(self._paths[number]) as file:
            return records.read_record(file, offset)[0], f"byte {offset:,} of {self._names[number]}"


def _find_offsets(name: FileName, index: FileName | None) -> tuple[np.ndarray, int]:
    """The offsets of a file's records, and the size of the file."""
    with reading(index or name) as file:
        if index:
            offsets = np.sort(np.fromiter((x for _, x in records.read_index(file, str)), np.int64))
        else:
            offsets = np.fromiter(records.find_records(file), np.int64)
    with reading(name) as file:
        if offsets.size:  # better to fail now than at the end of an epoch
            records.read_record(file, int(offsets[-1]))
        size_bytes = records.size_of(file)
    with error_context(f"load {index}"):
        expect(offsets.size or not size_bytes, "it is empty")
    return offsets, size_bytes
