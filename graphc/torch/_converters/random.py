"""Random numbers. Each operation is a stream of the call's seed, so they can be drawn again."""

from graphc._ir.graph import Node
from graphc._ir.primitives.elementwise import Uniform, add, generate, greater, multiply
from graphc.torch._converters.table import Site, converts, require


def _uniform(site: Site, generator: object = None) -> Node:
    require(generator is None, "it has a generator of its own")
    return generate(Uniform(next(site.streams)), site.shape, like=site.filled(0))


@converts("rand", "rand_like")
def _rand(site: Site, *_: object) -> Node:
    require(site.result.dtype.itemsize >= 4, "its numbers could round up to 1")
    return _uniform(site)


@converts("uniform")
def _between(site: Site, _: Node, low: float, high: float, generator: object) -> Node:
    return add(multiply(_uniform(site, generator), high - low), low)


@converts("bernoulli.p", "bernoulli.Tensor")
def _bernoulli(site: Site, _: Node, probability: Node | float, generator: object) -> Node:
    return greater(*site.terms(probability), _uniform(site, generator))


@converts("bernoulli")
def _bernoulli_of(site: Site, probabilities: Node, generator: object) -> Node:
    return _bernoulli(site, probabilities, probabilities, generator)


@converts("native_dropout")
def _dropout(site: Site, x: Node, probability: float, is_training: bool | None) -> list[Node]:
    share = 1 if is_training is False else 1 - probability
    kept = greater(share, _uniform(site))
    return [multiply(x, multiply(kept, 1 / share if share else 0)), kept]
