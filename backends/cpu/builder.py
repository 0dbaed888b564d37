"""Builds one kernel: a function of 64-bit words that returns nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from backends.cpu.target import Target
from backends.cpu.values import ELEMENTS, INT32, POINTER, WORD, Pointer, Value, lane_numbers

ENTRY = "kernel"
WORD_BYTES = 8

R = TypeVar("R", bound=tuple[Any, ...])


class Variable:
    """A value that a loop carries. LLVM keeps it in a register."""

    def __init__(self, slot: Any, initial: Value) -> None:
        self._slot, self._builder = slot, initial.builder
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


class Builder:
    def __init__(self, target: Target, dtype: str, arity: int) -> None:
        self.target, self.element, self.lanes = target, ELEMENTS[dtype], target.lanes(dtype)
        self.item_bytes = target.vector_bytes // self.lanes
        self.module = ir.Module()
        self.module.triple = target.triple
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [WORD] * arity), ENTRY)
        function.attributes.add("nounwind")
        self._allocations = ir.IRBuilder(function.append_basic_block())
        self._first_block = function.append_basic_block()
        self.raw = ir.IRBuilder(self._first_block)
        self.arguments = [Value(self.raw, argument) for argument in function.args]

    def finish(self) -> str:
        self._allocations.branch(self._first_block)
        self.raw.ret_void()
        return str(self.module)

    def word(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self.raw, WORD(number))

    def vector(self, number: float) -> Value:
        return Value(
            self.raw, ir.VectorType(self.element, self.lanes)([float(number)] * self.lanes)
        )

    def first_lanes(self, count: Value) -> Value:
        """A mask of the lanes below `count`."""
        return lane_numbers(self.raw, self.lanes, INT32) < count.minimum(self.lanes).to(INT32)

    def pointer(self, address: Value, element: Any = None) -> Pointer:
        return Pointer(self.raw, self.raw.inttoptr(address.raw, POINTER), element or self.element)

    def words(self, address: Value) -> Pointer:
        return self.pointer(address, WORD)

    def record(self, kind: Callable[..., R], address: Value, index: Value | int = 0) -> R:
        """Loads one of the named tuples that `records` laid out at `address`."""
        fields = len(kind._fields)  # type: ignore[attr-defined]
        words = self.words(address) + self.word(index) * fields
        return kind(*(words[field] for field in range(fields)))

    def variable(self, initial: Value) -> Variable:
        return Variable(self._allocations.alloca(initial.raw.type), initial)

    def local_words(self, count: int) -> Pointer:
        """On the stack, and not cleared."""
        raw = self._allocations.alloca(WORD, size=count)
        return self.words(Value(self.raw, self.raw.ptrtoint(raw, WORD)))

    def call(self, address: Value, *arguments: Value | int) -> None:
        """Calls another kernel."""
        signature = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
        function = self.raw.inttoptr(address.raw, signature.as_pointer())
        self.raw.call(function, [self.word(argument).raw for argument in arguments])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.raw.if_then(condition.raw):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.raw.append_basic_block() for _ in range(3))
        self.raw.branch(test)
        self.raw.position_at_end(test)
        self.raw.cbranch(condition().raw, body, after)
        self.raw.position_at_end(body)
        yield
        self.raw.branch(test)
        self.raw.position_at_end(after)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter, stop = self.variable(self._opaque(start)), self._opaque(stop)
        with self.repeat_while(lambda: counter.value < stop):
            yield counter.value
            counter.value += step

    def _opaque(self, bound: Value | int) -> Value:
        """LLVM would work out a bound again in every iteration, if it could see how it was made."""
        if isinstance(bound, int):
            return self.word(bound)
        signature = ir.FunctionType(WORD, [WORD])
        return Value(self.raw, self.raw.asm(signature, "", "=r,0", [bound.raw], side_effect=False))

    def scheduling_barrier(self, vector: Variable) -> None:
        """Has the vector worked out before any later load.

        LLVM might otherwise move all the loads of a loop to its top, and run out of registers.
        """
        value, register = vector.value.raw, "v" if self.target.is_x86 else "w"
        signature = ir.FunctionType(value.type, [value.type])
        constraints = f"={register},0,~{{memory}}"
        vector.value = Value(self.raw, self.raw.asm(signature, "", constraints, [value], True))

    def for_vectors(self, count: Value, body: Callable[[Value, Value | None], None]) -> None:
        """Calls `body(start, mask)` for whole vectors, and with a mask for what is left."""
        whole = count & -self.lanes
        with self.loop(0, whole, self.lanes) as start:
            body(start, None)
        with self.when(whole < count):
            body(whole, self.first_lanes(count - whole))


def thread_range(count: Value, thread: Value, threads: Value) -> tuple[Value, Value]:
    """The range of `count` jobs that a thread takes. It is fixed, so results repeat exactly."""
    return count * thread // threads, count * (thread + 1) // threads


class Kernel(ABC):
    """A frozen dataclass that says what to generate. Equal ones share their machine code.

    Its repr names it in the cache on disk, and so must show every field.
    """

    dtype: str

    @property
    def arity(self) -> int:
        """By default a kernel is launched, with (record, thread, threads)."""
        return 3

    @abstractmethod
    def emit(self, code: Builder) -> None: ...

    def source(self, target: Target) -> str:
        code = Builder(target, self.dtype, self.arity)
        self.emit(code)
        return code.finish()
