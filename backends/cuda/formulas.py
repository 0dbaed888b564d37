"""Writes formulas and their operands as C++.

Reading and computing are separate methods, so that a kernel can do other work while its loads are
under way. Both handle a vector of neighbouring elements.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backends import noise
from backends.cuda.launches import LoweringContext
from backends.cuda.params import CPP_TYPES, Address, Constant, Member, Struct
from backends.formula import IDENTITY, Formula, Function
from backends.instructions import Iota, Operand, Product, Prologue, Random, Scalar
from backends.sizes import Shape, SymbolicSize, capacities
from backends.views import View

_FUNCTIONS = {
    Function.COPY: "{}",
    Function.ADD: "{} + {}",
    Function.SUBTRACT: "{} - {}",
    Function.MULTIPLY: "{} * {}",
    Function.DIVIDE: "{} / {}",
    Function.POWER: "pow({}, {})",
    Function.MAXIMUM: "maximum({}, {})",
    Function.MINIMUM: "minimum({}, {})",
    Function.NEGATE: "-{}",
    Function.ABSOLUTE: "fabs({})",
    Function.FLOOR: "floor({})",
    Function.ROUND_TO_BFLOAT16: "round_to_bfloat16({})",
    Function.SQRT: "sqrt({})",
    Function.EXP: "exp({})",
    Function.LOG: "log({})",
    Function.TANH: "tanh({})",
    Function.SIN: "sin({})",
    Function.COS: "cos({})",
    Function.ARCTAN: "atan({})",
    Function.ERF: "erf({})",
    Function.GREATER: "{} > {}",
    Function.GREATER_EQUAL: "{} >= {}",
    Function.EQUAL: "{} == {}",
    Function.SELECT: "{} != 0 ? {} : {}",
}


class Lanes(NamedTuple):
    """How a kernel is vectorised: `width` divides the axis, and a vector starts at a multiple."""

    axis: int
    width: int


ONE_LANE = Lanes(0, 1)


def block(head: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{head} {{", *(textwrap.indent(line, "  ") for line in lines), "}"])


def for_each_lane(lines: Iterable[str]) -> str:
    return block("UNROLLED for (int lane = 0; lane < lanes; ++lane)", lines)


def vector_type(operand: Operand) -> str:
    return f"Vector<lanes, {CPP_TYPES[operand.dtype] if isinstance(operand, View) else 'Real'}>"


class _Statements:
    """Gives each value a name of its own."""

    def __init__(self, type_name: str) -> None:
        self.lines: list[str] = []
        self._type_name = type_name

    def name(self, expression: str) -> str:
        name = f"{self._type_name.lower()}{len(self.lines)}"
        self.lines.append(f"const {self._type_name} {name} = {expression};")
        return name


@dataclass(frozen=True)
class _Unsigned:
    """A 32-bit value whose operators emit C++, so that `noise.random_bits` can be traced."""

    text: str
    name: Callable[[str], str]

    def _apply(self, operator: str, other: _Unsigned | int) -> _Unsigned:
        right = f"{other}u" if isinstance(other, int) else other.text
        return _Unsigned(self.name(f"{self.text} {operator} {right}"), self.name)

    def __add__(self, other: _Unsigned) -> _Unsigned:
        return self._apply("+", other)

    def __mul__(self, other: int) -> _Unsigned:
        return self._apply("*", other)

    def __xor__(self, other: _Unsigned) -> _Unsigned:
        return self._apply("^", other)

    def __rshift__(self, other: int) -> _Unsigned:
        return self._apply(">>", other)


class StructWriter:
    """Writes the methods of one struct, and collects the members that they mention."""

    def __init__(self, context: LoweringContext, shape: Shape, lanes: Lanes) -> None:
        self.members: dict[str, Member] = {"lanes": Constant(lanes.width)}
        self.coords = f"Coords<{len(shape)}> coords"
        self._context, self._sizes, self._lanes = context, capacities(shape), lanes

    def _add(self, name: str, member: Member) -> str:
        self.members[name] = member
        return name

    def _strides(self, name: str, strides: Sequence[int]) -> dict[int, str]:
        """Those that are not 0. Only a stride of 1 along the lanes is compiled in."""
        return {
            axis: "1"
            if (axis, stride) == (self._lanes.axis, 1)
            else self._add(f"{name}_by{axis}", stride)
            for axis, (size, stride) in enumerate(zip(self._sizes, strides, strict=False))
            if stride and size > 1
        }

    def offset(self, name: str, strides: Sequence[int], cast: str = "Index") -> tuple[str, str]:
        """C++ for the offset of the element at `coords`, and for the stride between lanes."""
        nonzero = self._strides(name, strides)
        terms = [f"{cast}(coords[{axis}]) * {cast}({stride})" for axis, stride in nonzero.items()]
        step = nonzero.get(self._lanes.axis, "0") if self._lanes.width > 1 else "0"
        return " + ".join(terms) or "0", f"{cast}({step})"

    def access_width(self, view: View) -> int:
        """How many of a vector's elements one load or store can move."""
        axis, width = self._lanes
        if view.strides[axis] != 1:
            return 1
        start = view.offset + self._context.misalignments.get(view.buffer, 0) // view.item_bytes
        axes = enumerate(zip(self._sizes, view.strides, strict=False))
        others = [stride for other, (size, stride) in axes if size > 1 and other != axis]
        return self._context.vector_width(width, start, *others, dtype=view.dtype)

    def address(self, name: str, view: View, offset: str, *, is_written: bool = False) -> str:
        if isinstance(view.offset, SymbolicSize):
            offset += f" + {self._add(f'{name}_offset', view.offset)}"
        return f"{self._add(name, Address(view, is_written))} + ({offset})"

    def access(self, name: str, view: View, *, is_written: bool = False) -> tuple[str, str]:
        """The template's and the function's arguments with which to load or store a view."""
        offset, step = self.offset(name, view.strides)
        address = self.address(name, view, offset, is_written=is_written)
        return f"lanes, {self.access_width(view)}", f"{address}, {step}"

    def is_common(self, operand: Operand) -> bool:
        """Whether it is a view that varies only along the lanes, as one for each channel does.

        It must repeat along some other axis, so that no epilogue stores over it.
        """
        if not isinstance(operand, View):
            return False
        axes = enumerate(zip(self._sizes, operand.strides, strict=False))
        others = {stride for axis, (size, stride) in axes if size > 1 and axis != self._lanes.axis}
        return others == {0}

    def reading_common(self, operands: Sequence[Operand]) -> str:
        """Methods with which a kernel reads the common operands once for many vectors."""
        common = {f"operand{n}": x for n, x in enumerate(operands) if self.is_common(x)}
        reads = [self.read(name, view) for name, view in common.items()]
        copies = [f"inputs.{name} = common.{name};" for name in common]
        reading = block(
            f"DEVICE Inputs read_common({self.coords}) const",
            ["Inputs inputs{};", *reads, "return inputs;"],
        )
        merging = block(
            "DEVICE static Inputs with_common(Inputs inputs, const Inputs& common)",
            [*copies, "return inputs;"],
        )
        return f"{reading}\n{merging}"

    def converted(self, value: str, source: str | None, destination: str | None) -> str:
        """C++ for a value in another type. None stands for the instruction's."""
        source, destination = source or self._context.dtype, destination or self._context.dtype
        return value if source == destination else f"convert<{CPP_TYPES[destination]}>({value})"

    def reading(self, operands: Sequence[Operand]) -> str:
        """The type Inputs, and the method `read` that fills one.

        Inputs keep their views' types, since a conversion would have to wait for the load.
        """
        vectors = [n for n, operand in enumerate(operands) if not isinstance(operand, Scalar)]
        lines = [self.read(f"operand{n}", operands[n]) for n in vectors]
        inputs = block(
            "struct Inputs", [f"{vector_type(operands[n])} operand{n};" for n in vectors]
        )
        body = ["Inputs inputs;", *lines, "return inputs;"]
        return f"{inputs};\n{block(f'DEVICE Inputs read({self.coords}) const', body)}"

    def read(self, name: str, operand: Operand) -> str:
        """A statement that fills one member of `inputs`."""
        if isinstance(operand, View):
            return "inputs.{} = load<{}>({});".format(name, *self.access(name, operand))
        assert isinstance(operand, Iota | Random)
        cast = "Real" if isinstance(operand, Iota) else "unsigned"
        offset, step = self.offset(name, operand.strides, cast)
        offset += f" + {cast}(Index({self._add(f'{name}_offset', operand.offset)}))"
        if isinstance(operand, Iota):
            return for_each_lane([f"inputs.{name}[lane] = {offset} + lane * {step};"])
        stream, seed = (
            self._add(f"{name}_stream", operand.stream),
            self._add("seed", noise.Seed.OF_RUN),
        )
        code = _Statements("unsigned")
        keys = f"{offset} + lane * {step}", f"Index({stream})", f"{seed}[0]", f"{seed}[1]"
        bits = noise.random_bits(*(_Unsigned(code.name(key), code.name) for key in keys))
        draw = f"inputs.{name}[lane] = {bits.text} / Real({2**noise.BITS});"
        return for_each_lane([*code.lines, draw])

    def computing(
        self, formula: Formula, operands: Sequence[Operand]
    ) -> tuple[list[str], list[str]]:
        """Statements that compute one `lane` from `inputs`, and the names of their results.

        In an epilogue, the instruction's own result is in `value`.
        """
        inputs = ["value[lane]"] * (formula.inputs - len(operands))
        for number, operand in enumerate(operands):
            name = f"operand{number}"
            if isinstance(operand, View):
                inputs.append(self.converted(f"inputs.{name}[lane]", operand.dtype, None))
            elif not isinstance(operand, Scalar):
                inputs.append(f"inputs.{name}[lane]")
            elif isinstance(operand.value, SymbolicSize):
                inputs.append(f"Real(Index({self._add(name, operand.value)}))")
            else:
                inputs.append(f"{self._add(name, float(operand.value))}.value")
        code = _Statements("Real")
        results = formula.evaluate(inputs, lambda f, terms: code.name(_FUNCTIONS[f].format(*terms)))
        return code.lines, results

    def computing_prologue(self, prologue: Prologue) -> str:
        """The method `compute`."""
        lines, (result,) = self.computing(prologue.formula, prologue.operands)
        return block(
            "DEVICE Vector<lanes> compute(const Inputs& inputs) const",
            [
                "Vector<lanes> result;",
                for_each_lane([*lines, f"result[lane] = {result};"]),
                "return result;",
            ],
        )


def factor(product: Product, operand: Prologue | View) -> Prologue:
    """An operand as the product multiplies it, for a kernel that does not round by itself."""
    prologue = as_prologue(operand)
    return prologue.rounded() if product.rounds_operands else prologue


def as_prologue(operand: Prologue | View) -> Prologue:
    return Prologue(operand.shape, (operand,), IDENTITY) if isinstance(operand, View) else operand


def prologue_struct(
    context: LoweringContext, prologue: Prologue | View, lanes: Lanes, **constants: int
) -> Struct:
    prologue = as_prologue(prologue)
    writer = StructWriter(context, prologue.shape, lanes)
    reading = writer.reading(prologue.operands)
    computing = writer.computing_prologue(prologue)
    members = writer.members | {name: Constant(value) for name, value in constants.items()}
    return Struct(members, f"{reading}\n{computing}")
