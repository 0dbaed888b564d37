"""The products of a weight gradient on AMX, for one pair of tiles and one chunk.

Its terms are pixels, and a tile register wants the terms of a row of A side by side. So strips of
A are transposed first, which gathers the pixels under a tap, whatever the window is.

    for each two strips of up to 16 rows of dW, such as 16 channels at one tap:
        for each 16 pixels:
            transpose A[pixels + tap, channels] into scratch
        for each panel of the chunk:
            partial[rows, panel] += the transposed strips @ B[:, panel]

Both operands are filled with zeros up to a multiple of 16 pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backends.cpu import amx
from backends.cpu.builder import Builder, Kernel
from backends.cpu.convolution.panels import PanelRecord
from backends.cpu.convolution.prefetch import PrefetchList
from backends.cpu.values import INT32, Int, lane_numbers, transposed_square
from backends.sizes import ceiling_division


class AmxGradientArguments(NamedTuple):
    """Those with the same names as a microkernel's mean the same."""

    a: Int  # at the chunk's first input channel
    row_offsets: Int
    row_count: Int
    row_run: Int  # so many rows, `row_step` apart, are adjacent words of A
    row_step: Int
    term_offsets: Int
    first_pixels: Int  # of the tile in the lower half of each word
    second_pixels: Int
    b: Int
    b_pitch: Int
    panels: Int
    panel_count: Int
    result: Int  # the partial sum, where each run has space for whole strips
    accumulate: Int
    prefetches: Int
    scratch: Int


def amx_gradient_bytes(pixels: int, b_row_bytes: int) -> tuple[int, int]:
    """What it needs after the end of B for the zeros, and its scratch."""
    strips = amx.BLOCK * ceiling_division(pixels, amx.SIDE)
    return (amx.SIDE - 1) * b_row_bytes, strips * amx.REGISTER_BYTES


@dataclass(frozen=True)
class AmxGradient(Kernel):
    dtype: str = "float32"
    arity = len(AmxGradientArguments._fields)

    def emit(self, code: Builder) -> None:
        args = AmxGradientArguments(*code.arguments)
        pixels, height = _pixels(args), args.row_run.minimum(amx.SIDE)
        with code.loop(pixels * args.b_pitch, _padded(pixels) * args.b_pitch, code.lanes) as index:
            (code.pointer(args.b) + index).store(code.vector(0))
        amx.configure(code, height, code.word(amx.SIDE))
        count = args.row_count // args.row_run * args.row_run.ceiling_division(height)

        def first_row(strip: Int) -> Int:
            return strip // args.row_step * args.row_step * height + strip % args.row_step

        with code.loop(0, count, amx.BLOCK) as strip:
            own = (count - strip).minimum(amx.BLOCK)
            firsts = [first_row(strip + m) for m in range(amx.BLOCK)]
            channel = code.variable(code.word(-1))
            with code.loop(0, args.panel_count) as index:
                panel = code.record(PanelRecord[Int], args.panels, index)
                # Only panels of different groups read different channels.
                with code.when(~panel.input_channel.equals(channel.value)), code.loop(0, own) as m:
                    a = args.a + panel.input_channel * code.item_bytes
                    a += code.words(args.row_offsets)[first_row(strip + m)]
                    _transpose(code, args, a, args.scratch + m * amx.REGISTER_BYTES)
                channel.value = panel.input_channel
                for strips in range(1, amx.BLOCK + 1):
                    for vectors in range(1, amx.BLOCK + 1):
                        with code.when(own.equals(strips) & panel.pitch.equals(vectors * amx.SIDE)):
                            _multiply(code, args, panel, firsts[:strips], vectors)


def _pixels(args: AmxGradientArguments) -> Int:
    return args.first_pixels.maximum(args.second_pixels)


def _padded(pixels: Int) -> Int:
    return (pixels + (amx.SIDE - 1)) & -amx.SIDE


def _transpose(code: Builder, args: AmxGradientArguments, a: Int, target: Int) -> None:
    """Past a tile's last pixel, its half of each word is zero, even where A has a halo."""
    offsets, pixels = code.words(args.term_offsets), _pixels(args)

    def move(start: Int, *, is_whole: bool) -> None:
        terms = [
            start + n if is_whole else (start + n).minimum(pixels - 1) for n in range(amx.SIDE)
        ]
        rows = transposed_square(
            [code.pointer(a + offsets[k], INT32).load(amx.SIDE) for k in terms]
        )
        if not is_whole:
            numbers = lane_numbers(code.raw, amx.SIDE, INT32) + start.to(INT32)
            lower = (numbers < args.first_pixels.to(INT32)).choose(numbers.constant(0xFFFF), 0)
            upper = (numbers < args.second_pixels.to(INT32)).choose(numbers.constant(-1 << 16), 0)
            rows = [row & (lower | upper) for row in rows]
        square = code.pointer(target + start * (amx.BLOCK * amx.ROW_BYTES), INT32)
        for n, row in enumerate(rows):
            (square + n * amx.SIDE).store(row)

    whole = args.first_pixels.minimum(args.second_pixels) & -amx.SIDE
    with code.loop(0, whole, amx.SIDE) as start:
        move(start, is_whole=True)
    with code.loop(whole, pixels, amx.SIDE) as start:
        move(start, is_whole=False)


def _multiply(
    code: Builder,
    args: AmxGradientArguments,
    panel: PanelRecord[Int],
    firsts: Sequence[Int],
    vectors: int,
) -> None:
    accumulators = amx.Accumulators(code, len(firsts), vectors)
    matrix = args.result + panel.packed_offset * code.item_bytes
    results = [matrix + first * (vectors * amx.ROW_BYTES) for first in firsts]
    pitch_bytes = args.row_step * (vectors * amx.ROW_BYTES)
    with code.when(args.accumulate > 0):
        accumulators.load(results, pitch_bytes)
    with code.when(args.accumulate.equals(0)):
        accumulators.clear()
    b, b_pitch_bytes = args.b + panel.channel * code.item_bytes, args.b_pitch * code.item_bytes
    work = args.row_run.minimum(amx.SIDE) * (len(firsts) * vectors * amx.SIDE)
    with code.loop(0, _pixels(args), amx.SIDE) as k:
        a = args.scratch + k * (amx.BLOCK * amx.ROW_BYTES)
        strips = [a + m * amx.REGISTER_BYTES for m in range(len(firsts))]
        accumulators.add_product(
            strips, code.word(amx.ROW_BYTES), b + k * b_pitch_bytes, b_pitch_bytes
        )
        PrefetchList(code, args.prefetches).prefetch_for(work)
    accumulators.store(results, pitch_bytes)
