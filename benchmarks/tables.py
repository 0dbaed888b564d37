"""Markdown tables, printed a row at a time, since a row can take minutes."""

from collections.abc import Iterable, Sequence

Row = Sequence[str]


def mebibytes(size_bytes: float) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


def print_table(rows: Iterable[Row]) -> None:
    """The first row is the heading."""
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print(f"|{' --- |' * len(row)}")
    print()
