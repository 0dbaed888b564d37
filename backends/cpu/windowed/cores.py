"""The innermost kernels, where nearly all arithmetic happens.

Each computes, for a strip of columns that is a few vectors wide,

    result[m] = the combination over k of cells[rows[m] + terms[k]] and factors[k]

with a tile of rows by vectors in registers. Because `rows` and `terms` are tables of offsets, one
kernel serves every window shape. With pixels as rows and (channel, tap) as terms it convolves,
and with the two tables exchanged it gives the weight's gradient.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from operator import add
from typing import NamedTuple

from backends.cpu.builder import Builder, Kernel, Variable
from backends.cpu.target import CACHE_LINE_BYTES, Target
from backends.cpu.values import Pointer, Value
from backends.cpu.windowed.lookahead import LineList
from backends.cpu.windowed.outlets import Outlet
from backends.sizes import ceiling_division

ROW_MULTIPLE = 12  # a multiple of every core's

# How much of `factors` is used for all rows before moving on. It should stay in the L1 cache.
_FACTOR_BYTES = 32 * 1024
_TERMS_BETWEEN_FETCHES = 16


class Combination(Enum):
    PRODUCT = auto()  # one cell times a row of factors, summed; all others work lane by lane
    DEPTHWISE = auto()
    SUM = auto()
    MAXIMUM = auto()
    CHOICE = auto()  # the first k that holds the maximum
    CHOSEN = auto()  # the sum of cells whose companion equals the one number factors[k]

    @property
    def has_weights(self) -> bool:
        return self in (Combination.PRODUCT, Combination.DEPTHWISE)


class CoreCall(NamedTuple):
    """A core's arguments. Offsets and pitches count elements."""

    cells: Value
    rows: Value
    row_count: Value  # rounded up to the core's multiple, so `result` needs room for more
    terms: Value
    term_count: Value
    factors: Value
    factor_pitch: Value
    factors_continue: Value  # 1 if what follows them in memory is needed next, else 0
    result: Value
    result_pitch: Value
    accumulate: Value
    companions: Value  # the offset from a cell to its companion
    lines: Value  # to fetch meanwhile, paced by products of vectors
    outlet: Value  # these three only for a core that has one: its record,
    origin: Value  # the offset of the tile's box in the output,
    channel: Value  # and the output's channel for the first column


class _Pass(NamedTuple):
    """A pass over all rows, for the terms from `first` to `last`."""

    call: CoreCall
    first: Value
    last: Value
    ahead: Variable  # the address of the next factors to fetch
    fetched_bytes: Value  # at a time


def _rows(call: CoreCall, first: Value, height: int) -> list[Value]:
    """Spare rows repeat the last one, since there may be no memory after it."""
    return [(first + m).minimum(call.row_count - 1) for m in range(height)]


