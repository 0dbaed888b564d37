"""Draws docs/performance.png from the tables of docs/performance.md."""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_PANELS = {
    "Memory of a training process": "MiB",
    "Time of a training step": "s",
    "Inference on one image": "ms",
}
_COLOURS = "#2563eb", "#f59e0b", "#94a3b8"


def read_table(page: str, heading: str, unit: str) -> dict[str, dict[str, str]]:
    """By engine and then by network, the cells of a section's table that are in this unit."""
    section = page.split(f"## {heading}\n")[1].split("\n## ", maxsplit=1)[0]
    engines, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in section.splitlines()
        if line.startswith("|")
    )
    figures: dict[str, dict[str, str]] = {}
    for network, *cells in rows:
        for engine, cell in zip(engines[1:], cells, strict=True):
            if match := re.fullmatch(rf"([\d,.]+) {unit}", cell):
                figures.setdefault(engine, {})[network] = match[1]
    return figures


def _draw(axes: Any, figures: dict[str, dict[str, str]]) -> None:
    networks = list(figures["graphc"])
    for number, (engine, values) in enumerate(figures.items()):
        places = [networks.index(network) + 0.27 * (number - 1) for network in values]
        lengths = [float(text.replace(",", "")) for text in values.values()]
        bars = axes.barh(places, lengths, 0.25, label=engine, color=_COLOURS[number])
        axes.bar_label(bars, list(values.values()), padding=3, fontsize=8)
    axes.set_yticks(range(len(networks)), networks)
    axes.set_xticks([])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0), frameon=False, fontsize=9)


def main() -> None:
    page, figure = _PAGE.read_text(encoding="utf-8"), Figure((12, 4.2), layout="constrained")
    for axes, (heading, unit) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        axes.set_title(f"{heading} ({unit})", loc="left", fontsize=11)
        _draw(axes, read_table(page, heading, unit))
    figure.savefig(_PAGE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
