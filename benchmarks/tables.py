"""Markdown tables, printed a row at a time, since a row can take minutes."""

from collections.abc import Iterable, Iterator, Sequence

Row = Sequence[str]


def mebibytes(size_bytes: float) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


def table_lines(rows: Iterable[Row]) -> Iterator[str]:
    """The first row is the heading."""
    for number, row in enumerate(rows):
        yield f"| {' | '.join(row)} |"
        if number == 0:
            yield f"|{' --- |' * len(row)}"


def print_table(rows: Iterable[Row]) -> None:
    for line in table_lines(rows):
        print(line, flush=True)
    print()
