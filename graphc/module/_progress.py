"""One line on a terminal that shows how far an epoch has come."""

import shutil
import sys
import time
from typing import Any

from graphc._support.text import printable

_REFRESH_S = 0.1


class Progress:
    """It writes nothing unless standard error is a terminal."""

    def __init__(self, epoch: int, expected_batches: int | None, *, is_wanted: bool) -> None:
        self._epoch, self._expected = epoch, expected_batches
        self._is_shown = is_wanted and sys.stderr is not None and sys.stderr.isatty()
        self._start, self._due, self._line, self._drawn = time.monotonic(), 0.0, "", ""

    def show(self, batches: int, metric: Any) -> None:
        if self._is_shown:
            if time.monotonic() >= self._due:
                self._line = self._describe(batches, metric)
                self._due = time.monotonic() + _REFRESH_S
            self._draw(self._line)

    def hide(self) -> None:
        """Clears the line, for others to write."""
        self._draw("")

    def finish(self, batches: int, metric: Any) -> None:
        if self._is_shown:
            self._expected = None
            self.hide()
            print(self._describe(batches, metric), file=sys.stderr)

    def _describe(self, batches: int, metric: Any) -> str:
        elapsed_s, expected = time.monotonic() - self._start, self._expected or 0
        parts = [f"Epoch {self._epoch}", f"{batches} batches", f"{elapsed_s:.0f} s"]
        if expected >= batches:
            left_s = elapsed_s * (expected / batches - 1)
            parts[1:] = f"batch {batches}/{expected}", f"{left_s:.0f} s left"
        parts += [f"{name} {value:.4g}" for name, value in metric.get_global_name_value()]
        return printable(", ".join(parts))

    def _draw(self, line: str) -> None:
        if line != self._drawn:
            self._drawn = line
            # A line that wrapped could not be erased.
            sys.stderr.write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")
            sys.stderr.flush()
