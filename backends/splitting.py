"""Splits a convolution, or its weight gradient, into instructions on blocks of the weight.

Kernels copy a weight into scratch to reorder it, so the size of a block bounds that scratch.
Blocks follow from shapes and `max_bytes`. The epilogue has no say, since they affect rounding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from backends.formula import ADDITION
from backends.instructions import (
    Convolve,
    Epilogue,
    Instruction,
    Map,
    Output,
    WeightGradient,
    channels_last,
)
from backends.scratch import Scratch
from backends.sizes import Shape, capacities, ceiling_division, round_up

_MAX_BLOCKS = 256  # roughly; each takes time to plan
# Each block reads the whole input again, which should cost little beside its products.
_MIN_OUTPUTS = 256
_WIDEST_VECTOR = 16
_CHANNEL_MULTIPLE = 64  # so that blocks fill whole vectors and cache lines


class _Block(NamedTuple):
    """Ranges of groups, and of each group's output and input channels."""

    groups: range
    outputs: range
    inputs: range


def split_by_weight(
    instruction: Convolve | WeightGradient, max_bytes: int, scratch: Scratch
) -> list[Instruction]:
    """Instructions that do the same in turn, each with about `max_bytes` of the weight."""
    if isinstance(instruction, Convolve):
        return list(_split_convolution(instruction, max_bytes, scratch))
    return list(_split_weight_gradient(instruction, max_bytes, scratch))


def _split_convolution(
    instruction: Convolve, max_bytes: int, scratch: Scratch
) -> Iterator[Instruction]:
    """Where a sum is split too, its parts meet in scratch, and then a Map runs the epilogue."""
    data, epilogue, groups = instruction.data, instruction.epilogue, instruction.groups
    images, channels, *sides = epilogue.shape
    outputs, inputs = (size // groups for size in capacities((channels, data.shape[1])))
    limit = _max_elements(instruction.weight.shape, instruction.dtype, max_bytes)
    pixels = prod(capacities((images, *sides)))
    may_split_inputs = pixels * min(outputs, _MIN_OUTPUTS) <= limit
    blocks = _blocks(groups, outputs, inputs, instruction.window.kernel, limit, may_split_inputs)
    if len(blocks) == 1:
        yield instruction
        return
    sums = None
    if len(blocks[0].inputs) < inputs:
        sums = scratch.reserve(
            (images, len(blocks[0].outputs), *sides), channels_last(len(epilogue.shape))
        )
    for block in blocks:
        written = _channels(block.groups, block.outputs, outputs)
        read = _channels(block.groups, block.inputs, inputs)
        filters, inner = (
            (read, block.outputs) if instruction.transposed else (written, block.inputs)
        )
        piece = replace(
            instruction,
            data=data.slice(1, *read),
            weight=instruction.weight.slice(0, *filters).slice(1, inner.start, len(inner)),
            groups=len(block.groups),
            epilogue=epilogue.slice(1, *written),
        )
        if sums is None:
            yield piece
            continue
        total = sums.slice(1, 0, len(block.outputs))
        adding = Epilogue(total.shape, (total,), ADDITION, (Output(total),))
        yield replace(piece, epilogue=adding if block.inputs.start else Epilogue.storing(total))
        if block.inputs.stop == inputs:
            yield Map(instruction.dtype, piece.epilogue.reading(total))


def _split_weight_gradient(
    instruction: WeightGradient, max_bytes: int, scratch: Scratch
) -> Iterator[Instruction]:
    """The pieces only store. A Map runs any other epilogue, block by block."""
    epilogue, groups = instruction.epilogue, instruction.groups
    filters, inputs, *kernel = capacities(epilogue.shape)
    outputs = filters // groups
    limit = _max_elements(epilogue.shape, instruction.dtype, max_bytes)
    blocks = _blocks(groups, outputs, inputs, kernel, limit, may_split_inputs=True)
    products = None
    if not epilogue.only_stores or epilogue.outputs[0].view.dtype != instruction.dtype:
        first = blocks[0]
        shape = len(first.groups) * len(first.outputs), len(first.inputs), *kernel
        products = scratch.reserve(shape)
    for block in blocks:
        written = _channels(block.groups, block.outputs, outputs)
        piece = replace(
            instruction,
            data=instruction.data.slice(1, *_channels(block.groups, block.inputs, inputs)),
            gradient=instruction.gradient.slice(1, *written),
            groups=len(block.groups),
            epilogue=epilogue.slice(0, *written).slice(1, block.inputs.start, len(block.inputs)),
        )
        if products is None:
            yield piece
            continue
        own = products.slice(0, 0, piece.epilogue.shape[0]).slice(1, 0, len(block.inputs))
        yield replace(piece, epilogue=Epilogue.storing(own))
        yield Map(instruction.dtype, piece.epilogue.reading(own))


def _max_elements(weight: Shape, dtype: str, max_bytes: int) -> int:
    return max(max_bytes // np.dtype(dtype).itemsize, prod(capacities(weight)) // _MAX_BLOCKS)


def _blocks(
    groups: int,
    outputs: int,
    inputs: int,
    kernel: Sequence[int],
    limit: int,
    may_split_inputs: bool,
) -> list[_Block]:
    """Each has about `limit` elements: whole groups, or parts of one. The first is the largest."""

    def copied(count: int) -> int:
        """Elements for each input. Outputs are padded to vectors, except in a depthwise weight."""
        return prod(kernel) * (1 if outputs == inputs == 1 else round_up(count, _WIDEST_VECTOR))

    by_group = _ranges(groups, limit // (copied(outputs) * inputs))
    by_output = _ranges(outputs, max(limit // (prod(kernel) * inputs), _MIN_OUTPUTS))
    by_input = _ranges(inputs, limit // copied(len(by_output[0])) if may_split_inputs else inputs)
    return [_Block(*ranges) for ranges in product(by_group, by_output, by_input)]


def _ranges(count: int, limit: int) -> list[range]:
    """Cuts `range(count)` about evenly, into lengths of at least 1."""
    if count <= limit:
        return [range(count)]
    multiple = _CHANNEL_MULTIPLE if limit >= _CHANNEL_MULTIPLE else 1
    pieces = ceiling_division(count, max(limit - limit % multiple, 1))
    step = round_up(ceiling_division(count, pieces), multiple)
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def _channels(groups: range, within: range, group_size: int) -> tuple[int, int]:
    """The first channel of a block and their count. A block of several groups has all of each."""
    return groups.start * group_size + within.start, len(groups) * len(within)
