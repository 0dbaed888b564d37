"""LLVM values with Python's operators, so that kernels read as the loops they are.

Float operations carry no fast-math flags, so each is rounded as written. Whether LLVM would fuse
a product into a sum depends on the product's other uses, which differ from kernel to kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)
INT32 = ir.IntType(32)
BOOLEAN = ir.IntType(1)
POINTER = ir.PointerType()
DOUBLE = ir.DoubleType()
ELEMENTS = {"float32": ir.FloatType(), "float64": DOUBLE}


def element_of(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _mangled(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_mangled(kind.element)}"
    return "p0" if kind == POINTER else str(kind.intrinsic_name)


def call_external(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [argument.type for argument in arguments]), name
    )
    return builder.call(function, arguments)


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or vector of integers or floats. Scalars and Python numbers broadcast."""

    builder: Any
    raw: Any

    @property
    def lanes(self) -> int | None:
        return self.raw.type.count if isinstance(self.raw.type, ir.VectorType) else None

    @property
    def is_float(self) -> bool:
        return not isinstance(element_of(self.raw.type), ir.IntType)

    def _new(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def _like(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def constant(self, number: float) -> Value:
        """A number of this value's type."""
        number = float(number) if self.is_float else number
        return self._new(
            ir.Constant(self.raw.type, [number] * self.lanes if self.lanes else number)
        )

    def splat(self, lanes: int | None) -> Value:
        if self.lanes == lanes:
            return self
        blank = ir.Constant(ir.VectorType(self.raw.type, lanes), ir.Undefined)
        first = self.builder.insert_element(blank, self.raw, INT32(0))
        return self._new(
            self.builder.shuffle_vector(first, blank, ir.VectorType(INT32, lanes)(None))
        )

    def lane(self, index: int) -> Value:
        return self._new(self.builder.extract_element(self.raw, INT32(index)))

    def to(self, element: Any) -> Value:
        """The same numbers as another element type."""
        own = element_of(self.raw.type)
        if own == element:
            return self
        if self.is_float and isinstance(element, ir.IntType):
            cast = "fptosi"
        elif self.is_float:
            cast = "fpext" if element == DOUBLE else "fptrunc"
        elif isinstance(element, ir.IntType):
            cast = "zext" if element.width > own.width else "trunc"
        else:
            cast = "uitofp" if own == BOOLEAN else "sitofp"
        return self._new(getattr(self.builder, cast)(self.raw, self._like(element)))

    def reinterpret(self, element: Any) -> Value:
        return self._new(self.builder.bitcast(self.raw, self._like(element)))

    def _pair(self, other: Number) -> tuple[Any, Any]:
        if not isinstance(other, Value):
            return self.raw, self.constant(other).raw
        lanes = self.lanes or other.lanes
        return self.splat(lanes).raw, other.splat(lanes).raw

    def _arithmetic(self, on_integers: str, on_floats: str, other: Number) -> Value:
        operation = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self._new(operation(*self._pair(other)))

    def _compare(self, relation: str, other: Number) -> Value:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._new(compare(relation, *self._pair(other)))

    def __add__(self, other: Number) -> Value:
        return self._arithmetic("add", "fadd", other)

    def __sub__(self, other: Number) -> Value:
        return self._arithmetic("sub", "fsub", other)

    def __mul__(self, other: Number) -> Value:
        return self._arithmetic("mul", "fmul", other)

    def multiply_add(self, factor: Number, addend: Number) -> Value:
        """self * factor + addend, in one instruction and one rounding if the processor has FMA."""
        return self.intrinsic("fmuladd", *(self._new(self._pair(x)[1]) for x in (factor, addend)))

    def __truediv__(self, other: Number) -> Value:
        return self._new(self.builder.fdiv(*self._pair(other)))

    def __floordiv__(self, other: Number) -> Value:
        """For integers that are not negative, like %."""
        return self._new(self.builder.udiv(*self._pair(other)))

    def __mod__(self, other: Number) -> Value:
        return self._new(self.builder.urem(*self._pair(other)))

    def __neg__(self) -> Value:
        return self._new((self.builder.fneg if self.is_float else self.builder.neg)(self.raw))

    def __and__(self, other: Number) -> Value:
        return self._new(self.builder.and_(*self._pair(other)))

    def __or__(self, other: Number) -> Value:
        return self._new(self.builder.or_(*self._pair(other)))

    def __xor__(self, other: Number) -> Value:
        return self._new(self.builder.xor(*self._pair(other)))

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Number) -> Value:
        return self._new(self.builder.shl(*self._pair(other)))

    def __rshift__(self, other: Number) -> Value:
        return self._new(self.builder.lshr(*self._pair(other)))

    def __lt__(self, other: Number) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Number) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Number) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Number) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Number) -> Value:
        return self._compare("==", other)

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def beats(self, highest: Value) -> Value:
        """Whether it replaces the highest so far, in a search for the first maximum or NaN."""
        return ~((highest >= self) | highest.is_nan())

    def choose(self, if_true: Value, if_false: Number) -> Value:
        return self._new(self.builder.select(self.raw, *if_true._pair(if_false)))

    def minimum(self, other: Number) -> Value:
        """NaN if either is, like `maximum`."""
        return self._unless_beaten(self >= other, other)

    def maximum(self, other: Number) -> Value:
        return self._unless_beaten(self <= other, other)

    def _unless_beaten(self, is_beaten: Value, other: Number) -> Value:
        """Only `other` needs a test for NaN, and that mostly stays the same through a loop."""
        rival = self._new(self._pair(other)[1])
        result = is_beaten.choose(rival, self)
        return rival.is_nan().choose(rival, result) if self.is_float else result

    def ceiling_division(self, step: Number) -> Value:
        return (self + step - 1) // step

    def intrinsic(self, name: str, *others: Value) -> Value:
        kind, arguments = self.raw.type, [value.raw for value in (self, *others)]
        return self._new(
            call_external(self.builder, f"llvm.{name}.{_mangled(kind)}", kind, arguments)
        )

    def sum_of_lanes(self) -> Value:
        """In every lane, like `maximum_of_lanes`."""
        return self._butterfly(Value.__add__)

    def maximum_of_lanes(self) -> Value:
        return self._butterfly(Value.maximum)

    def _butterfly(self, combine: Callable[[Value, Value], Value]) -> Value:
        total, lanes = self, self.raw.type.count
        for level in range(lanes.bit_length() - 1):
            partners = [lane ^ 1 << level for lane in range(lanes)]
            total = combine(total, total.shuffled(total, partners))
        return total

    def shuffled(self, other: Value, lanes: list[int]) -> Value:
        """The other's lanes are numbered on from this one's."""
        picks = ir.VectorType(INT32, len(lanes))(lanes)
        return self._new(self.builder.shuffle_vector(self.raw, other.raw, picks))


