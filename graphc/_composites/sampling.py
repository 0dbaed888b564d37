"""Random variates, from the counter-based uniform numbers.

A variate depends only on the run's seed, a stream and its index, so a kernel that recomputes or
tiles it draws the same one. Kernels have no loops that end early, so rejection takes a fixed number
of rounds: enough that all fail less often than 2 ** -24, the step between two uniform numbers.

Parameters broadcast to the sampler's shape. Those outside a distribution's domain give NaN.
"""

import math
from collections.abc import Callable
from itertools import count

from graphc._composites.math import square
from graphc._composites.padding import pad_axis
from graphc._composites.reductions import reduce_sum
from graphc._ir.graph import Graph, Node
from graphc._ir.primitives.arrangement import narrow
from graphc._ir.primitives.convert import convert
from graphc._ir.primitives.elementwise import (
    Uniform,
    absolute,
    add,
    broadcast,
    constant,
    cos,
    divide,
    equal,
    exp,
    floor,
    generate,
    greater,
    greater_equal,
    log,
    minimum,
    multiply,
    negate,
    power,
    select,
    sqrt,
    subtract,
)
from graphc._ir.types import Shape, capacity

_STEP = 2.0**-24
_STREAMS_APART = 2**20  # more than a network has layers, whose numbers are their first streams

_GAMMA_ROUNDS = 6  # each accepts at least 95%
_POISSON_ROUNDS = 13  # each accepts at least 74%
_SMALL_RATE, _SMALL_RATE_TERMS = 10, 32  # the tail beyond has less than 2 ** -24


class Sampler:
    """Gives tensors of one shape and type, each independent of those before it."""

    def __init__(self, graph: Graph, shape: Shape, dtype: str, stream: int) -> None:
        self._graph, self._shape, self._dtype = graph, shape, dtype
        self._streams = count(stream, _STREAMS_APART)

    def _coarse(self, dtype: str) -> Node:
        like = constant(0, self._graph, dtype)
        return generate(Uniform(next(self._streams)), self._shape, like)

    def _interior(self) -> Node:
        """In (0, 1), and in float64, which the tests of rejection need for large parameters."""
        return add(self._coarse("float64"), _STEP / 2)

    def unit(self) -> Node:
        """Uniform in [0, 1), with as many bits as the type has: 24, or 24 + 24 + 5."""
        first = self._coarse(self._dtype)
        if self._dtype == "float32":
            return first
        last = multiply(floor(multiply(self._coarse("float64"), 32)), _STEP / 32)
        return add(first, multiply(add(self._coarse("float64"), last), _STEP))

    def uniform(self, low: Node, high: Node) -> Node:
        return add(multiply(self.unit(), subtract(high, low)), low)

    def exponential(self, rate: Node) -> Node:
        return _defined(divide(absolute(log(subtract(1, self.unit()))), rate), rate)

    def normal(self, mean: Node, deviation: Node) -> Node:
        return add(multiply(_box_muller(subtract(1, self.unit()), self.unit()), deviation), mean)

    def gamma(self, shape: Node, scale: Node) -> Node:
        return convert(self._gamma(_wide(shape), _wide(scale)), self._dtype)

    def poisson(self, rate: Node) -> Node:
        return convert(self._poisson(_wide(rate)), self._dtype)

    def negative_binomial(self, successes: Node, probability: Node) -> Node:
        """The failures before so many successes, as a Poisson variate with a gamma rate."""
        odds = divide(subtract(1, _wide(probability)), _wide(probability))
        return self.poisson(self._gamma(_wide(successes), odds))

    def generalized_negative_binomial(self, mean: Node, dispersion: Node) -> Node:
        mean, dispersion = _wide(mean), _wide(dispersion)
        rate = self._gamma(divide(1, dispersion), multiply(mean, dispersion))
        return self.poisson(select(equal(dispersion, 0), mean, rate))

    def categorical(self, weights: Node) -> Node:
        """Positions along the last axis of `weights`, where the sampler's shape has the size 1."""
        axis, size = len(weights.shape) - 1, capacity(weights.shape[-1])
        totals = _running_totals(convert(weights, self._dtype), axis)
        total = narrow(totals, axis, size - 1, 1)
        passed = greater_equal(multiply(self.unit(), total), totals)
        return minimum(reduce_sum(passed, [axis]), size - 1)

    def _gamma(self, shape: Node, scale: Node) -> Node:
        """By Marsaglia and Tsang's method. A shape below 1 is raised by 1, and made up for."""
        is_small = greater(1, shape)
        mode = subtract(add(shape, is_small), 1 / 3)
        spread = divide(1, sqrt(multiply(mode, 9)))

        def attempt() -> tuple[Node, Node]:
            normal = _box_muller(self._interior(), self._interior())
            root = add(multiply(normal, spread), 1)
            cube = multiply(square(root), root)
            excess = multiply(add(subtract(1, cube), log(cube)), mode)  # NaN if the cube is below 0
            bound = add(multiply(square(normal), 0.5), excess)
            return greater(bound, log(self._interior())), multiply(cube, mode)

        variate = _by_rejection(attempt, _GAMMA_ROUNDS, mode)
        correction = select(is_small, power(self._interior(), divide(1, shape)), 1)
        return _defined(multiply(multiply(variate, correction), scale), minimum(shape, scale))

    def _poisson(self, rate: Node) -> Node:
        small, large = self._poisson_by_inversion(rate), self._poisson_by_rejection(rate)
        return _defined(select(greater(_SMALL_RATE, rate), small, large), rate)

    def _poisson_by_inversion(self, rate: Node) -> Node:
        rate = broadcast(rate, self._shape)  # or each term's mass would be a tensor of its own
        mass = exp(negate(rate))
        rest = subtract(self._interior(), mass)
        variate = greater(rest, 0)
        for term in range(1, _SMALL_RATE_TERMS):
            mass = multiply(mass, divide(rate, term))
            rest = subtract(rest, mass)
            variate = add(variate, greater(rest, 0))
        return variate

    def _poisson_by_rejection(self, rate: Node) -> Node:
        """By Hörmann's transformed rejection, PTRS, with his letters. It needs a rate of 10."""
        b = add(multiply(sqrt(rate), 2.53), 0.931)
        a = subtract(multiply(b, 0.02483), 0.059)
        inverse_alpha = add(divide(1.1328, subtract(b, 3.4)), 1.1239)

        def attempt() -> tuple[Node, Node]:
            u, v = subtract(self._interior(), 0.5), self._interior()
            margin = subtract(0.5, absolute(u))
            k = floor(add(multiply(add(divide(multiply(a, 2), margin), b), u), add(rate, 0.43)))
            height = divide(multiply(v, inverse_alpha), add(divide(a, square(margin)), b))
            log_mass = subtract(subtract(multiply(k, log(rate)), rate), _log_factorial(k))
            return multiply(greater_equal(k, 0), greater_equal(log_mass, log(height))), k

        return _by_rejection(attempt, _POISSON_ROUNDS, floor(rate))


