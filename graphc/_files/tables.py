"""Reads comma-separated numbers."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from graphc._files.text import Line, lines_of, refusal, whole_number

_BLOCK_FIELDS = 2**16  # parsed in one call; only a block that fails is gone through line by line
_EXACT_IN_FLOAT64 = 2**53


def read_table(file: BinaryIO, width: int, dtype: np.dtype[Any]) -> np.ndarray:
    """One row for each line that is not blank."""
    lines, content = _without_empty_end(lines_of(file)), bytearray()  # which grows without a copy
    while block := list(islice(lines, -(-_BLOCK_FIELDS // width))):
        content += _read_block(block, width, dtype).data
    return np.frombuffer(content, dtype).reshape(-1, width)


def _without_empty_end(lines: Iterable[Line]) -> Iterator[Line]:
    """Spreadsheets leave rows of bare commas at the end. One before that is a missing example."""
    first_empty = None
    for line in lines:
        if not line[1].strip(", "):
            first_empty = first_empty or line
        else:
            yield first_empty or line


def _read_block(lines: Sequence[Line], width: int, dtype: np.dtype[Any]) -> np.ndarray:
    try:
        return _parse([text for _, text in lines], width, dtype)
    except (ValueError, ArithmeticError):
        if len(lines) > 1:
            return np.concatenate([_read_block([line], width, dtype) for line in lines])
    noun = "number" if dtype.kind == "f" else "whole number"
    fields = f"{width} {noun}s separated by commas" if width > 1 else f"one {noun}"
    raise refusal(
        lines[0],
        f"{fields}, in the range of {dtype}. "
        "The file must be UTF-8, with no header and no empty field",
    )


def _parse(texts: Sequence[str], width: int, dtype: np.dtype[Any]) -> np.ndarray:
    # A comma may follow the last number.
    texts = [
        x.removesuffix(",") or x if x[-1] == "," and x.count(",") == width else x for x in texts
    ]
    settings: dict[str, Any] = {"comments": None, "delimiter": ",", "quotechar": '"', "ndmin": 2}
    numbers = np.loadtxt(texts, np.float64, **settings)
    if numbers.shape != (len(texts), width):
        raise ValueError
    if dtype == np.int64 and (abs(numbers) >= _EXACT_IN_FLOAT64).any():
        return np.loadtxt(texts, dtype, converters=whole_number, **settings)
    with np.errstate(over="raise", invalid="raise"):
        table = numbers.astype(dtype)
    if dtype.kind != "f" and (table != numbers).any():
        raise ValueError
    return table
