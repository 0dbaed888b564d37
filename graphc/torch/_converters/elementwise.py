"""Arithmetic, comparisons, activations and casts, with PyTorch's gradients at ties and kinks."""

import math
from collections.abc import Callable
from typing import Any

import torch

from graphc._composites import activations
from graphc._composites import math as composites
from graphc._ir.graph import Node
from graphc._ir.primitives import elementwise
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.custom import with_gradient, without_gradient
from graphc._ir.primitives.elementwise import (
    absolute,
    add,
    broadcast,
    divide,
    equal,
    exp,
    greater,
    greater_equal,
    log,
    maximum,
    minimum,
    multiply,
    negate,
    power,
    select,
    sqrt,
    subtract,
    tanh,
)
from graphc._ir.types import COMPUTE_DTYPES
from graphc.torch._converters.table import Site, compute_dtype, converts, require, stored_dtype
from graphc.torch._trace import Value

Term = Node | float

_FLOAT64_INTEGERS = 2**53  # float64 holds every integer up to this one


def _define(function: Callable[..., Node], *names: str) -> None:
    """For an operator whose arguments are all terms or numbers, and whose result is a float."""

    def converter(site: Site, *arguments: Any) -> Node:
        require(site.result.dtype.is_floating_point, "it computes with integers")
        return function(*site.terms(*arguments))

    converts(*names)(converter)


def _scaled(x: Term, factor: float) -> Term:
    if factor == 1:
        return x
    return multiply(x, factor) if isinstance(x, Node) else x * factor


def _divide(x: Term, y: Term, rounding: str | None = None) -> Node:
    require(rounding is None, "it rounds a quotient")
    return divide(x, y)


def _power(x: Term, exponent: Term) -> Node:
    if not isinstance(x, Node):
        require(x > 0, "its base is not positive")
        return power(x, exponent)
    require(not isinstance(exponent, Node), "its base and its exponent are both tensors")
    exact: dict[Term, Callable[[], Node]] = {
        0: lambda: elementwise.full(1, like=x),
        1: lambda: x,
        2: lambda: multiply(x, x),
        3: lambda: multiply(multiply(x, x), x),
        0.5: lambda: sqrt(x),
        -0.5: lambda: divide(1, sqrt(x)),
        -1: lambda: divide(1, x),
        -2: lambda: divide(1, multiply(x, x)),
    }
    return exact.get(exponent, lambda: power(x, exponent))()


def _sharing_ties(extreme: Callable[..., Node]) -> Callable[[Node, Node], Node]:
    """Equal operands get half of the gradient each."""

    def function(x: Node, y: Node) -> Node:
        return select(equal(x, y), add(multiply(x, 0.5), multiply(y, 0.5)), extreme(x, y))

    return function


def _clamp(x: Node, low: Term | None = None, high: Term | None = None) -> Node:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@converts("clamp.Tensor")
def _clamp_by_tensors(site: Site, x: Node, low: Node | None, high: Node | None) -> Node:
    bounds = site.operation.operands[1:]
    require(not any(bound.requires_grad for bound in bounds), "its bounds have gradients")
    return _clamp(*site.terms(x, low, high))


def _hardtanh(x: Node, low: float, high: float) -> Node:
    """Unlike `clamp`, it has no gradient at its bounds."""

    def gradient(head: Node, y: Node, _: Node) -> Node:
        return select(greater(y, low), select(greater(high, y), head, 0), 0)

    return with_gradient(_clamp(x, low, high), gradient, x)


def _hardsigmoid(x: Node) -> Node:
    return divide(_hardtanh(add(x, 3), 0, 6), 6)


def _gelu(x: Node, approximation: str) -> Node:
    if approximation == "none":
        return activations.gelu(x)
    cubic = multiply(x, add(multiply(multiply(x, x), 0.044715), 1))
    return multiply(multiply(x, 0.5), add(tanh(multiply(cubic, math.sqrt(2 / math.pi))), 1))


def _softplus(x: Node, beta: float, threshold: float) -> Node:
    scaled = multiply(x, beta)
    return select(greater(scaled, threshold), x, divide(activations.softplus(scaled), beta))


