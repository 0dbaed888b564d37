"""The functions of `backends.formula`, as vector code."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from backends.cpu import bfloat16
from backends.cpu.builder import Builder
from backends.cpu.values import DOUBLE, FLOAT, INT32, Float, Mask, call_external
from backends.formula import Function

_LOG_2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


def _polynomial(x: Float, coefficients: list[float]) -> Float:
    """Coefficients go from the constant term up."""
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _exponential_parts(x: Float) -> tuple[Float, Float, Float]:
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
    return series, (first << 23).reinterpret(FLOAT), ((biased - first) << 23).reinterpret(FLOAT)


def _exp(x: Float) -> Float:
    if x.element is DOUBLE:
        return x.intrinsic("exp")
    series, first, second = _exponential_parts(x)
    return (series + 1) * first * second


def _tanh(x: Float) -> Float:
    if x.element is DOUBLE:
        return x.intrinsic("tanh")
    series, first, second = _exponential_parts(x.intrinsic("fabs") * -2)
    scale = first * second
    less_one = series.multiply_add(scale, scale - 1)  # exp(-2|x|) - 1, with no cancellation near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def _erf(x: Float) -> Float:
    if x.element is DOUBLE:
        return _for_each_lane("erf", x)  # LLVM has no intrinsic for it
    near_zero = x * _approximated(x * x, lambda y: math.erf(y**0.5) / y**0.5, (0, 1), degree=6)
    # Beyond 1, erf is 1 - exp(log(erfc)), and that logarithm is smooth. From 4 on, erf rounds to 1.
    size = x.intrinsic("fabs")
    logarithm = _approximated(size.minimum(4), lambda y: math.log(math.erfc(y)), (1, 4), degree=9)
    return (size > 1).choose((-_exp(logarithm) + 1).intrinsic("copysign", x), near_zero)


def _approximated(
    x: Float, function: Callable[[float], float], interval: tuple[float, float], degree: int
) -> Float:
    """By Chebyshev interpolation, expanded around the interval's start."""
    start, stop = interval
    shifted = np.vectorize(lambda y: function(start + y))
    series = Chebyshev.interpolate(shifted, degree, (0, stop - start))
    return _polynomial(x - start, list(map(float, series.convert(kind=Polynomial).coef)))


def _for_each_lane(name: str, x: Float) -> Float:
    """Calls a function of the C library."""
    result = x.raw
    for lane in range(x.raw.type.count):
        value = call_external(x.builder, name, x.element.raw, [x.lane(lane).raw])
        result = x.builder.insert_element(result, value, INT32(lane))
    return Float(x.builder, result)


def _as_number(condition: Mask, like: Float) -> Float:
    return condition.choose(like.constant(1), 0)


_FUNCTIONS: dict[Function, Callable[..., Float]] = {
    Function.COPY: lambda x: x,
    Function.ADD: Float.__add__,
    Function.SUBTRACT: Float.__sub__,
    Function.MULTIPLY: Float.__mul__,
    Function.DIVIDE: Float.__truediv__,
    Function.POWER: lambda x, y: x.intrinsic("pow", y),
    Function.MAXIMUM: Float.maximum,
    Function.MINIMUM: Float.minimum,
    Function.NEGATE: Float.__neg__,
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


def apply(code: Builder, function: Function, operands: list[Float]) -> Float:
    if function is Function.ROUND_TO_BFLOAT16:
        return bfloat16.rounded(code, *operands)
    return _FUNCTIONS[function](*operands)
