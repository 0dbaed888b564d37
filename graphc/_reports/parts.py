"""Which of the planner's tensors are parts of one tensor that is computed in tiles."""

from collections.abc import Mapping
from typing import NamedTuple

from graphc._compiler.executable import Executable
from graphc._compiler.fusion import Split, base_of
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Concat
from graphc._reports.document import PartKind
from planner.schedule import Tensor


class Part(NamedTuple):
    split: int  # they are numbered in the order that their first tiles are computed
    kind: PartKind


class Parts(NamedTuple):
    splits: Mapping[Split, Node]  # with the first tile of each
    of: Mapping[Tensor, Part]


def find_parts(executable: Executable) -> Parts:
    lowered, known = executable.lowered, executable.fused.splits
    splits: dict[Split, Node] = {}
    for node, split in known.items():
        splits.setdefault(split, node)
    numbers = {split: number for number, split in enumerate(splits)}
    parts = {}
    for node, tensor in lowered.tensors.items():
        if joined := _joined(node, known):
            kind: PartKind = "halo" if len(node.inputs) == 1 else "window"
            parts[tensor] = Part(numbers[joined], kind if node in known else "whole")
        elif own := known.get(node):
            parts[tensor] = Part(numbers[own], "partial" if own.axis is None else "tile")
    # The copy that a reshape may need has no node.
    for tensor, contents in lowered.storage.contents.items():
        if contents.split:
            parts.setdefault(tensor, Part(numbers[contents.split], "copy"))
    return Parts(splits, parts)


def _joined(node: Node, splits: Mapping[Node, Split]) -> Split | None:
    """The tensor whose own parts this node concatenates. A tile of a user's concat is another's."""
    split = splits.get(base_of(node.inputs[0])) if isinstance(node.primitive, Concat) else None
    return split if split and split.axis is not None and splits.get(node, split) is split else None
