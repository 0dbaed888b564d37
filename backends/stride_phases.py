"""The polyphase decomposition of a sliding window.

A phase is a grid of output pixels that all read the input at the same offsets from their window's
position. A convolution has one. Its transpose has one for each residue of the output's coordinates
modulo the stride, with just the taps that reach those pixels, so it multiplies no inserted zeros.
"""

from itertools import product
from typing import NamedTuple

from backends.instructions import Window
from backends.sizes import ceiling_division


class PhaseAxis(NamedTuple):
    """One image axis of a phase.

    Position p is the output's pixel `first + p * step`. For each of `taps` it reads the input's
    pixel `p * input_step + offset`, with the offsets in rising order.
    """

    positions: int
    first: int
    step: int
    input_step: int
    taps: tuple[int, ...]
    offsets: tuple[int, ...]


StridePhase = tuple[PhaseAxis, ...]


def phases_of(window: Window, output: tuple[int, ...], *, transposed: bool) -> list[StridePhase]:
    """`output` has the sides of what the phases write together."""
    return list(product(*phases_by_axis(window, output, transposed=transposed)))


def phases_by_axis(
    window: Window, output: tuple[int, ...], *, transposed: bool
) -> list[list[PhaseAxis]]:
    """Along each axis, the first phase has the most positions."""
    axes = zip(output, window.kernel, window.stride, window.padding, window.dilation, strict=True)
    return [_phases_along(*axis, transposed=transposed) for axis in axes]


def _phases_along(
    size: int, kernel: int, stride: int, padding: int, dilation: int, *, transposed: bool
) -> list[PhaseAxis]:
    tap_offsets = [tap * dilation - padding for tap in range(kernel)]
    if not transposed:
        return [PhaseAxis(size, 0, 1, stride, tuple(range(kernel)), tuple(tap_offsets))]
    axes = []
    for residue in range(min(stride, size)):
        taps = tuple(
            tap for tap in reversed(range(kernel)) if (residue - tap_offsets[tap]) % stride == 0
        )
        offsets = tuple((residue - tap_offsets[tap]) // stride for tap in taps)
        axes.append(
            PhaseAxis(ceiling_division(size - residue, stride), residue, stride, 1, taps, offsets)
        )
    return axes
