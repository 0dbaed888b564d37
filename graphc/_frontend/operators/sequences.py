"""Operators on batches of sequences that are padded to one length."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

from graphc._composites.ctc import ctc_loss, lengths_before
from graphc._composites.sequences import is_within, last_steps, reversed_steps
from graphc._frontend.operators.definition import Expansion, Integers, Operator, operator
from graphc._frontend.operators.rules import (
    UNKNOWN,
    PartialShape,
    PartialType,
    require,
    same_shape,
    same_type,
)
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, along, narrow, reshape, slice_of, transpose
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import select
from graphc._ir.types import COMPUTE_DTYPES, Shape, capacities, capacity, product


class WithLengths(Operator):
    """Its `index_names` are counts, whose types have nothing to do with those of the others."""

    def infer_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        named = zip(self.input_names, inputs, strict=True)
        same_type([*(x for name, x in named if name not in self.index_names), *outputs])

    def guess_types(self, inputs: Sequence[PartialType], outputs: Sequence[PartialType]) -> None:
        if inputs[0].value in COMPUTE_DTYPES:  # float16 counts only to 2048
            for operand in inputs:
                operand.value = operand.value or inputs[0].value


@dataclass(frozen=True, kw_only=True)
class _AlongTime(WithLengths):
    """Time is `axis`, which is 0 or 1, and the batch is the other of those two."""

    inputs = ("data", "sequence_length")
    index_names = ("sequence_length",)
    integers = Integers.WIDENED

    use_sequence_length: bool = False
    axis: int = 0

    def __post_init__(self) -> None:
        require(self.axis in (0, 1), f"axis must be 0 or 1, not {self.axis}")

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs[: 1 + self.use_sequence_length]

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        same_shape([inputs[0], *outputs], "the output")
        self._infer_lengths(*inputs)

    def _infer_lengths(self, data: PartialShape, *lengths: PartialShape) -> Shape | None:
        if shape := data.value:
            require(len(shape) > 1, f"data of shape {capacities(shape)} has no steps and batch")
            if self.axis == 0:
                data.fix(0)
            for own in lengths:
                own.unify((shape[1 - self.axis],), "sequence_length")
        return shape

    def _batch_first(self, x: Node) -> Node:
        """(batch, steps, features)."""
        return self._swapped(reshape(x, (*x.shape[:2], product(x.shape[2:]))))

    def _swapped(self, x: Node) -> Node:
        return transpose(x, [1 - self.axis, self.axis, 2])


@operator("SequenceMask")
class SequenceMask(_AlongTime):
    """Sets the steps past each `sequence_length` to `value`. Time is `axis`, which is 0 or 1."""

    by_position = ("data", "sequence_length", "use_sequence_length", "value", "axis")

    value: float = 0.0

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        x, *lengths = inputs
        if not lengths:
            return x
        shape = tuple(size if axis == 1 - self.axis else 1 for axis, size in enumerate(x.shape))
        return select(is_within(reshape(lengths[0], shape), self.axis, x), x, self.value)


@operator("SequenceLast")
class SequenceLast(_AlongTime):
    """The last step of each sequence, or the first of an empty one. Time is `axis`, 0 or 1."""

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if shape := self._infer_lengths(*inputs):
            outputs[0].unify((shape[1 - self.axis], *shape[2:]), "the output")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        x, *lengths = inputs
        if lengths:
            last = last_steps(self._batch_first(x), *lengths)
        else:
            last = narrow(x, self.axis, x.shape[self.axis] - 1, 1)
        return reshape(last, context.output_shape)


@operator("SequenceReverse")
class SequenceReverse(_AlongTime):
    """Reverses each sequence, and leaves its padding in place. Time is `axis`, which is 0 or 1."""

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        x, *lengths = inputs
        if lengths:
            return reshape(self._swapped(reversed_steps(self._batch_first(x), *lengths)), x.shape)
        steps = x.shape[self.axis]
        return slice_of(x, along(x.shape, self.axis, Range(steps - 1, steps, -1)))


@operator("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss")
class CTCLoss(WithLengths):
    """The loss of connectionist temporal classification, for each sequence of the batch.

    `data` is (steps, batch, classes), before softmax, and `label` is (batch, length). The blank is
    the `first` class or the `last`. Without `label_lengths`, a label ends before its first 0 in the
    former case, and before its first -1 in the latter. The loss is 0 for a label that needs more
    steps than there are, and NaN for one that names no class.
    """

    inputs = ("data", "label", "data_lengths", "label_lengths")
    index_names = inputs[1:]

    use_data_lengths: bool = False
    use_label_lengths: bool = False
    blank_label: Literal["first", "last"] = "first"

    @property
    def input_names(self) -> tuple[str, ...]:
        is_taken = True, True, self.use_data_lengths, self.use_label_lengths
        return tuple(compress(self.inputs, is_taken))

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("output0",)  # MXNet has a second, hidden one

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        data, label, *lengths = inputs
        shape = data.unify((UNKNOWN,) * 3, "data of (steps, batch, classes)")
        assert shape
        data.fix(0)
        label.unify((shape[1], UNKNOWN), "the label")
        for own in (*lengths, *outputs):
            own.unify(shape[1:2], "a vector of lengths or losses")

    def expand(self, context: Expansion, *inputs: Node) -> Node:
        named = dict(zip(self.input_names, inputs, strict=True))
        scores = named["data"]
        labels = convert(named["label"], scores.dtype)
        is_first = self.blank_label == "first"
        blank, padding = (0, 0) if is_first else (capacity(scores.shape[2]) - 1, -1)
        label_lengths = named.get("label_lengths") or lengths_before(padding, labels)
        return ctc_loss(scores, labels, blank, named.get("data_lengths"), label_lengths)
