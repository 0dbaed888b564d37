"""A constant sparse matrix, which an instruction holds as it holds a window."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class SparseMatrix:
    """Compressed sparse rows, with no entry that is zero and each row's in the order of columns.

    The arrays are held as bytes, so that equal matrices compare and hash as equal.
    """

    shape: tuple[int, int]
    _starts: bytes = field(repr=False)
    _columns: bytes = field(repr=False)
    _weights: bytes = field(repr=False)

    @staticmethod
    def of(
        shape: tuple[int, int], rows: ArrayLike, columns: ArrayLike, weights: ArrayLike
    ) -> SparseMatrix:
        """The arrays broadcast together. Weights that have the same place are added."""
        row, column, weight = (x.ravel() for x in np.broadcast_arrays(rows, columns, weights))
        places, numbers = np.unique(row.astype(np.int64) * shape[1] + column, return_inverse=True)
        sums = np.bincount(numbers, weight)
        row, column = np.divmod(places[sums != 0], shape[1])
        starts = np.searchsorted(row, np.arange(shape[0] + 1)).astype(np.int64)
        return SparseMatrix(shape, starts.tobytes(), column.tobytes(), sums[sums != 0].tobytes())

    @property
    def starts(self) -> NDArray[np.int64]:
        """Row r has the entries in [starts[r], starts[r + 1])."""
        return np.frombuffer(self._starts, np.int64)

    @property
    def rows(self) -> NDArray[np.int64]:
        """For each entry, like `columns` and `weights`."""
        return np.arange(self.shape[0]).repeat(np.diff(self.starts))

    @property
    def columns(self) -> NDArray[np.int64]:
        return np.frombuffer(self._columns, np.int64)

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.frombuffer(self._weights, np.float64)

    @property
    def longest_row(self) -> int:
        return int(np.diff(self.starts).max())

    @property
    def is_identity(self) -> bool:
        diagonal = np.arange(self.shape[1])
        return self == SparseMatrix.of((len(diagonal),) * 2, diagonal, diagonal, 1)

    def columns_of(self, rows: range) -> range:
        """A span that holds all the entries of these rows. It is never empty."""
        columns = self.columns[self.starts[rows.start] : self.starts[rows.stop]]
        if columns.size:
            return range(int(columns.min()), int(columns.max()) + 1)
        diagonal = rows.start * self.shape[1] // self.shape[0]
        return range(diagonal, diagonal + 1)

    def block(self, rows: range) -> SparseMatrix:
        """These rows, with the columns that `columns_of` gives."""
        starts, columns = self.starts[rows.start : rows.stop + 1], self.columns_of(rows)
        entries = slice(starts[0], starts[-1])
        arrays = starts - starts[0], self.columns[entries] - columns.start, self.weights[entries]
        return SparseMatrix((len(rows), len(columns)), *(x.tobytes() for x in arrays))

    def transposed(self) -> SparseMatrix:
        return SparseMatrix.of(self.shape[::-1], self.columns, self.rows, self.weights)

    def __str__(self) -> str:
        return f"{self.shape[0]}x{self.shape[1]}, with at most {self.longest_row} in a row"
