"""Connectionist temporal classification (Graves et al., 2006), in log space.

A label of L classes becomes 2 L + 1 states: its classes, with a blank around each. At every step,
a path stays in its state, moves to the next, or skips the blank between two classes that differ.
The likelihood is the sum over all paths from the first state to the last.
"""

import math
from functools import reduce

from graphc._composites.activations import log_softmax, masked_softmax
from graphc._composites.indexing import as_integers
from graphc._composites.math import is_nonzero, truncated
from graphc._composites.reductions import reduce_max, reduce_min, reduce_sum
from graphc._composites.sequences import is_within, step_of
from graphc._ir.attributes import IndexMode
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat, narrow, reshape, transpose
from graphc._ir.primitives.custom import with_gradient
from graphc._ir.primitives.elementwise import (
    add,
    broadcast,
    coordinates,
    equal,
    exp,
    full,
    greater,
    greater_equal,
    log,
    maximum,
    minimum,
    multiply,
    negate,
    select,
    subtract,
)
from graphc._ir.primitives.indexing import gather
from graphc._ir.types import capacity

_NEVER = -math.inf  # the logarithm of a probability of 0


def lengths_before(padding: int, labels: Node) -> Node:
    """For each row of floats, how many come before the first that is `padding`."""
    places = select(equal(truncated(labels), padding), coordinates(1, labels), labels.shape[1])
    return reshape(reduce_min(places, [1]), labels.shape[:1])


def ctc_loss(
    scores: Node, labels: Node, blank: int, lengths: Node | None, label_lengths: Node
) -> Node:
    """The negative log-likelihood of each row of `labels`, given scores of (steps, batch, classes).

    Labels have the type of the scores. The loss is 0 for a label that needs more steps than there
    are, and NaN for one that names no class.
    """
    steps, batch, classes = scores.shape
    is_step = full(1, like=coordinates(0, scores))
    if lengths:
        is_step = is_within(reshape(lengths, (1, batch, 1)), 0, scores)
        scores = select(is_step, scores, 0)  # a NaN in the padding would reach the gradient
    labels = truncated(labels)
    is_class = is_within(reshape(label_lengths, (batch, 1)), 1, labels)
    labels = select(is_class, labels, blank)

    states = _between_blanks(labels, blank)
    by_class = transpose(log_softmax(scores, 2), [1, 2, 0])
    emissions = transpose(gather(by_class, as_integers(states), IndexMode.CLIP), [2, 0, 1])
    may_skip = multiply(_differ(states, blank), _differ(states, _shifted(states, 2, blank)))
    length = reduce_sum(is_class, [1])
    past_end = subtract(coordinates(1, states), multiply(length, 2))
    loss = _negative_log_likelihood(emissions, may_skip, is_step, past_end)

    repeats = multiply(is_class, equal(labels, _shifted(labels, 1, math.nan)))
    available = reshape(reduce_sum(is_step, [0]), (is_step.shape[1], 1)) if lengths else steps
    loss = select(greater(add(length, reduce_sum(repeats, [1])), available), 0, loss)
    is_known = reduce_min(minimum(greater_equal(labels, 0), greater(classes, labels)), [1])
    return reshape(multiply(loss, select(is_known, 1, math.nan)), (batch,))


def _between_blanks(labels: Node, blank: int) -> Node:
    batch, count = labels.shape
    column = reshape(labels, (batch, count, 1))
    pairs = reshape(concat([full(blank, like=column), column], 2), (batch, 2 * count))
    return concat([pairs, full(blank, like=_columns(labels, 0, 1))], 1)


def _negative_log_likelihood(
    emissions: Node, may_skip: Node, is_step: Node, past_end: Node
) -> Node:
    """`past_end` is how far each state lies beyond the last one of its label."""
    first = broadcast(select(coordinates(1, may_skip), _NEVER, 0), may_skip.shape)
    arrivals, last = _sweep(emissions, may_skip, is_step, first, direction=1)
    endings = select(maximum(equal(past_end, 0), equal(past_end, -1)), last, _NEVER)
    shift = _finite_or_zero(reduce_max(endings, [1]))
    value = negate(add(shift, log(reduce_sum(exp(subtract(endings, shift)), [1]))))
    return with_gradient(value, _gradient, emissions, arrivals, may_skip, is_step, past_end)


def _gradient(
    head: Node,
    _: Node,
    emissions: Node,
    arrivals: Node,
    may_skip: Node,
    is_step: Node,
    past_end: Node,
) -> Node:
    """Minus the share of the paths that pass through each state at each step.

    Each step is normalised by itself, which cancels the rounding that its states have in common.
    """
    last = select(past_end, _NEVER, 0)
    departures, _ = _sweep(emissions, _shifted(may_skip, -2, 0), is_step, last, direction=-1)
    shares = masked_softmax(add(add(arrivals, emissions), departures), 2)
    return select(is_step, multiply(shares, negate(reshape(head, (1, *head.shape)))), 0)


def _sweep(
    emissions: Node, may_skip: Node, is_step: Node, paths: Node, direction: int
) -> tuple[Node, Node]:
    """The paths that reach each state at each step, before they emit, and those after the last.

    With a direction of -1, paths run backward through both the steps and the states.
    """
    arrivals = []
    for step in range(capacity(emissions.shape[0]))[::direction]:
        near, far = _neighbours(paths, direction)
        terms = paths, near, select(may_skip, far, _NEVER)
        shift = _finite_or_zero(reduce(maximum, terms))
        arrival = add(shift, log(reduce(add, (exp(subtract(x, shift)) for x in terms))))
        paths = select(step_of(is_step, step), add(arrival, step_of(emissions, step)), paths)
        arrivals.append(arrival)
    return reshape(concat(arrivals[::direction], 0), emissions.shape), paths


def _neighbours(paths: Node, direction: int) -> tuple[Node, Node]:
    """Those one and two states back, as views of one padded tensor."""
    count = capacity(paths.shape[1])
    padded = concat([full(_NEVER, like=_columns(paths, 0, 2)), paths][::direction], 1)
    return _columns(padded, 1, count), _columns(padded, 1 - direction, count)


def _shifted(x: Node, distance: int, value: float) -> Node:
    """Each row moves to the right, and `value` fills what it leaves."""
    filling = full(value, like=_columns(x, 0, abs(distance)))
    padded = concat([filling, x] if distance > 0 else [x, filling], 1)
    return _columns(padded, max(-distance, 0), capacity(x.shape[1]))


def _columns(x: Node, start: int, count: int) -> Node:
    return narrow(x, 1, start, count)


def _differ(x: Node, y: Node | int) -> Node:
    return is_nonzero(subtract(x, y))


def _finite_or_zero(highest: Node) -> Node:
    return select(equal(highest, _NEVER), 0, highest)
