"""Records the tensors that are computed in tiles, and the loops that compute them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from math import prod

from graphc._compiler.executable import Executable
from graphc._compiler.fusion import Split
from graphc._ir.graph import ancestors
from graphc._ir.primitives.boundary import Role
from graphc._ir.primitives.resampling import Resample
from graphc._ir.primitives.windowed import Windowed
from graphc._reports.document import (
    Direction,
    LoopRecord,
    SplitRecord,
    StepRecord,
    TensorRecord,
)
from graphc._reports.figures import Figures

# By the rank of an image, and then by its axis.
_SIDES: Mapping[tuple[int, int], Direction] = {
    (4, 2): "rows",
    (4, 3): "columns",
    (5, 2): "slices",
    (5, 3): "rows",
    (5, 4): "columns",
}


def record_tiling(
    figures: Figures, steps: Sequence[StepRecord], tensors: Sequence[TensorRecord]
) -> tuple[list[SplitRecord], list[LoopRecord]]:
    layers = _layers_by_loop(figures.executable)
    numbers = {loop: number for number, loop in enumerate(layers)}
    splits = _record_splits(figures, tensors, numbers)
    members, own_steps = defaultdict(list), defaultdict(list)
    read: dict[int, list[SplitRecord]] = defaultdict(list)
    for number, split in enumerate(splits):
        members[split["loop"]].append(number)
    parts = figures.parts.of
    for number, operation in enumerate(figures.executable.lowered.operations):
        written = (parts[x.tensor] for x in operation.step.all_writes if x.tensor in parts)
        # A window is made when it is read, which may be in a later loop.
        if tile := next((x for x in written if x.kind in ("tile", "partial")), None):
            loop = splits[tile.split]["loop"]
            own_steps[loop].append(number)
            sources = (parts[x.tensor] for x in operation.step.all_reads if x.tensor in parts)
            read[loop] += (splits[x.split] for x in sources if x.kind != "whole")

    loops = []
    for loop, names in enumerate(layers.values()):
        own = sorted(members[loop], key=lambda number: _rank(splits[number]))
        largest, first, last = splits[own[0]], own_steps[loop][0], own_steps[loop][-1]
        guide = min([largest, *read[loop]], key=_rank) if largest["axis"] is None else largest
        loops.append(
            LoopRecord(
                phase=steps[first]["phase"],
                start=first,
                end=last + 1,
                layers=list(names),
                splits=own,
                by=guide["by"],
                count=largest["count"],
                tile_size=largest["tile_size"],
            )
        )
    return splits, loops


def _rank(split: SplitRecord) -> tuple[bool, int]:
    """Partial results come last, since they cannot tell along which axis their loop runs."""
    return split["axis"] is None, -split["size_bytes"]


def _layers_by_loop(executable: Executable) -> Mapping[int, Iterable[str]]:
    """In running order, and with those that are fused into another's kernel."""
    fused = executable.fused
    layers: dict[int, dict[str, None]] = defaultdict(dict)
    seen: set[Split] = set()
    for group in fused.groups:
        splits = {fused.splits[x] for x in group.stored if x in fused.splits}.difference(seen)
        if splits:
            seen |= splits
            own = [x for x in (group.root, *group.members) if x]
            inlined = ancestors((x for y in own for x in y.inputs), fused.inlined.__contains__)
            nodes = sorted((*inlined, *own), key=lambda node: node.serial)
            layers[splits.pop().loop] |= dict.fromkeys(node.layer for node in nodes)
    return layers


def _record_splits(
    figures: Figures, tensors: Sequence[TensorRecord], loops: Mapping[int, int]
) -> list[SplitRecord]:
    contents = figures.executable.lowered.storage.contents
    # The last part decides, since a partial sum may be wider than the result.
    item_bytes = {
        part.split: tensor.size_bytes // max(prod(contents[tensor].shape), 1)
        for tensor, part in figures.parts.of.items()
    }
    parts = defaultdict(list)
    for number, tensor in enumerate(tensors):
        if "split" in tensor:
            parts[tensor["split"]].append(number)
    directions = _Directions(figures)
    return [
        SplitRecord(
            layer=first_tile.layer,
            shape=list(split.shape),
            size_bytes=prod(split.shape) * item_bytes[number],
            live_bytes=most_live_bytes(parts[number], tensors),
            axis=split.axis,
            by=directions.of(split.shape, split.axis),
            count=split.count,
            tile_size=split.tile_size,
            loop=loops[split.loop],
            parts=parts[number],
        )
        for number, (split, first_tile) in enumerate(figures.parts.splits.items())
    ]


class _Directions:
    """Rank alone would take attention's scores for images, and filters for samples."""

    def __init__(self, figures: Figures) -> None:
        executable = figures.executable
        arguments = (x for x in executable.signature.types if x.role is Role.ARGUMENT)
        inputs = {str(x) for x in arguments if x.name not in figures.weights}
        self._batch_sizes = {
            contents.shape[:1]
            for tensor, contents in executable.lowered.storage.contents.items()
            if tensor.external and tensor.name in inputs
        }
        self._image_sides = {
            x.shape[2:]
            for node in executable.graphs["primitives"].phases()
            if isinstance(node.primitive, Windowed | Resample)
            for x in (node, node.inputs[0])
        }

    def of(self, shape: tuple[int, ...], axis: int | None) -> Direction | None:
        if axis == 0 and shape[:1] in self._batch_sizes:
            return "samples"
        is_image = shape[2:] in self._image_sides
        return _SIDES.get((len(shape), axis)) if is_image and axis is not None else None


def most_live_bytes(parts: Iterable[int], tensors: Sequence[TensorRecord]) -> int:
    """Of parts of one tensor, which may lie inside or overwrite each other."""
    own = {number: tensors[number] for number in parts}
    spans = []
    for part in own.values():
        place, edges = (part["offset_bytes"], part["size_bytes"]), [part["start"], part["end"]]
        if part["inside"] in own:  # which stands for it while both are live
            edges[1:1] = own[part["inside"]]["start"], own[part["inside"]]["end"]
        spans += [(*span, place) for span in zip(edges[::2], edges[1::2], strict=True)]
    counted_until: dict[tuple[int, int], int] = {}  # by place
    changes = []
    for first, end, place in sorted(spans):
        if (start := max(first, counted_until.get(place, 0))) < end:
            changes += [(start, place[1]), (end, -place[1])]
            counted_until[place] = end
    return max(accumulate(change for _, change in sorted(changes)), default=0)
