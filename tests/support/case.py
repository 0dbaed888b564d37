"""A row of the table of operator cases."""

from collections.abc import Callable
from dataclasses import dataclass

import graphc as mx
from backends.forking import cached_property
from tests.support.harness import draw, expected_step


@dataclass
class Case:
    symbol: mx.sym.Symbol
    function: Callable
    inputs: dict  # a tuple is a shape to draw; anything else is the values
    loss: Callable | None = None
    constant: tuple = ()  # arguments that must get a gradient of zero

    @cached_property
    def values(self):
        return draw(self.inputs)

    @cached_property
    def expected(self):
        return expected_step(self.function, self.values, self.loss, self.constant)
