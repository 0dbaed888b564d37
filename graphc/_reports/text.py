"""A plan as one screen of text, whatever the depth of the network and whatever its names hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphc._reports.document import Document, FallbackRecord, PrecisionRecord, Role
from graphc._support.text import printable
from graphc._support.units import format_bytes

_SCREEN_LINES = 24
_SCREEN_COLUMNS = 120
_MAX_ROWS = 5
_MAX_EXAMPLES = 2  # of the layers that stay float32 for one reason
_MIN_NAME_WIDTH = 24  # for the names in a row, even beside a very long shape

_ARRAY_LABELS: Mapping[Role, str] = {
    "weight": "weights",
    "gradient": "gradients",
    "input": "inputs and labels",
    "state": "states",
    "output": "outputs",
    "spare": "other shapes and calls",
}
_ARENA_LABELS: Mapping[Role, str] = {
    "saved": "saved values",
    "recomputed": "recomputed values",
    "backward": "backward values",
    "temporary": "temporaries",
    "scratch": "scratch",
    "unused": "unused",
}
_SHOWN_WHEN_EMPTY = ("weight", "gradient", "saved", "scratch")


class _Row(NamedTuple):
    """Names stay apart from the words around them until they have been escaped and shortened."""

    size_bytes: int
    template: str  # with {} for each name
    names: Sequence[str] = ()

    def __str__(self) -> str:
        template = f"{format_bytes(self.size_bytes):>12}  {self.template}"
        width = max(_SCREEN_COLUMNS - len(template.replace("{}", "")), _MIN_NAME_WIDTH)
        names = [printable(name) for name in self.names]
        limit = width
        while sum(min(len(name), limit) for name in names) > width:
            limit -= 1
        return template.format(*(_shortened(name, limit) for name in names))


class _Section(NamedTuple):
    title: str
    rows: Sequence[_Row]
    remark: str = ""

    def lines(self, max_rows: int) -> list[str]:
        if not self.rows:
            return [f"{self.title}: none"]
        shown = sorted(self.rows, key=lambda row: -row.size_bytes)[:max_rows]
        extent = f" (largest {len(shown)} of {len(self.rows)})" * (len(shown) < len(self.rows))
        return [f"{self.title}{self.remark}{extent}", *map(str, shown)]


def describe(plan: Document) -> str:
    summary = [_title(plan), *_roles(plan), *map(str, _bounds(plan))]
    sections = [_shared_regions(plan), _at_peak(plan), _recomputed(plan), _copies(plan)]
    if precision := plan.get("mixed_precision"):
        summary.append(_types(precision))
        sections.insert(0, _kept_float32(plan, precision))
    if fallbacks := plan.get("fallbacks"):
        summary.append(_left_to_pytorch(fallbacks))
    for max_rows in range(_MAX_ROWS, 0, -1):
        details = [line for section in sections for line in section.lines(max_rows)]
        if len(summary) + len(details) <= _SCREEN_LINES:
            break
    return "\n".join(summary + details)


def _title(plan: Document) -> str:
    title = f"Memory plan for {plan['mode']} on {plan['device']}"
    budget = plan["budget_bytes"]
    limit = "" if budget is None else f", of a budget of {format_bytes(budget)}"
    return f"{title}: {format_bytes(plan['total_bytes'])} in all{limit}"


def _roles(plan: Document) -> list[str]:
    """Side by side, to leave most of the screen to the sections."""

    def column(title: str, labels: Mapping[Role, str]) -> list[str]:
        sizes = {role: plan["bytes_by_role"][role] for role in labels}
        shown = [role for role in labels if sizes[role] or role in _SHOWN_WHEN_EMPTY]
        rows = [_Row(sizes[role], f"  {labels[role]}") for role in shown]
        return [str(row) for row in (_Row(sum(sizes.values()), title), *rows)]

    columns = column("bound arrays", _ARRAY_LABELS), column("arena, at its peak", _ARENA_LABELS)
    return [f"{left:<38}{right}".rstrip() for left, right in zip_longest(*columns, fillvalue="")]


def _bounds(plan: Document) -> list[_Row]:
    naive, arena = plan["naive_bytes"], plan["arena_bytes"]
    saving = f": {naive / arena:.1f} times the arena" if arena else ""
    buffer = "float32 buffer" if "mixed_precision" in plan else "buffer"
    peak_layer = plan["steps"][plan["peak"]["step"]]["layer"]
    return [
        _Row(plan["lower_bound_bytes"], "lower bound of the arena, reached at {}", [peak_layer]),
        _Row(naive, f"naive arena, with a {buffer} for every tensor{saving}"),
    ]


def _left_to_pytorch(fallbacks: Sequence[FallbackRecord]) -> str:
    first_layers = {x["operator"]: x["layer"] for x in reversed(fallbacks)}
    operators = dict.fromkeys(x["operator"] for x in fallbacks)
    named = ", ".join(f"{operator} in {first_layers[operator]}" for operator in operators)
    return _shortened(printable(f"Left to PyTorch, and not planned: {named}"), _SCREEN_COLUMNS)


def _types(precision: PrecisionRecord) -> str:
    sizes = precision["bytes_by_dtype"].items()
    parts = ", ".join(f"{format_bytes(size)} in {dtype}" for dtype, size in sizes)
    return f"Mixed precision, at the peak: {parts}"


def _kept_float32(plan: Document, precision: PrecisionRecord) -> _Section:
    rows = []
    for record in precision["reasons"]:
        names = list(dict.fromkeys(plan["tensors"][x]["layer"] for x in record["tensors"]))
        shown = names[:_MAX_EXAMPLES]
        others = f" and {len(names) - len(shown)} more" * (len(shown) < len(names))
        template = f"{', '.join(['{}'] * len(shown))}{others}: {record['reason']}"
        rows.append(_Row(record["size_bytes"], template, shown))
    return _Section("Kept in float32", rows, ", with the most bytes live at once")


def _shared_regions(plan: Document) -> _Section:
    rows = []
    for region in plan["regions"]:
        members = region["members"]
        if len(members) > 1:
            names = list(dict.fromkeys(plan["tensors"][number]["layer"] for number in members))
            shown = names if len(names) <= 3 else [names[0], "...", names[-1]]
            template = f"{len(members)} tensors: {', '.join(['{}'] * len(shown))}"
            rows.append(_Row(region["size_bytes"], template, shown))
    return _Section("Shared regions", rows)


def _at_peak(plan: Document) -> _Section:
    rows = []
    for number in plan["peak"]["tensors"]:
        tensor = plan["tensors"][number]
        shape = "" if tensor["shape"] is None else f" {tuple(tensor['shape'])}"
        rows.append(_Row(tensor["size_bytes"], f"{{}}{shape}: {tensor['role']}", [tensor["layer"]]))
    return _Section("Tensors at the peak", rows)


def _recomputed(plan: Document) -> _Section:
    sizes: Counter[str] = Counter()
    for tensor in plan["tensors"]:
        # A concat whose copies are elided does not run, and would count its inputs again.
        if tensor["role"] == "recomputed" and plan["steps"][tensor["start"]]["runs"]:
            sizes[tensor["layer"]] += tensor["size_bytes"]
    rows = [_Row(size, "{}", [layer]) for layer, size in sizes.items()]
    return _Section("Recomputed", rows, f", for about {plan['extra_work']:.1%} more work")


def _copies(plan: Document) -> _Section:
    rows = [
        _Row(x["size_bytes"], f"{{}} into {{}}: {x['reason']}", [x["source"], x["destination"]])
        for x in plan["copies"]
    ]
    total = format_bytes(sum(row.size_bytes for row in rows))
    return _Section("Copies", rows, f", {total} on each step")


def _shortened(name: str, limit: int) -> str:
    """Both ends stay, since names tend to start with a block and end with a number."""
    if len(name) <= limit:
        return name
    kept = limit - len("...")
    return f"{name[: kept // 2]}...{name[kept // 2 - kept :]}"
