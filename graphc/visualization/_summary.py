"""A table of a network's layers."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from graphc._frontend.network.layers import Entry, Layer
from graphc._support.text import printable
from graphc.symbol import Symbol
from graphc.visualization._outline import Outline, crossed, kind

_HEADINGS = ("Layer (type)", "Output Shape", "Param #", "Previous Layer")


class _Row(NamedTuple):
    layer: Layer
    sources: list[Layer]
    parameter_count: int | None  # None if a shape is unknown


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Sequence[int]] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Prints each layer with its output's shape less the batch, its parameters and its sources.

    `shape` has the shapes of the inputs, by name. `positions` says where the four columns end, in
    characters or as fractions of `line_length`. A parameter counts for the first layer to read it.
    """
    outline = Outline(symbol, shape)
    ends = _column_ends(line_length, positions)
    rows = list(_rows(outline))
    thin, thick = "_" * line_length, "=" * line_length

    lines = [thin, _line(_HEADINGS, ends), thick]
    for row in rows:
        title = f"{printable(row.layer.name)}({kind(row.layer)})"
        sizes = crossed(outline.shapes.get(Entry(row.layer, 0), ())[1:])
        count = "?" if row.parameter_count is None else str(row.parameter_count)
        first, *others = [printable(source.name) for source in row.sources] or [""]
        lines.append(_line((title, sizes, count, first), ends))
        lines += [_line(("", "", "", name), ends) for name in others]
        lines.append(thick if row is rows[-1] else thin)
    counts = [row.parameter_count for row in rows if row.parameter_count is not None]
    total = sum(counts) if len(counts) == len(rows) else "unknown without the shapes of the inputs"
    print(*lines, f"Total params: {total}", thin, sep="\n")


def _rows(outline: Outline) -> Iterator[_Row]:
    unlisted = outline.parameters | outline.states | outline.labels
    uncounted = set(outline.parameters)
    for layer in outline.layers:
        if layer in unlisted:
            continue
        own = {entry for entry in layer.inputs if entry.layer in uncounted}
        uncounted.difference_update(entry.layer for entry in own)
        is_known = all(entry in outline.shapes for entry in own)
        yield _Row(
            layer,
            [entry.layer for entry in layer.inputs if entry.layer not in unlisted],
            sum(prod(outline.shapes[entry]) for entry in own) if is_known else None,
        )


def _column_ends(line_length: int, positions: Sequence[float]) -> list[int]:
    if len(positions) == len(_HEADINGS):
        unit = line_length if positions[-1] <= 1 else 1
        ends = [int(unit * position) for position in positions]
        if ends[0] > 0 and ends == sorted(ends):
            return ends
    raise ValueError(
        f"positions={positions} must mark the ends of four columns, from left to right, "
        f"in a line of {line_length} characters"
    )


def _line(fields: Sequence[str], ends: Sequence[int]) -> str:
    line = ""
    for field, end in zip(fields, ends, strict=True):
        line = (line + field)[:end].ljust(end)
    return line
