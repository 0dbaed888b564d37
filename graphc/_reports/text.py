"""A plan as one screen of text, whatever the depth of the network."""

from collections.abc import Sequence

from graphc._reports.figures import Figures, Region
from graphc._units import format_bytes

_MOST_ROWS = 5


def describe(figures: Figures) -> str:
    arena = figures.arena_bytes
    saving = f"{figures.naive_bytes / arena:.1f} times the arena" if arena else ""
    lines = [
        f"Memory plan for {figures.title}",
        _row(figures.total_bytes, "in all"),
        *(_row(size, f"  {role}s") for role, size in figures.array_bytes.items()),
        _row(arena, "  arena"),
        _row(
            figures.lower_bound_bytes,
            f"lower bound of the arena, reached at {figures.peak_layer}",
        ),
        _row(
            figures.naive_bytes,
            f"naive arena, with a buffer for every tensor: {saving}".rstrip(": "),
        ),
    ]
    shared = [region for region in figures.regions if len(region.members) > 1]
    lines += _section(
        "Shared regions", [(region.size_bytes, _members(region)) for region in shared]
    )
    lines += _section(
        "Copied into concats",
        [
            (copy.size_bytes, f"{copy.source} into {copy.concat}: {copy.reason}")
            for copy in figures.copies
        ],
    )
    return "\n".join(lines)


def _row(size_bytes: int, text: str) -> str:
    return f"{format_bytes(size_bytes):>12}  {text}"


def _section(title: str, rows: Sequence[tuple[int, str]]) -> list[str]:
    if not rows:
        return [f"{title}: none"]
    largest = sorted(rows, key=lambda row: -row[0])
    lines = [title, *(_row(*row) for row in largest[:_MOST_ROWS])]
    if rest := largest[_MOST_ROWS:]:
        lines.append(_row(sum(size for size, _ in rest), f"in {len(rest)} more"))
    return lines


def _members(region: Region) -> str:
    names = list(dict.fromkeys(region.members))
    shown = names if len(names) <= 3 else [*names[:2], "...", names[-1]]
    return f"{len(region.members)} tensors: {', '.join(shown)}"