Number = Value | int | float


def transposed_square(rows: list[Value]) -> list[Value]:
    """Each round interleaves the upper rows with the lower, which moves one bit of the index."""
    size, half = len(rows), len(rows) // 2
    picks = [lane // 2 + lane % 2 * size for lane in range(2 * size)]
    for _ in range(size.bit_length() - 1):
        rows = [
            upper.shuffled(lower, part)
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for part in (picks[:size], picks[size:])
        ]
    return rows


def lane_numbers(builder: Any, lanes: int, element: Any = WORD) -> Value:
    return Value(builder, ir.VectorType(element, lanes)(list(range(lanes))))


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address of elements. Vector accesses touch only the lanes of `mask`, if one is given."""

    builder: Any
    raw: Any
    element: Any

    def __add__(self, count: Value | int) -> Pointer:
        index = count.raw if isinstance(count, Value) else WORD(count)
        raw = self.builder.gep(self.raw, [index], source_etype=self.element)
        return Pointer(self.builder, raw, self.element)

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + index).raw, typ=self.element))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.builder.store(value.raw, (self + index).raw)

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.ptrtoint(self.raw, WORD))

    @property
    def _item_bytes(self) -> int:
        return 4 if self.element == ELEMENTS["float32"] else 8

    def load(self, lanes: int, mask: Value | None = None) -> Value:
        kind = ir.VectorType(self.element, lanes)
        if mask is None:
            return Value(
                self.builder, self.builder.load(self.raw, typ=kind, align=self._item_bytes)
            )
        return self._masked_read("load", self.raw, mask)

    def store(self, vector: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.builder.store(vector.raw, self.raw, align=self._item_bytes)
        else:
            self._masked_write("store", vector, self.raw, mask)

    def gather(self, stride: Value, lanes: int, mask: Value | None = None) -> Value:
        return self._masked_read("gather", *self._spread(stride, lanes, mask))

    def scatter(self, stride: Value, vector: Value, mask: Value | None = None) -> None:
        self._masked_write("scatter", vector, *self._spread(stride, vector.raw.type.count, mask))

    def prefetch(self, cache_level: int = 2) -> None:
        read, locality, data = INT32(0), INT32(4 - cache_level), INT32(1)
        arguments = [self.raw, read, locality, data]
        call_external(self.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)

    def _spread(self, stride: Value, lanes: int, mask: Value | None) -> tuple[Any, Value]:
        """`stride` is the step from lane to lane or, if a vector, the offset of each."""
        offsets = stride if stride.lanes else lane_numbers(self.builder, lanes) * stride
        addresses = offsets * self._item_bytes + self.address
        pointers = self.builder.inttoptr(addresses.raw, ir.VectorType(POINTER, lanes))
        return pointers, mask or Value(self.builder, ir.VectorType(BOOLEAN, lanes)([1] * lanes))

    def _masked_read(self, name: str, where: Any, mask: Value) -> Value:
        kind = ir.VectorType(self.element, mask.lanes)
        full_name = f"llvm.masked.{name}.{_mangled(kind)}.{_mangled(where.type)}"
        arguments = [where, INT32(self._item_bytes), mask.raw, kind(None)]
        return Value(self.builder, call_external(self.builder, full_name, kind, arguments))

    def _masked_write(self, name: str, vector: Value, where: Any, mask: Value) -> None:
        full_name = f"llvm.masked.{name}.{_mangled(vector.raw.type)}.{_mangled(where.type)}"
        arguments = [vector.raw, where, INT32(self._item_bytes), mask.raw]
        call_external(self.builder, full_name, ir.VoidType(), arguments)