def _wide(x: Node) -> Node:
    return convert(x, "float64")


def _defined(variate: Node, parameter: Node) -> Node:
    return select(greater_equal(parameter, 0), variate, math.nan)


def _box_muller(above_zero: Node, turn: Node) -> Node:
    return multiply(sqrt(multiply(log(above_zero), -2)), cos(multiply(turn, 2 * math.pi)))


def _by_rejection(attempt: Callable[[], tuple[Node, Node]], rounds: int, fallback: Node) -> Node:
    """The last candidate that is accepted, which is distributed as the first."""
    variate = fallback
    for _ in range(rounds):
        is_accepted, candidate = attempt()
        variate = select(is_accepted, candidate, variate)
    return variate


def _log_factorial(k: Node) -> Node:
    """By Stirling's series. Its error, 3e-4 at 0 and 4e-6 at 1, is where the mass is least."""
    n = add(k, 1)
    inverse = divide(1, square(n))
    series = divide(add(multiply(subtract(divide(inverse, 1260), 1 / 360), inverse), 1 / 12), n)
    leading = subtract(multiply(subtract(n, 0.5), log(n)), n)
    return add(add(leading, series), math.log(2 * math.pi) / 2)


def _running_totals(x: Node, axis: int) -> Node:
    """By adding shifted copies, twice as far each time."""
    size = capacity(x.shape[axis])
    for shift in (2**level for level in range((size - 1).bit_length())):
        earlier = narrow(x, axis, 0, size - shift)
        x = add(x, pad_axis(earlier, axis, shift, 0, "constant"))
    return x
