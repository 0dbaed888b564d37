"""Sets of bytes that may interleave, as the channel slices of an image do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Footprint:
    """`rows` runs of `row_bytes`, each `pitch_bytes` after the one before.

    Build one with `run` or `strided`, which give every set of bytes a canonical form.
    """

    offset_bytes: int
    row_bytes: int
    pitch_bytes: int
    rows: int

    @staticmethod
    def run(offset_bytes: int, size_bytes: int) -> Footprint:
        return Footprint(offset_bytes, size_bytes, size_bytes, 1)

    @staticmethod
    def strided(offset_bytes: int, row_bytes: int, pitch_bytes: int, rows: int) -> Footprint:
        if rows == 1 or row_bytes == pitch_bytes:
            return Footprint.run(offset_bytes, row_bytes * rows)
        return Footprint(offset_bytes, row_bytes, pitch_bytes, rows)

    @property
    def size_bytes(self) -> int:
        return self.row_bytes * self.rows

    @property
    def end_bytes(self) -> int:
        return self.offset_bytes + (self.rows - 1) * self.pitch_bytes + self.row_bytes

    def locate(self, byte: int) -> int:
        """Where the given byte of a tensor lands when the tensor is stored in this footprint."""
        row, column = divmod(byte, self.row_bytes)
        return self.offset_bytes + row * self.pitch_bytes + column

    def select(self, inner: Footprint) -> Footprint | None:
        """Where part of a tensor that is stored here lands, or None if that needs two pitches."""
        start = self.locate(inner.offset_bytes)
        if self.rows == 1:
            return Footprint(start, inner.row_bytes, inner.pitch_bytes, inner.rows)
        column = inner.offset_bytes % self.row_bytes
        if inner.rows == 1 and column == 0 and inner.row_bytes % self.row_bytes == 0:
            rows = inner.row_bytes // self.row_bytes
            return Footprint.strided(start, self.row_bytes, self.pitch_bytes, rows)
        if inner.pitch_bytes == self.row_bytes and column + inner.row_bytes <= self.row_bytes:
            return Footprint.strided(start, inner.row_bytes, self.pitch_bytes, inner.rows)
        return None

    def cover(self, inner: Footprint) -> Footprint:
        """Like `select`, but falls back on this whole footprint, which includes the part."""
        return self.select(inner) or self

    def overlaps(self, other: Footprint) -> bool:
        """Conservative: for two different pitches it may be True although no byte is shared."""
        if self.offset_bytes >= other.end_bytes or other.offset_bytes >= self.end_bytes:
            return False
        if self.rows == other.rows == 1:
            return True
        strided, rest = (self, other) if self.rows > 1 else (other, self)
        if rest.rows > 1 and rest.pitch_bytes != strided.pitch_bytes:
            return True
        column = (rest.offset_bytes - strided.offset_bytes) % strided.pitch_bytes
        return column < strided.row_bytes or column + rest.row_bytes > strided.pitch_bytes
