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
from typing import NamedTuple

from backends.cpu.builder import Builder, Kernel, Variable
from backends.cpu.target import Target
from backends.cpu.values import Pointer, Value
from backends.sizes import ceiling_division

ROW_MULTIPLE = 24  # every register tile's height divides it; row tables are padded to it

# How much of `factors` is used for all rows before moving on. It should stay in the L1 cache.
_FACTOR_BYTES = 32 * 1024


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
    row_count: Value  # rounded up to the register tile, so `result` needs room for more
    terms: Value
    term_count: Value
    factors: Value
    factor_pitch: Value
    result: Value
    result_pitch: Value
    accumulate: Value
    companions: Value  # the offset from a cell to its companion


@dataclass(frozen=True)
class Core(Kernel):
    dtype: str
    combination: Combination
    height: int
    vectors: int
    arity = len(CoreCall._fields)

    def emit(self, code: Builder) -> None:
        call = CoreCall(*code.arguments)
        # With no terms there is still one pass, which writes zeros.
        terms = batch = call.term_count.maximum(1)
        if self.combination.has_weights:
            most = _FACTOR_BYTES // (self.vectors * code.target.vector_bytes)
            batch = terms.ceiling_division(terms.ceiling_division(most))
        with code.loop(0, terms, batch) as first:
            last = (first + batch).minimum(call.term_count)
            with code.loop(0, call.row_count, self.height) as row:
                totals = self._combine(code, call, row, first, last)
                places = [
                    code.pointer(call.result) + (row + m) * call.result_pitch + n * code.lanes
                    for m in range(self.height)
                    for n in range(self.vectors)
                ]
                if self.combination.has_weights:
                    with code.when((call.accumulate | first) > 0):
                        for total, place in zip(totals, places, strict=True):
                            total.value += place.load(code.lanes)
                for total, place in zip(totals, places, strict=True):
                    place.store(total.value)

    def _combine(
        self, code: Builder, call: CoreCall, row: Value, first: Value, last: Value
    ) -> list[Variable]:
        rows = code.words(call.rows) + row
        starts = [code.pointer(call.cells) + rows[m] for m in range(self.height)]
        initial = -math.inf if self.combination is Combination.MAXIMUM else 0
        totals = [code.variable(code.vector(initial)) for _ in range(self.height * self.vectors)]
        highest = [code.variable(code.vector(-math.inf)) for _ in totals]
        with code.loop(first, last) as k:
            term = code.words(call.terms)[k]
            factor_row = code.pointer(call.factors) + k * call.factor_pitch
            factors = [self._factor(code, factor_row, n) or k for n in range(self.vectors)]
            for m, start in enumerate(starts):
                for n, factor in enumerate(factors):
                    slot, place = m * self.vectors + n, start + term
                    if self.combination is Combination.PRODUCT:
                        totals[slot].value += factor * place[0]
                    else:
                        place += n * code.lanes
                        self._by_lane(code, call, place, factor, totals[slot], highest[slot])
        return totals

    def _factor(self, code: Builder, factor_row: Pointer, n: int) -> Value | None:
        if self.combination.has_weights:
            return (factor_row + n * code.lanes).load(code.lanes)
        return factor_row[0] if self.combination is Combination.CHOSEN else None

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
                total.value += cells * factor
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


def cores_for(target: Target, dtype: str, combination: Combination, columns: int) -> list[Core]:
    """Cores whose strips, side by side, cover the columns."""
    roomy = target.vector_registers == 32
    if combination is Combination.PRODUCT:
        # Totals, a row of factors and one broadcast fill the vector registers, and each row of
        # the tile takes a general register.
        heights = {4: 6, 3: 8, 2: 12, 1: 12} if roomy else {3: 4, 2: 6, 1: 12}
    else:
        heights = {2: 3, 1: 3}
    vectors = ceiling_division(columns, target.lanes(dtype))
    strips = ceiling_division(vectors, max(heights))
    widths = [(vectors + strip) // strips for strip in reversed(range(strips))]
    return [Core(dtype, combination, heights[width], width) for width in widths]
