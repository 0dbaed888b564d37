"""Writes epilogues as C++ structs.

A kernel calls `read` and `write` for each vector of elements, which store it or add it to the
thread's accumulators. It then calls `block_reduce`, and one thread of each group calls `finish`.
Where a reduction is split among blocks, `finish` stores partial results in scratch, and a second
launch with a merging epilogue completes them.
"""

from collections.abc import Iterable, Mapping, Sequence

from backends.cuda.formulas import ONE_LANE, Lanes, StructWriter, block, for_each_lane, vector_type
from backends.cuda.launches import LoweringContext
from backends.cuda.params import Address, Struct
from backends.instructions import Epilogue
from backends.reductions import Accumulation, Monoid, accumulations
from backends.views import View

# How many numbers the struct of each monoid has, in kernels/reductions.cuh.
_FIELD_COUNTS = {Monoid.SUM: 1, Monoid.MAXIMUM: 1, Monoid.MOMENTS: 4}

# Each view has the epilogue's axes, with the reduced ones cut to 1, and then an axis for the split
# and one for the fields of the accumulator's C++ struct.
Partials = Mapping[Accumulation, View]


def _struct_type(accumulator: Accumulation) -> str:
    return accumulator.monoid.value.title()


def _name(accumulator: Accumulation) -> str:
    return f"{accumulator.monoid.value}{accumulator.slot}"


def _current_lane(accumulator: Accumulation) -> str:
    return f"accumulators.{_name(accumulator)}[lane]"


def reserve_partials(
    context: LoweringContext, epilogue: Epilogue, order: Sequence[int], splits: int
) -> Partials:
    """Scratch for the accumulators of each split. A reduction that is not split needs none."""
    rank = len(epilogue.shape)
    return {
        accumulator: context.scratch.reserve(
            (*epilogue.kept_shape, splits, _FIELD_COUNTS[accumulator.monoid]),
            (rank, *order, rank + 1),
        )
        for accumulator in dict.fromkeys(accumulations(epilogue).values())
        if splits > 1
    }


def epilogue_struct(
    context: LoweringContext, epilogue: Epilogue, lanes: Lanes, partials: Partials
) -> Struct:
    writer, accumulators = StructWriter(context, epilogue.shape, lanes), accumulations(epilogue)
    reading = f"{writer.reading(epilogue.operands)}\n{writer.reading_common(epilogue.operands)}"
    lines, results = writer.computing(epilogue.formula, epilogue.operands)
    stored = [number for number in range(len(results)) if number not in accumulators]
    lines += [_assign(writer, epilogue, number, results[number]) for number in stored]
    terms = {accumulator: results[number] for number, accumulator in accumulators.items()}
    lines += [f"{_name(each)}_terms[lane] = {result};" for each, result in terms.items()]
    writing = [
        *(_declare(epilogue, number) for number in stored),
        *(f"Vector<lanes> {_name(each)}_terms;" for each in terms),
        for_each_lane(lines),
        *(f"add_each(accumulators.{_name(each)}, {_name(each)}_terms);" for each in terms),
        *(_store(writer, epilogue, number) for number in stored),
    ]
    finishing = [
        for_each_lane(
            [f"{_partial(writer, accumulator, view, 'split')} = {_current_lane(accumulator)};"]
        )
        for accumulator, view in partials.items()
    ]
    return _struct(writer, terms, "Real", reading, writing, finishing or _results(writer, epilogue))


def merging_struct(
    context: LoweringContext, epilogue: Epilogue, partials: Partials, splits: int
) -> Struct:
    """An epilogue over the kept axes of `epilogue` and the split, which it reduces."""
    writer = StructWriter(context, (*epilogue.kept_shape, splits), ONE_LANE)
    split = f"coords[{len(epilogue.shape)}]"
    merging = for_each_lane(
        f"{_current_lane(each)}.merge({_partial(writer, each, view, split, 'const ')});"
        for each, view in partials.items()
    )
    reading = writer.reading(())
    return _struct(writer, partials, "double", reading, [merging], _results(writer, epilogue))


def _declare(epilogue: Epilogue, number: int) -> str:
    return f"{vector_type(epilogue.outputs[number].view)} result{number};"


def _assign(writer: StructWriter, epilogue: Epilogue, number: int, value: str) -> str:
    converted = writer.converted(value, None, epilogue.outputs[number].view.dtype)
    return f"result{number}[lane] = {converted};"


def _store(writer: StructWriter, epilogue: Epilogue, number: int) -> str:
    template, address = writer.access(
        f"output{number}", epilogue.outputs[number].view, is_written=True
    )
    return f"store<{template}>(result{number}, {address});"


def _results(writer: StructWriter, epilogue: Epilogue) -> list[str]:
    lines = []
    for number, accumulator in accumulations(epilogue).items():
        statistic = epilogue.outputs[number].reduction
        assert statistic
        value = f"{_current_lane(accumulator)}.{statistic.value}()"
        lines += [
            _declare(epilogue, number),
            for_each_lane([_assign(writer, epilogue, number, value)]),
            _store(writer, epilogue, number),
        ]
    return lines


def _partial(
    writer: StructWriter, accumulator: Accumulation, view: View, split: str, qualifier: str = ""
) -> str:
    name = f"{_name(accumulator)}_partials"
    *by_axis, by_split, _ = view.broadcast(view.shape).strides
    writer.members |= {name: Address(view, is_written=not qualifier), f"{name}_by_split": by_split}
    offset, step = writer.offset(name, by_axis)
    address = f"{name} + ({offset} + lane * {step} + {split} * {name}_by_split)"
    return f"*reinterpret_cast<{qualifier}{_struct_type(accumulator)}<Real>*>({address})"


def _struct(
    writer: StructWriter,
    accumulators: Iterable[Accumulation],
    precision: str,
    reading: str,
    writing: Sequence[str],
    finishing: Sequence[str],
) -> Struct:
    fields = [f"{_struct_type(x)}<{precision}> {_name(x)}[lanes];" for x in accumulators]
    reducing = [
        f"block_reduce_each(accumulators.{_name(x)}, group, storage);" for x in accumulators
    ]
    own = "Accumulators& accumulators"
    write = f"write({writer.coords}, const Inputs& inputs, Vector<lanes> value, {own})"
    block_reduce = f"block_reduce({own}, ThreadGroup group, ReduceStorage<threads>& storage)"
    methods = [
        f"{block('struct Accumulators', fields)};",
        reading,
        block(f"DEVICE void {write} const", writing),
        block(f"DEVICE void {block_reduce} const", reducing),
        block(f"DEVICE void finish({writer.coords}, Index split, {own}) const", finishing),
    ]
    return Struct(writer.members, "\n".join(methods))
