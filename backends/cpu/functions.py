"""The formula language as vector code."""

import math
from collections.abc import Callable

from backends.cpu.values import DOUBLE, INT32, Value, call_external, element_of
from backends.formula import Function

_LOG_2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Coefficients go from the constant term up."""
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _exponential_parts(x: Value) -> tuple[Value, Value, Value]:
    """(p, a, b) in float32 with exp(x) = (1 + p) * a * b.

    The power of two comes in halves so that overflow and underflow round as they should.
    """
    x = x.minimum(89).maximum(-104)
    # The addition leaves the rounded exponent in the low bits.
    shifted = x.multiply_add(1 / math.log(2), 1.5 * 2**23)
    exponent = shifted - 1.5 * 2**23
    rest = exponent.multiply_add(-_LOG_2_LOW, exponent.multiply_add(-_LOG_2_HIGH, x))
    series = rest * _polynomial(rest, [1 / math.factorial(power) for power in range(1, 8)])
    biased = shifted.reinterpret(INT32) - (0x4B400000 - 2 * 127)
    first = biased >> 1
    element = element_of(x.raw.type)
    return series, (first << 23).reinterpret(element), ((biased - first) << 23).reinterpret(element)


def _exp(x: Value) -> Value:
    if element_of(x.raw.type) == DOUBLE:
        return x.intrinsic("exp")
    series, first, second = _exponential_parts(x)
    return (series + 1) * first * second


def _tanh(x: Value) -> Value:
    if element_of(x.raw.type) == DOUBLE:
        return x.intrinsic("tanh")
    series, first, second = _exponential_parts(x.intrinsic("fabs") * -2)
    scale = first * second
    less_one = series.multiply_add(scale, scale - 1)  # exp(-2|x|) - 1, with no cancellation near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def _erf(x: Value) -> Value:
    """LLVM has no intrinsic for it, so this calls the C library for each lane."""
    element, result = element_of(x.raw.type), x.raw
    for lane in range(x.raw.type.count):
        name = "erf" if element == DOUBLE else "erff"
        value = call_external(x.builder, name, element, [x.lane(lane).raw])
        result = x.builder.insert_element(result, value, INT32(lane))
    return Value(x.builder, result)


def _as_number(condition: Value, like: Value) -> Value:
    return condition.choose(like.constant(1), 0)


_FUNCTIONS: dict[Function, Callable[..., Value]] = {
    Function.COPY: lambda x: x,
    Function.ADD: Value.__add__,
    Function.SUBTRACT: Value.__sub__,
    Function.MULTIPLY: Value.__mul__,
    Function.DIVIDE: Value.__truediv__,
    Function.POWER: lambda x, y: x.intrinsic("pow", y),
    Function.MAXIMUM: Value.maximum,
    Function.MINIMUM: Value.minimum,
    Function.NEGATE: Value.__neg__,
    Function.ABSOLUTE: lambda x: x.intrinsic("fabs"),
    Function.FLOOR: lambda x: x.intrinsic("floor"),
    Function.SQRT: lambda x: x.intrinsic("sqrt"),
    Function.EXP: _exp,
    Function.LOG: lambda x: x.intrinsic("log"),
    Function.TANH: _tanh,
    Function.SIN: lambda x: x.intrinsic("sin"),
    Function.COS: lambda x: x.intrinsic("cos"),
    Function.ARCTAN: lambda x: x.intrinsic("atan"),
    Function.ERF: _erf,
    Function.GREATER: lambda x, y: _as_number(x > y, x),
    Function.GREATER_EQUAL: lambda x, y: _as_number(x >= y, x),
    Function.EQUAL: lambda x, y: _as_number(x.equals(y), x),
    Function.SELECT: lambda condition, x, y: condition.equals(0).choose(y, x),
}


def apply(function: Function, operands: list[Value]) -> Value:
    return _FUNCTIONS[function](*operands)
