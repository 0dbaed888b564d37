"""Recurrent layers, unrolled over time. A sequence is (steps, batch, features).

Only the products with the previous state have to wait for the step before them. The product with
the inputs is one for all steps, and so is the gradient of each weight.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from graphc._composites.activations import sigmoid
from graphc._composites.linear import dense
from graphc._composites.sequences import step_of
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import concat, narrow, reshape
from graphc._ir.primitives.custom import sharing_gradient, without_gradient
from graphc._ir.primitives.elementwise import add, multiply, select, subtract, tanh
from graphc._ir.types import capacity

State = Sequence[Node]  # each is (batch, features), and the first is the output of its step


class Linear(NamedTuple):
    weight: Node
    bias: Node | None = None


# Applies a layer to the rows of one step. A cell may apply each of its layers once in a step.
Apply = Callable[[Linear, Node], Node]
# (apply, the step's inputs times their weights, the state before it) -> the state after it
Cell = Callable[[Apply, Node, State], State]


@dataclass(frozen=True)
class Elman:
    hidden: Linear
    activation: Callable[[Node], Node]

    def __call__(self, apply: Apply, inputs: Node, state: State) -> State:
        return [self.activation(add(apply(self.hidden, state[0]), inputs))]


@dataclass(frozen=True)
class Lstm:
    """Its state is (output, cell), and its gates are input, forget, candidate and output."""

    hidden: Linear
    projection: Linear | None = None
    limit: Callable[[Node], Node] = lambda cell: cell

    def __call__(self, apply: Apply, inputs: Node, state: State) -> State:
        output, cell = state
        enters, stays, candidate, leaves = _gates(add(apply(self.hidden, output), inputs), 4)
        cell = add(multiply(sigmoid(stays), cell), multiply(sigmoid(enters), tanh(candidate)))
        cell = self.limit(cell)
        output = multiply(sigmoid(leaves), tanh(cell))
        return [apply(self.projection, output) if self.projection else output, cell]


@dataclass(frozen=True)
class Gru:
    """Its gates are reset, update and candidate. As in cuDNN, the reset follows the product."""

    hidden: Linear

    def __call__(self, apply: Apply, inputs: Node, state: State) -> State:
        new, old = _gates(inputs, 3), _gates(apply(self.hidden, state[0]), 3)
        reset, update = (sigmoid(add(new[gate], old[gate])) for gate in range(2))
        candidate = tanh(add(new[2], multiply(reset, old[2])))
        return [add(multiply(subtract(1, update), candidate), multiply(update, state[0]))]


def _gates(x: Node, count: int) -> list[Node]:
    width = capacity(x.shape[1]) // count
    return [narrow(x, 1, gate * width, width) for gate in range(count)]


def recur(
    cell: Cell,
    entry: Linear,
    sequence: Node,
    initial: State,
    mask: Node | None = None,
    *,
    is_reversed: bool = False,
) -> tuple[Node, State]:
    """The output of every step, and the last state. `entry` is the layer that takes the inputs.

    Where `mask`, of (steps, batch, 1), is 0, the state stays as it is and the output is 0.

    The chain rule would give a weight one gradient for each step. Instead, the steps hand their
    gradients to a product over all of them, which is differentiated but never computed. That
    product reads the rows of every step, so the loop is built twice: once to find them, and once
    to be differentiated. Value numbering merges the two as soon as gradients have been taken.
    """
    steps, batch, features = sequence.shape
    if mask:
        sequence = select(mask, sequence, 0)  # a NaN in the padding would reach the gradients
    inputs = reshape(sequence, (steps * batch, features))
    inputs = reshape(dense(inputs, *entry), (steps, batch, entry.weight.shape[0]))
    order = range(capacity(steps))[:: -1 if is_reversed else 1]

    def unroll(apply: Callable[[int, Linear, Node], Node]) -> tuple[dict[int, Node], State]:
        outputs, state = {}, initial
        for step in order:
            after = cell(partial(apply, step), step_of(inputs, step), state)
            if mask:
                after = [select(step_of(mask, step), *x) for x in zip(after, state, strict=True)]
            outputs[step], state = after[0], after
        return outputs, state

    operands: dict[Linear, dict[int, Node]] = defaultdict(dict)

    def record(step: int, layer: Linear, rows: Node) -> Node:
        operands[layer][step] = rows
        return dense(rows, *layer)

    unroll(record)
    surrogates = {
        layer: dense(without_gradient(_stacked(rows)), *layer) for layer, rows in operands.items()
    }

    def defer(step: int, layer: Linear, rows: Node) -> Node:
        weight, bias = layer
        own = dense(rows, without_gradient(weight), bias and without_gradient(bias))
        whole = reshape(surrogates[layer], (steps, *own.shape))
        return sharing_gradient(own, step_of(whole, step))

    outputs, state = unroll(defer)
    joined = reshape(_stacked(outputs), (steps, *state[0].shape))
    return select(mask, joined, 0) if mask else joined, state


def _stacked(rows: dict[int, Node]) -> Node:
    return concat([rows[step] for step in sorted(rows)], 0)
