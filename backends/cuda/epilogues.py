"""Writes epilogues as C++.

A kernel calls `read` and `write` for each vector of cells, has each team `pool` its tallies, and
calls `finish` with what a team has found. Where several teams tally the same cells, `finish`
leaves partial tallies in scratch, and a second kernel with a merging epilogue completes them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from backends.cuda.formulas import ONE_LANE, Lanes, Writer, block, for_each_lane
from backends.cuda.launches import Workshop
from backends.cuda.records import Address, Record
from backends.instructions import Epilogue, Reduction
from backends.views import View


class _Kind(NamedTuple):
    type: str
    fields: int


_MOMENTS = _Kind("Moments", 4)
_KINDS = {
    Reduction.SUM: _Kind("Sum", 1),
    Reduction.MAXIMUM: _Kind("Maximum", 1),
    Reduction.MEAN: _MOMENTS,
    Reduction.VARIANCE: _MOMENTS,
}


class _Tally(NamedTuple):
    slot: int
    kind: _Kind

    @property
    def name(self) -> str:
        return f"{self.kind.type.lower()}{self.slot}"


# Each view has the epilogue's axes, with the reduced ones cut to 1, then the part and the field.
Partials = Mapping[_Tally, View]


def _tallies(epilogue: Epilogue) -> dict[int, _Tally]:
    """By the number of the output. A mean and a variance of one value share a tally."""
    pairs = enumerate(zip(epilogue.formula.results, epilogue.outputs, strict=True))
    return {n: _Tally(slot, _KINDS[out.reduction]) for n, (slot, out) in pairs if out.reduction}


def reserve_partials(
    shop: Workshop, epilogue: Epilogue, order: Sequence[int], parts: int
) -> Partials:
    """Room for the tallies of each part. One part needs none."""
    rank = len(epilogue.shape)
    return {
        tally: shop.reserve(
            (*epilogue.kept_shape, parts, tally.kind.fields), (rank, *order, rank + 1)
        )
        for tally in dict.fromkeys(_tallies(epilogue).values())
        if parts > 1
    }


def epilogue_record(shop: Workshop, epilogue: Epilogue, lanes: Lanes, partials: Partials) -> Record:
    writer, tallies = Writer(shop, epilogue.shape, lanes), _tallies(epilogue)
    reading = writer.reading(epilogue.operands)
    lines, results = writer.computing(epilogue.formula, epilogue.operands)
    stored = [number for number in range(len(results)) if number not in tallies]
    lines += [f"result{number}[lane] = {results[number]};" for number in stored]
    taken = {tally: results[number] for number, tally in tallies.items()}
    lines += [f"tallies.{tally.name}[lane].take({result});" for tally, result in taken.items()]
    writing = [
        *(f"Vector<lanes> result{number};" for number in stored),
        for_each_lane(lines),
        *(_store(writer, epilogue, number) for number in stored),
    ]
    finishing = [
        for_each_lane([f"{_partial(writer, tally, view, 'part')} = tallies.{tally.name}[lane];"])
        for tally, view in partials.items()
    ]
    return _assemble(
        writer, taken, "Real", reading, writing, finishing or _results(writer, epilogue)
    )


def merging_record(shop: Workshop, epilogue: Epilogue, partials: Partials, parts: int) -> Record:
    """Its cells are the kept ones of `epilogue`, with the part as a last axis."""
    writer = Writer(shop, (*epilogue.kept_shape, parts), ONE_LANE)
    part = f"cell[{len(epilogue.shape)}]"
    merging = for_each_lane(
        f"tallies.{tally.name}[lane].merge({_partial(writer, tally, view, part, 'const ')});"
        for tally, view in partials.items()
    )
    reading = writer.reading(())
    return _assemble(writer, partials, "double", reading, [merging], _results(writer, epilogue))


def _store(writer: Writer, epilogue: Epilogue, number: int) -> str:
    template, place = writer.access(
        f"output{number}", epilogue.outputs[number].view, is_written=True
    )
    return f"store<{template}>(result{number}, {place});"


def _results(writer: Writer, epilogue: Epilogue) -> list[str]:
    lines = []
    for number, tally in _tallies(epilogue).items():
        statistic = epilogue.outputs[number].reduction
        assert statistic
        lines += [
            f"Vector<lanes> result{number};",
            for_each_lane(
                [f"result{number}[lane] = tallies.{tally.name}[lane].{statistic.value}();"]
            ),
            _store(writer, epilogue, number),
        ]
    return lines


def _partial(writer: Writer, tally: _Tally, view: View, part: str, qualifier: str = "") -> str:
    name = f"{tally.name}_partials"
    *by_axis, by_part, _ = view.broadcast(view.shape).strides
    writer.members |= {name: Address(view, is_written=not qualifier), f"{name}_by_part": by_part}
    offset, step = writer.offset(name, by_axis)
    place = f"{name} + ({offset} + lane * {step} + {part} * {name}_by_part)"
    return f"*reinterpret_cast<{qualifier}{tally.kind.type}<Real>*>({place})"


def _assemble(
    writer: Writer,
    tallies: Iterable[_Tally],
    precision: str,
    reading: str,
    writing: Sequence[str],
    finishing: Sequence[str],
) -> Record:
    fields = [f"{tally.kind.type}<{precision}> {tally.name}[lanes];" for tally in tallies]
    pooling = [f"pool_tallies(tallies.{tally.name}, team, board);" for tally in tallies]
    given = f"{writer.cell}, const Inputs& inputs, Vector<lanes> own, Tallies& tallies"
    methods = [
        f"{block('struct Tallies', fields)};",
        reading,
        block(f"DEVICE void write({given}) const", writing),
        block(
            "DEVICE void pool(Tallies& tallies, Team team, Board<threads>& board) const", pooling
        ),
        block(f"DEVICE void finish({writer.cell}, Index part, Tallies& tallies) const", finishing),
    ]
    return Record(writer.members, "\n".join(methods))
