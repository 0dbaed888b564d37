"""Writes sinks as C++.

A kernel calls `read` and `write` for each vector of cells, has each team `pool` its tallies, and
calls `finish` with what a team has found. Where several teams tally the same cells, `finish`
leaves partial tallies in scratch, and a second kernel with a merging sink completes them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from backends.cuda.formulas import ONE_LANE, Lanes, Writer, block, for_each_lane
from backends.cuda.launches import Workshop
from backends.cuda.records import Address, Record
from backends.instructions import Sink, Statistic
from backends.views import View


class _Kind(NamedTuple):
    type: str
    fields: int


_MOMENTS = _Kind("Moments", 4)
_KINDS = {
    Statistic.SUM: _Kind("Sum", 1),
    Statistic.MAXIMUM: _Kind("Maximum", 1),
    Statistic.MEAN: _MOMENTS,
    Statistic.VARIANCE: _MOMENTS,
}


class _Tally(NamedTuple):
    slot: int
    kind: _Kind

    @property
    def name(self) -> str:
        return f"{self.kind.type.lower()}{self.slot}"


# Each view has the sink's axes, with the reduced ones cut to 1, then the part and the field.
Partials = Mapping[_Tally, View]


def _tallies(sink: Sink) -> dict[int, _Tally]:
    """By the number of the output. A mean and a variance of one value share a tally."""
    pairs = enumerate(zip(sink.formula.results, sink.outputs, strict=True))
    return {n: _Tally(slot, _KINDS[out.statistic]) for n, (slot, out) in pairs if out.statistic}


def reserve_partials(shop: Workshop, sink: Sink, order: Sequence[int], parts: int) -> Partials:
    """Room for the tallies of each part. One part needs none."""
    rank = len(sink.shape)
    return {
        tally: shop.reserve((*sink.kept_shape, parts, tally.kind.fields), (rank, *order, rank + 1))
        for tally in dict.fromkeys(_tallies(sink).values())
        if parts > 1
    }


def sink_record(shop: Workshop, sink: Sink, lanes: Lanes, partials: Partials) -> Record:
    writer, tallies = Writer(shop, sink.shape, lanes), _tallies(sink)
    reading = writer.reading(sink.operands)
    lines, results = writer.computing(sink.formula, sink.operands)
    stored = [number for number in range(len(results)) if number not in tallies]
    lines += [f"result{number}[lane] = {results[number]};" for number in stored]
    taken = {tally: results[number] for number, tally in tallies.items()}
    lines += [f"tallies.{tally.name}[lane].take({result});" for tally, result in taken.items()]
    writing = [
        *(f"Vector<lanes> result{number};" for number in stored),
        for_each_lane(lines),
        *(_store(writer, sink, number) for number in stored),
    ]
    finishing = [
        for_each_lane([f"{_partial(writer, tally, view, 'part')} = tallies.{tally.name}[lane];"])
        for tally, view in partials.items()
    ]
    return _assemble(writer, taken, "Real", reading, writing, finishing or _results(writer, sink))


def merging_record(shop: Workshop, sink: Sink, partials: Partials, parts: int) -> Record:
    """Its cells are the kept ones of `sink`, with the part as a last axis."""
    writer = Writer(shop, (*sink.kept_shape, parts), ONE_LANE)
    part = f"cell[{len(sink.shape)}]"
    merging = for_each_lane(
        f"tallies.{tally.name}[lane].merge({_partial(writer, tally, view, part, 'const ')});"
        for tally, view in partials.items()
    )
    reading = writer.reading(())
    return _assemble(writer, partials, "double", reading, [merging], _results(writer, sink))


def _store(writer: Writer, sink: Sink, number: int) -> str:
    template, place = writer.access(f"output{number}", sink.outputs[number].view, is_written=True)
    return f"store<{template}>(result{number}, {place});"


def _results(writer: Writer, sink: Sink) -> list[str]:
    lines = []
    for number, tally in _tallies(sink).items():
        statistic = sink.outputs[number].statistic
        assert statistic
        lines += [
            f"Vector<lanes> result{number};",
            for_each_lane(
                [f"result{number}[lane] = tallies.{tally.name}[lane].{statistic.value}();"]
            ),
            _store(writer, sink, number),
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
