"""The microkernel for AMX. It takes the same operands as one that multiplies pairs of bfloat16.

A tile register loads evenly spaced rows of adjacent words, so it cannot follow a table of offsets
entry by entry. The caller says how long the tables' regular runs are: a row of pixels, say, and
the channels at one tap. Runs are cut into strips of up to 16.

    for the full strips of terms, and then the shorter ones that end the runs, maybe in blocks:
        for the full strips of rows, and then the shorter ones:
            shape the registers
            for each two strips of rows:
                accumulators = 0, or C
                for each strip of terms:
                    accumulators += A[rows, terms] @ B[terms, :]
                store the accumulators to C

Registers are shaped to fit the strips, so nothing is padded, and nothing outside A or B is read.
The order of a sum follows from the runs of terms alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

from backends.cpu import amx
from backends.cpu.builder import WORD_BYTES, Builder, Kernel, Variable
from backends.cpu.convolution.microkernels import MicrokernelArguments
from backends.cpu.convolution.prefetch import PrefetchList
from backends.cpu.convolution.register_epilogue import RegisterEpilogue
from backends.cpu.target import CACHE_LINE_BYTES
from backends.cpu.values import Int, Mask
from backends.sizes import ceiling_division

_EPILOGUE_ROWS = 4  # at a time
_FEW_ROWS = 64  # up to so many, terms are cut into blocks
_BLOCK_STRIPS = 8  # of terms, in such a block


class _Strips(NamedTuple):
    """In each run, `per_run` strips of one length, from entry `start` on."""

    start: Int
    length: Int
    per_run: Int
    are_last: Mask  # whether they end the runs


@contextmanager
def _each_length(code: Builder, run: Int) -> Iterator[_Strips]:
    """A loop of one turn if the fewest strips can be equally long, and otherwise of two."""
    fewest = run.ceiling_division(amx.SIDE)
    is_even = (run % fewest).equals(0)
    length = is_even.choose(run // fewest, amx.SIDE)
    with code.loop(0, (~is_even).choose(code.word(2), 1)) as turn:
        is_rest, full = turn > 0, run // length
        yield _Strips(
            turn * full * length,
            is_rest.choose(run % length, length),
            (~is_rest).choose(full, 1),
            is_even | is_rest,
        )


@contextmanager
def _each_block(code: Builder, args: MicrokernelArguments, terms: _Strips) -> Iterator[_Strips]:
    """With few rows, a block of terms keeps A, B and C in the L1 cache. Sums keep their order."""
    has_one_run = args.term_count.equals(args.term_run * args.term_step)
    has_one_shape = (args.row_run % args.row_run.ceiling_division(amx.SIDE)).equals(0)
    is_blocked = has_one_run & has_one_shape & (args.row_count <= _FEW_ROWS)
    most = is_blocked.choose(
        code.word(_BLOCK_STRIPS).ceiling_division(args.term_step), terms.per_run
    )
    with code.loop(0, terms.per_run, most) as first:
        rest = terms.per_run - first
        start = terms.start + first * terms.length
        yield _Strips(start, terms.length, rest.minimum(most), terms.are_last & (rest <= most))


class _Pass(NamedTuple):
    """Over the strips that have one shape."""

    args: MicrokernelArguments
    rows: _Strips
    terms: _Strips
    next_b: Variable[Int]  # the next address in B to prefetch


@dataclass(frozen=True)
class AmxMicrokernel(Kernel):
    vectors: int
    register_epilogue: RegisterEpilogue | None = None
    dtype: str = "float32"
    arity = len(MicrokernelArguments._fields)
    row_multiple = 1

    def for_pairs(self) -> Self:
        return self

    def emit(self, code: Builder) -> None:
        args = MicrokernelArguments(*code.arguments)
        args = args._replace(row_run=args.row_run.minimum(args.row_count).maximum(1))
        next_b = code.variable((code.pointer(args.b) + args.term_count * args.b_pitch).address)
        with (
            _each_length(code, args.term_run) as strips,
            _each_block(code, args, strips) as terms,
            _each_length(code, args.row_run) as rows,
        ):
            amx.configure(code, rows.length, terms.length)
            current = _Pass(args, rows, terms, next_b)
            count = args.row_count // args.row_run * rows.per_run
            with code.loop(0, count, amx.BLOCK) as strip:
                firsts = [
                    each // rows.per_run * args.row_run
                    + each % rows.per_run * rows.length
                    + rows.start
                    for each in (strip, strip + 1)
                ]
                with code.when(strip + 1 < count):
                    self._emit_block(code, current, firsts)
                with code.when(strip + 1 >= count):
                    self._emit_block(code, current, firsts[:1])

    def _emit_block(self, code: Builder, current: _Pass, firsts: Sequence[Int]) -> None:
        """For the strips that start at these rows."""
        args, _, terms, _ = current
        accumulators = amx.Accumulators(code, len(firsts), self.vectors)
        pitch_bytes = args.result_pitch * code.item_bytes
        results = [args.result + first * pitch_bytes for first in firsts]
        continues = (args.accumulate | terms.start) > 0
        with code.when(continues):
            accumulators.load(results, pitch_bytes)
        with code.when(~continues):
            accumulators.clear()
        self._accumulate(code, current, firsts, accumulators)
        runs_epilogue = terms.are_last if self.register_epilogue else code.word(0) > 0
        with code.when(~runs_epilogue):
            accumulators.store(results, pitch_bytes)
        if self.register_epilogue:
            with code.when(runs_epilogue):
                self._emit_epilogue(code, current, firsts, accumulators)

    def _accumulate(
        self, code: Builder, current: _Pass, firsts: Sequence[Int], accumulators: amx.Accumulators
    ) -> None:
        args, rows, terms, next_b = current
        offsets = code.words(args.row_offsets)
        starts = [args.a + offsets[first] for first in firsts]
        a_pitch_bytes = offsets[(args.row_run - 1).minimum(1)] - offsets[0]
        b_row_bytes = args.b_pitch * code.item_bytes
        work = rows.length * terms.length * (len(firsts) * self.vectors)
        # What follows B is prefetched at a pace that covers as much again by the end of the call.
        prefetch_bytes = args.b_continues * work * amx.ROW_BYTES // args.row_count
        by_strip = terms.length * args.term_step
        with code.loop(0, args.term_count, args.term_run * args.term_step) as run:
            first = run + terms.start * args.term_step
            with (
                code.loop(first, first + terms.per_run * by_strip, by_strip) as strip,
                code.loop(strip, strip + args.term_step) as k,
            ):
                term = code.words(args.term_offsets)[k]
                accumulators.add_product(
                    [start + term for start in starts],
                    a_pitch_bytes,
                    args.b + k * b_row_bytes,
                    args.term_step * b_row_bytes,
                )
                PrefetchList(code, args.prefetches).prefetch_for(work)
                start = next_b.value
                next_b.value += prefetch_bytes
                with code.loop(start, next_b.value, CACHE_LINE_BYTES) as line:
                    code.pointer(line).prefetch()

    def _emit_epilogue(
        self, code: Builder, current: _Pass, firsts: Sequence[Int], accumulators: amx.Accumulators
    ) -> None:
        """Tile registers reach vector registers only through memory, here the stack."""
        assert self.register_epilogue
        args, rows, _, _ = current
        pitch_bytes = self.vectors * amx.ROW_BYTES
        size_bytes = len(firsts) * amx.SIDE * pitch_bytes + CACHE_LINE_BYTES
        stack = code.local_words(size_bytes // WORD_BYTES).address
        stack = (stack + (CACHE_LINE_BYTES - 1)) & -CACHE_LINE_BYTES
        strips = [stack + rows.length * (m * pitch_bytes) for m in range(len(firsts))]
        accumulators.store(strips, code.word(pitch_bytes))
        count = rows.length * len(firsts)
        with code.loop(0, count, _EPILOGUE_ROWS) as start:
            indices = [(start + m).minimum(count - 1) for m in range(_EPILOGUE_ROWS)]
            vectors = [
                code.pointer(stack + index * pitch_bytes + n * amx.ROW_BYTES).load(code.lanes)
                for index in indices
                for n in range(self.vectors)
            ]
            self.register_epilogue.emit(
                code,
                args.register_epilogue,
                (args.origin, args.channel),
                [
                    (x < rows.length).choose(firsts[0], firsts[-1] - rows.length) + x
                    for x in indices
                ],
                list(map(code.variable, vectors)),
            )


def amx_microkernels_for(columns: int, max_vectors: int) -> list[AmxMicrokernel]:
    """One for each panel. All but the last have the full width."""
    vectors = ceiling_division(columns, amx.SIDE)
    starts = range(0, vectors, max_vectors)
    return [AmxMicrokernel(min(max_vectors, vectors - start)) for start in starts]
