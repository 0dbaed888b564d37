"""A plan as one screen of text, whatever the depth of the network and whatever its names hold."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphc._reports.document import Document, FallbackRecord, PrecisionRecord, Role, TablesRecord
from graphc._reports.tables import counted, tables_of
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
    rows: Sequence[_Row]  # largest first
    remark: str = ""

    def lines(self, max_rows: int) -> list[str]:
        if not self.rows:
            return [f"{self.title}: none"]
        shown = self.rows[:max_rows]
        extent = f" (largest {len(shown)} of {len(self.rows)})" * (len(shown) < len(self.rows))
        return [f"{self.title}{self.remark}{extent}", *map(str, shown)]


def describe(plan: Document) -> str:
    summary = [_title(plan), *_subject(plan), *_roles(plan), *map(str, _bounds(plan))]
    tables = tables_of(plan)
    sections = [
        _shared_regions(tables),
        _at_peak(plan, tables),
        _recomputed(plan, tables),
        _copies(tables),
    ]
    if precision := plan.get("mixed_precision"):
        summary.append(_types(precision))
        sections.insert(0, _kept_float32(plan, precision))
    if placed_bytes := plan.get("placed_gradient_bytes"):
        summary.append(
            str(_Row(placed_bytes, "of the arena ends the step as gradients of weights"))
        )
    if fallbacks := plan.get("fallbacks"):
        summary.append(_left_to_pytorch(fallbacks))
    tiled = _tiled(plan, tables) if "loops" in plan else None
    for max_rows in range(_MAX_ROWS, 0, -1):
        details = [line for section in sections for line in section.lines(max_rows)]
        if tiled:  # it takes the lines that are left over
            room = _SCREEN_LINES - len(summary) - len(details) - 1
            details[:0] = tiled.lines(max(room, max_rows))
        if len(summary) + len(details) <= _SCREEN_LINES:
            break
    return "\n".join(summary + details)


def _title(plan: Document) -> str:
    title = f"Memory plan for {plan['mode']} on {plan['device']}"
    budget = plan["budget_bytes"]
    limit = "" if budget is None else f", of a budget of {format_bytes(budget)}"
    if plan.get("budget") == "min":
        limit = ', under the budget "min"'
    if saved_bytes := plan.get("saved_bytes"):
        limit += f": {format_bytes(saved_bytes)} saved, for {plan['extra_work']:.1%} more work"
    return f"{title}: {format_bytes(plan['total_bytes'])} in all{limit}"


def _subject(plan: Document) -> list[str]:
    if "model" not in plan:  # as in an older pickle
        return []
    inputs = ", ".join(x["name"] + _shape(x["shape"]) for x in plan["inputs"]) or "no input"
    model = _shortened(printable(plan["model"]), _SCREEN_COLUMNS // 2)
    return [_shortened(f"Model {model}, with {printable(inputs)}", _SCREEN_COLUMNS)]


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
    has_no_budget = "budget" in plan and plan["budget"] is None  # an older pickle does not say
    needs_advice = has_no_budget and "options" not in plan
    hint = "; --advise or options() shows what a budget would save" * needs_advice
    return [
        _Row(plan["lower_bound_bytes"], f"live at the peak, in {{}}{hint}", [peak_layer]),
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
        template = f"{_places(shown)}{others}: {record['reason']}"
        rows.append(_Row(record["size_bytes"], template, shown))
    return _Section("Kept in float32", rows, ", with the most bytes live at once")


def _tiled(plan: Document, tables: TablesRecord) -> _Section:
    rows = []
    for row in tables["tiled"]:
        names = _ends(row["layers"])
        layers = f"{_places(names)} ({counted(len(row['layers']), 'layer')})"
        rows.append(_Row(row["size_bytes"], f"{row['phase']}, {row['how']}: {layers}", names))
    costs = [
        counted(len(plan["loops"]), "loop"),
        f"about {plan['extra_work']:.1%} more work in all",
    ]
    if halo_bytes := tables["halo_bytes"]:
        costs.append(f"{format_bytes(halo_bytes)} of halo copies")
    return _Section("Tiled", rows, f", with the largest tensor: {', '.join(costs)}")


def _shared_regions(tables: TablesRecord) -> _Section:
    rows = []
    for row in tables["shared_regions"]:
        names = _ends(list(dict.fromkeys(row["layers"])))
        tiles = f", in tiles of{_shape(row['shape'])}" if row["shape"] else ""
        template = f"{len(row['layers'])} tensors: {_places(names)}{tiles}"
        rows.append(_Row(row["size_bytes"], template, names))
    return _Section("Shared regions", rows)


def _at_peak(plan: Document, tables: TablesRecord) -> _Section:
    rows = []
    for row in tables["at_peak"]:
        template = f"{{}}{_shape(row['shape'])}: {row['role']}{', in tiles' * row['is_split']}"
        tensor, names = plan["tensors"][row["parts"][0]], [row["layer"]]
        if "of" in tensor:
            template += f" ({tensor['holds']} of {{}})"
            names.append(tensor["of"])
        elif tensor["shape"] is not None and tensor.get("holds", "output") != "output":
            template += f" ({tensor['holds']})"
        rows.append(_Row(row["size_bytes"], template, names))
    return _Section("Tensors at the peak", rows)


def _recomputed(plan: Document, tables: TablesRecord) -> _Section:
    rows = []
    for row in tables["recomputed"]:
        tiles = f"{_shape(row['shape'])}: {counted(row['times'], 'time')}, in tiles"
        rows.append(_Row(row["size_bytes"], "{}" + tiles * row["is_split"], [row["layer"]]))
    cost = "" if "loops" in plan else f", for about {plan['extra_work']:.1%} more work"
    return _Section("Recomputed", rows, cost)


def _copies(tables: TablesRecord) -> _Section:
    rows = []
    for row in tables["copies"]:
        names = [row["source"] + _shape(row["shape"]), row["destination"]]
        rows.append(_Row(row["size_bytes"], f"{{}} into {{}}: {row['reason']}", names))
    total = format_bytes(sum(row.size_bytes for row in rows))
    return _Section("Copies", rows, f", {total} on each step")


def _shape(shape: Sequence[int] | None) -> str:
    return "" if shape is None else f" {tuple(shape)}"


def _ends(names: Sequence[str]) -> Sequence[str]:
    return names if len(names) <= 3 else [names[0], "...", names[-1]]


def _places(names: Sequence[str]) -> str:
    return ", ".join(["{}"] * len(names))


def _shortened(name: str, limit: int) -> str:
    """Both ends stay, since names tend to start with a block and end with a number."""
    if len(name) <= limit:
        return name
    kept = limit - len("...")
    return f"{name[: kept // 2]}...{name[kept // 2 - kept :]}"