def _elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    below = composites.expm1(multiply(minimum(x, 0), input_scale))
    return select(greater(x, 0), multiply(x, scale), multiply(below, alpha * scale))


def _round(x: Node) -> Node:
    """Halves go to the even neighbour."""
    is_half = equal(subtract(x, elementwise.floor(x)), 0.5)
    even = multiply(composites.rounded(multiply(x, 0.5)), 2)
    return without_gradient(select(is_half, even, composites.rounded(x)))


_define(lambda x, y, alpha: add(x, _scaled(y, alpha)), "add.Tensor", "add.Scalar")
_define(lambda x, y, alpha: subtract(x, _scaled(y, alpha)), "sub.Tensor", "sub.Scalar")
_define(lambda x, y, alpha: subtract(y, _scaled(x, alpha)), "rsub.Tensor", "rsub.Scalar")
_define(_divide, "div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
_define(_power, "pow.Tensor_Scalar", "pow.Scalar")
_define(lambda x, y, z, factor: add(x, _scaled(multiply(y, z), factor)), "addcmul")
_define(lambda x, y, z, factor: add(x, _scaled(divide(y, z), factor)), "addcdiv")
_define(lambda x, y, share: add(x, multiply(subtract(y, x), share)), "lerp.Scalar", "lerp.Tensor")
_define(_sharing_ties(maximum), "maximum")
_define(_sharing_ties(minimum), "minimum")
_define(_clamp, "clamp", "clamp_min")
_define(lambda x, high: _clamp(x, None, high), "clamp_max")
_define(negate, "neg")
_define(absolute, "abs")
_define(composites.sign, "sign", "sgn")
_define(elementwise.floor, "floor")
_define(composites.ceiling, "ceil")
_define(composites.truncated, "trunc")
_define(_round, "round")
_define(lambda x: divide(1, x), "reciprocal")
_define(sqrt, "sqrt")
_define(lambda x: divide(1, sqrt(x)), "rsqrt")
_define(exp, "exp")
_define(lambda x: power(2, x), "exp2")
_define(composites.expm1, "expm1")
_define(log, "log")
_define(lambda x: divide(log(x), math.log(2)), "log2")
_define(lambda x: divide(log(x), math.log(10)), "log10")
_define(composites.log1p, "log1p")
_define(elementwise.sin, "sin")
_define(elementwise.cos, "cos")
_define(lambda x: divide(elementwise.sin(x), elementwise.cos(x)), "tan")
_define(composites.arcsin, "asin")
_define(composites.arccos, "acos")
_define(elementwise.arctan, "atan")
_define(composites.sinh, "sinh")
_define(composites.cosh, "cosh")
_define(tanh, "tanh")
_define(composites.arcsinh, "asinh")
_define(composites.arccosh, "acosh")
_define(composites.arctanh, "atanh")
_define(elementwise.erf, "erf")
_define(activations.relu, "relu")
_define(activations.sigmoid, "sigmoid")
_define(activations.leaky_relu, "leaky_relu", "_prelu_kernel")
_define(lambda x: multiply(x, activations.sigmoid(x)), "silu")
_define(lambda x: multiply(x, tanh(activations.softplus(x))), "mish")
_define(lambda x: negate(activations.softplus(negate(x))), "log_sigmoid_forward")
_define(_gelu, "gelu")
_define(_softplus, "softplus")
_define(_elu, "elu")
_define(_hardtanh, "hardtanh")
_define(_hardsigmoid, "hardsigmoid")
_define(lambda x: multiply(x, _hardsigmoid(x)), "hardswish")
_define(lambda x, bound, number: select(greater_equal(bound, x), number, x), "threshold")


@converts("mul.Tensor", "mul.Scalar")
def _multiply(site: Site, x: Term, y: Term) -> Node:
    """Of masks too, as in `isfinite`."""
    return multiply(*site.terms(x, y))


@converts("where.self")
def _where(site: Site, condition: Node, x: Node, y: Node) -> Node:
    return select(*site.terms(condition, x, y))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def _masked_fill(site: Site, x: Node, mask: Node, fill: Term) -> Node:
    is_bool = site.result.dtype is torch.bool and not isinstance(fill, Node)
    return select(*site.terms(mask, bool(fill) if is_bool else fill, x))


def _compare(function: Callable[[Term, Term], Node], name: str) -> None:
    def converter(site: Site, x: Node, y: Term) -> Node:
        operands = site.operation.arguments
        common = torch.result_type(*(_example(z) if isinstance(z, Value) else z for z in operands))
        if not isinstance(y, Node):
            y = torch.tensor(y, dtype=common).item() if common.is_floating_point else y
        dtype = compute_dtype(common)
        if dtype not in COMPUTE_DTYPES:  # an integer that float64 rounds is still beyond the number
            require(not isinstance(y, Node) and _is_exact(y, common), "it compares integers")
            dtype = "float64"
        return function(*site.terms(x, y, dtype=dtype))

    converts(f"{name}.Tensor", f"{name}.Scalar")(converter)


def _is_exact(number: float, dtype: torch.dtype) -> bool:
    """Whether it keeps its value both in this type of integer and in float64."""
    return abs(number) < _FLOAT64_INTEGERS if dtype is torch.int64 else 0 <= number < 2**7


def _example(value: Value) -> torch.Tensor:
    """Has what type promotion looks at."""
    return torch.empty((0,) * bool(value.metadata.shape), dtype=value.metadata.dtype, device="cpu")


_compare(equal, "eq")
_compare(lambda x, y: subtract(1, equal(x, y)), "ne")
_compare(greater, "gt")
_compare(greater_equal, "ge")
_compare(lambda x, y: greater(y, x), "lt")
_compare(lambda x, y: greater_equal(y, x), "le")


def as_boolean(x: Node, value: Value) -> Node:
    floats = x if x.dtype in COMPUTE_DTYPES else convert(x, "float32")
    return floats if value.metadata.dtype is torch.bool else composites.is_nonzero(floats)


def _define_logic(function: Callable[..., Node], *names: str) -> None:
    def converter(site: Site, *operands: Node) -> Node:
        require(site.result.dtype is torch.bool, "it computes with integers")
        require(len(operands) == len(site.operation.operands), "it takes a number")
        return function(*site.terms(*map(as_boolean, operands, site.operation.operands)))

    converts(*names)(converter)


_define_logic(lambda x: subtract(1, x), "logical_not", "bitwise_not")
_define_logic(minimum, "logical_and", "bitwise_and.Tensor")
_define_logic(maximum, "logical_or", "bitwise_or.Tensor")
_define_logic(lambda x, y: subtract(1, equal(x, y)), "logical_xor", "bitwise_xor.Tensor")


@converts("isnan")
def _isnan(site: Site, x: Node) -> Node:
    require(x.dtype in COMPUTE_DTYPES, "it takes integers")
    return subtract(1, equal(x, x))


@converts("isinf")
def _isinf(site: Site, x: Node) -> Node:
    require(x.dtype in COMPUTE_DTYPES, "it takes integers")
    return equal(absolute(x), math.inf)


@converts("_to_copy")
def _cast(site: Site, x: Node, *_: object) -> Node:
    source, dtype = site.operation.operands[-1], site.result.dtype
    if dtype is torch.bool:
        return as_boolean(x, source)
    is_rounded = site.rounds_casts and dtype is not source.metadata.dtype
    return convert(x, stored_dtype(dtype) if is_rounded else compute_dtype(dtype))


@converts("copy", "fill.Tensor")
def _copy(site: Site, _: Node, source: Node, *__: object) -> Node:
    return _cast(site, source)


@converts("filled", "fill.Scalar", "zero")
def _fill(site: Site, _: object, number: float = 0) -> Node:
    if site.result.dtype is torch.bool:
        return site.filled(bool(number))
    return site.filled(number)


@converts("with_data")
def _with_data(site: Site, old: Node, new: Node) -> Node:
    return with_gradient(broadcast(new, old.shape), lambda head, *_: head, old)
