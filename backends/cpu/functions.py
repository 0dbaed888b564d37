"""The functions of `backends.formula`, as vector code."""

import math
from collections.abc import Callable, Sequence

from backends.cpu import bfloat16
from backends.cpu.builder import Builder
from backends.cpu.values import DOUBLE, FLOAT, INT32, WORD, Float, Mask, call_external
from backends.formula import Function

_LOG_2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_MANTISSA_BITS, _BIAS = 52, 1023  # of float64

# A minimax fit of erf(x) / sqrt(1 - erf(x) ** 2) / x - 1 in powers of x * x, weighted by its effect
# on erf. From the limit on, erf rounds to 1.
_ERF_COEFFICIENTS = (
    *(0.12837917, 0.34222227, 0.08045997, 0.012646125, 0.0013885463),
    *(1.4056046e-4, 8.175633e-6, 1.7085545e-6, -1.0545608e-7, 1.2453052e-8),
)
_ERF_LIMIT = 4.5


def _polynomial(x: Float, coefficients: Sequence[float]) -> Float:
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
    """As t / sqrt(1 + t * t), which damps the errors of t as it nears 1."""
    if x.element is DOUBLE:
        return _for_each_lane("erf", x)  # LLVM has no intrinsic for it
    x = x.minimum(_ERF_LIMIT).maximum(-_ERF_LIMIT)
    t = x.multiply_add(_polynomial(x * x, _ERF_COEFFICIENTS), x)
    return t / t.multiply_add(t, 1).intrinsic("sqrt")


def _wide_log(x: Float) -> Float:
    """Of the size of a float32, in float64 and to 13 digits. There no float32 is subnormal."""
    size = x.intrinsic("fabs").to(DOUBLE)
    # size = mantissa * 2 ** exponent, with the mantissa between sqrt(0.5) and sqrt(2)
    biased = (size * math.sqrt(2)).reinterpret(WORD) >> _MANTISSA_BITS
    mantissa = (size.reinterpret(WORD) - ((biased - _BIAS) << _MANTISSA_BITS)).reinterpret(DOUBLE)
    exponent = (biased.to(INT32) - _BIAS).to(DOUBLE)
    ratio = (mantissa - 1) / (mantissa + 1)
    twice_arctanh = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 17, 2)])
    finite = exponent.multiply_add(math.log(2), twice_arctanh)
    return size.equals(0).choose(size.constant(-math.inf), (size < math.inf).choose(finite, size))


def _log(x: Float) -> Float:
    if x.element is DOUBLE:
        return x.intrinsic("log")
    return (x < 0).choose(x.constant(math.nan), _wide_log(x).to(FLOAT))


def _power(x: Float, y: Float) -> Float:
    """With the special cases of C. In float64 exact results, such as 3 ** 2, stay exact."""
    if x.element is DOUBLE:
        return x.intrinsic("pow", y)
    logarithm = (_wide_log(x) * y.to(DOUBLE)).minimum(200).maximum(-200)
    shifted = logarithm.multiply_add(1 / math.log(2), 1.5 * 2**_MANTISSA_BITS)
    rest = (shifted - 1.5 * 2**_MANTISSA_BITS).multiply_add(-math.log(2), logarithm)
    scale = ((shifted.reinterpret(WORD) + _BIAS) << _MANTISSA_BITS).reinterpret(DOUBLE)
    size = (_polynomial(rest, [1 / math.factorial(n) for n in range(11)]) * scale).to(FLOAT)

    is_whole, is_even = (each.intrinsic("floor").equals(each) for each in (y, y * 0.5))
    signed = (is_whole & ~is_even).choose(size.intrinsic("copysign", x), size)
    result = ((x < 0) & (x > -math.inf) & ~is_whole).choose(x.constant(math.nan), signed)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & is_even & is_whole)
    return is_one.choose(x.constant(1), result)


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
    Function.POWER: _power,
    Function.MAXIMUM: Float.maximum,
    Function.MINIMUM: Float.minimum,
    Function.NEGATE: Float.__neg__,
    Function.ABSOLUTE: lambda x: x.intrinsic("fabs"),
    Function.FLOOR: lambda x: x.intrinsic("floor"),
    Function.SQRT: lambda x: x.intrinsic("sqrt"),
    Function.EXP: _exp,
    Function.LOG: _log,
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
