"""Records the copies that the planner has not elided."""

from collections.abc import Iterable, Mapping

from graphc._compiler.executable import Executable
from graphc._compiler.operations import Operation
from graphc._reports.document import CopyKind, CopyRecord, PartKind
from graphc._reports.parts import Parts
from planner.schedule import Copy

_KINDS: Mapping[PartKind, CopyKind] = {"halo": "halo", "window": "halo", "whole": "join"}


def record_copies(executable: Executable, parts: Parts) -> list[CopyRecord]:
    kept = executable.assignment.kept_copies
    copies = []
    for number, operation in enumerate(executable.lowered.operations):
        if isinstance(operation.step, Copy) and operation.step in kept:
            copies.append(_record_copy(number, operation, kept[operation.step].value, parts))
        elif operation.why_copied:
            copies.append(_record_copy(number, operation, operation.why_copied, parts))
    return copies


def _record_copy(number: int, operation: Operation, reason: str, parts: Parts) -> CopyRecord:
    (read,), (written,) = operation.step.all_reads, operation.step.all_writes
    source, destination = read.tensor, written.tensor
    name = source.name
    kind: CopyKind = "array" if destination.external else "layout"
    if operation.concat_input is not None:
        kind, name = "concat", operation.concat_input
        if part := parts.of.get(destination):
            kind = _KINDS.get(part.kind, kind)
            # A loop reads a slice of its input, which may be named after the reader.
            name = name if source.external else source.name
    record = CopyRecord(
        step=number,
        kind=kind,
        source=name,
        destination=destination.name,
        size_bytes=operation.copied_bytes,
        reason=reason,
    )
    if source in parts.of:
        record["split"] = parts.of[source].split
    return record


def sum_over_tiles(copies: Iterable[CopyRecord]) -> list[CopyRecord]:
    """Copies that differ only in their steps and sizes become one, at the first of those steps."""
    sums: dict[tuple[str, ...], CopyRecord] = {}
    for copy in copies:
        key = copy["kind"], copy["source"], copy["destination"], copy["reason"]
        sums.setdefault(key, copy | {"size_bytes": 0})["size_bytes"] += copy["size_bytes"]
    return list(sums.values())