@dataclass(frozen=True)
class Core(Kernel):
    dtype: str
    combination: Combination
    height: int
    vectors: int
    outlet: Outlet | None = None
    arity = len(CoreCall._fields)

    @property
    def row_multiple(self) -> int:
        """The last few rows get a tile of this height."""
        return self.height // 2

    def emit(self, code: Builder) -> None:
        call = CoreCall(*code.arguments)
        # With no terms there is still one pass, which writes zeros.
        terms = batch = call.term_count.maximum(1)
        if self.combination.has_weights:
            most = _FACTOR_BYTES // (self.vectors * code.target.vector_bytes)
            batch = terms.ceiling_division(terms.ceiling_division(most))
        # While all rows use one batch of factors, the next is fetched.
        fetched = call.factors_continue * (_TERMS_BETWEEN_FETCHES * self.height * self.vectors)
        fetched = (fetched * code.target.vector_bytes).ceiling_division(call.row_count.maximum(1))
        with code.loop(0, terms, batch) as first:
            last = (first + batch).minimum(call.term_count)
            ahead = code.variable((code.pointer(call.factors) + last * call.factor_pitch).address)
            this = _Pass(call, first, last, ahead, fetched)
            row = code.variable(code.word(0))
            with code.repeat_while(lambda: row.value + self.row_multiple < call.row_count):
                self._emit_tile(code, this, row.value, self.height)
                row.value += self.height
            with code.when(row.value < call.row_count):
                self._emit_tile(code, this, row.value, self.row_multiple)

    def _emit_tile(self, code: Builder, this: _Pass, row: Value, height: int) -> None:
        call = this.call

        def places() -> list[Pointer]:
            corner = code.pointer(call.result) + row * call.result_pitch
            starts = accumulate([call.result_pitch] * (height - 1), add, initial=corner)
            return [start + n * code.lanes for start in starts for n in range(self.vectors)]

        if self.combination.has_weights:
            with code.when(call.accumulate > 0):
                for place in places()[:: CACHE_LINE_BYTES // code.target.vector_bytes]:
                    place.prefetch()
        totals = self._combine(code, this, row, height)
        if self.combination.has_weights:
            with code.when((call.accumulate | this.first) > 0):
                for total, place in zip(totals, places(), strict=True):
                    total.value += place.load(code.lanes)
        is_stored = this.last.equals(call.term_count) if self.outlet else code.word(0) > 0
        with code.when(~is_stored):
            for total, place in zip(totals, places(), strict=True):
                place.store(total.value)
        if self.outlet:
            with code.when(is_stored):
                rows = _rows(call, row, height)
                self.outlet.emit(code, call.outlet, (call.origin, call.channel), rows, totals)

    def _combine(self, code: Builder, this: _Pass, row: Value, height: int) -> list[Variable]:
        call, offsets = this.call, code.words(this.call.rows)
        starts = [code.pointer(call.cells) + offsets[each] for each in _rows(call, row, height)]
        initial = -math.inf if self.combination is Combination.MAXIMUM else 0
        totals = [code.variable(code.vector(initial)) for _ in range(height * self.vectors)]
        highest = [code.variable(code.vector(-math.inf)) for _ in totals]
        with code.loop(this.first, this.last, _TERMS_BETWEEN_FETCHES) as first:
            last = (first + _TERMS_BETWEEN_FETCHES).minimum(this.last)
            LineList(code, call.lines).fetch_for((last - first) * len(totals))
            ahead = this.ahead.value
            this.ahead.value += this.fetched_bytes
            with code.loop(ahead, this.ahead.value, CACHE_LINE_BYTES) as line:
                code.pointer(line).prefetch()
            with code.loop(first, last) as k:
                term = code.words(call.terms)[k]
                factor_row = code.pointer(call.factors) + k * call.factor_pitch
                factors = [self._factor(code, factor_row, n) or k for n in range(self.vectors)]
                for m, start in enumerate(starts):
                    slots = slice(m * self.vectors, (m + 1) * self.vectors)
                    self._add_term(code, call, start + term, factors, totals[slots], highest[slots])
        return totals

    def _factor(self, code: Builder, factor_row: Pointer, n: int) -> Value | None:
        if self.combination.has_weights:
            return (factor_row + n * code.lanes).load(code.lanes)
        return factor_row[0] if self.combination is Combination.CHOSEN else None

    def _add_term(
        self,
        code: Builder,
        call: CoreCall,
        place: Pointer,
        factors: list[Value],
        totals: list[Variable],
        highest: list[Variable],
    ) -> None:
        """To one row of the tile."""
        for n, (factor, total) in enumerate(zip(factors, totals, strict=True)):
            if self.combination is Combination.PRODUCT:
                total.value = factor.multiply_add(place[0], total.value)
            else:
                self._by_lane(code, call, place + n * code.lanes, factor, total, highest[n])
        for total in totals:
            code.settle(total)

    def _by_lane(
        self,
        code: Builder,
        call: CoreCall,
        place: Pointer,
        factor: Value,
        total: Variable,
        highest: Variable,
    ) -> None:
        cells = place.load(code.lanes)
        match self.combination:
            case Combination.DEPTHWISE:
                total.value = cells.multiply_add(factor, total.value)
            case Combination.SUM:
                total.value += cells
            case Combination.MAXIMUM:
                total.value = total.value.maximum(cells)
            case Combination.CHOICE:
                wins = cells.beats(highest.value)
                total.value = wins.choose(factor.to(code.element).splat(code.lanes), total.value)
                highest.value = wins.choose(cells, highest.value)
            case Combination.CHOSEN:
                chosen = (place + call.companions).load(code.lanes).equals(factor)
                total.value += chosen.choose(cells, 0)


def _heights(target: Target, combination: Combination) -> dict[int, int]:
    """By width in vectors. Totals, a row of factors and one broadcast fill the vector registers."""
    roomy = target.vector_registers == 32
    if combination is not Combination.PRODUCT:
        return {2: 6, 1: 6} if roomy else {2: 4, 1: 4}
    # Each row of the tile also takes a general register.
    return {4: 6, 3: 8, 2: 8, 1: 8} if roomy else {3: 4, 2: 6, 1: 8}


def widest_strip(target: Target, combination: Combination) -> int:
    return max(_heights(target, combination))


def cores_for(
    target: Target, dtype: str, combination: Combination, columns: int, most_vectors: int
) -> list[Core]:
    """Cores whose strips, side by side, cover the columns."""
    heights, vectors = _heights(target, combination), ceiling_division(columns, target.lanes(dtype))
    strips = ceiling_division(vectors, most_vectors)
    widths = [(vectors + strip) // strips for strip in reversed(range(strips))]
    return [Core(dtype, combination, heights[width], width) for width in widths]
