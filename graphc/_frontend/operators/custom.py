"""Operators that users write in Python.

A host call has one result, so the outputs come end to end in one vector, as do the gradients.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from graphc._frontend.array import NDArray, array, zeros
from graphc._frontend.operators.definition import Expansion, OpenEnded, operator
from graphc._frontend.operators.rules import PartialShape, RuleError, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import Range, reshape, slice_of
from graphc._ir.primitives.boundary import Input
from graphc._ir.primitives.host import HostCall
from graphc._ir.types import Shape, capacities
from graphc._support.concurrency import cached_property
from graphc.base import MXNetError
from graphc.context import cpu

# The subclasses of `graphc.operator.CustomOpProp`, by their `op_type`.
DESCRIPTIONS: dict[str, Any] = {}


@contextmanager
def _calling(method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RuleError(f"its {method} raised {error!r}") from error


@operator("Custom")
class Custom(OpenEnded):
    """An operator that `mx.operator.register` has named `op_type`. It runs on the host.

    Its inputs come by position or by name, and other keywords go to its class as text.
    """

    op_type: str

    def __post_init__(self) -> None:
        require(
            self.op_type in DESCRIPTIONS,
            f"no operator is registered as {self.op_type!r}; import the code that defines it first",
        )
        require(self.input_names and self.output_names, "it must list an argument and an output")

    @cached_property
    def description(self) -> Any:
        with _calling("constructor"):
            return DESCRIPTIONS[self.op_type](**dict(self.others))

    @cached_property
    def auxiliary_names(self) -> tuple[str, ...]:
        return tuple(self.description.list_auxiliary_states())

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return *self.description.list_arguments(), *self.auxiliary_names

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.description.list_outputs())

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        arguments = inputs[: len(inputs) - len(self.auxiliary_names)]
        if not any(operand.complete for operand in arguments):
            return
        known = [list(capacities(operand.complete or ())) for operand in arguments]
        try:
            with _calling("infer_shape"):
                given, results, *states = self.description.infer_shape(known)
                shapes = [tuple(map(int, x)) for part in (given, *states, results) for x in part]
        except RuleError:
            if all(operand.complete for operand in arguments):
                raise
            return  # it may need a shape that is yet to come
        names = *self.input_names, *self.output_names
        require(len(shapes) == len(names), f"its infer_shape must give a shape for each of {names}")
        for operand, shape, name in zip((*inputs, *outputs), shapes, names, strict=True):
            require(min(shape, default=0) >= 0, f"its infer_shape gave {shape} for {name}")
            operand.unify(shape or None, name)  # which keeps its sizes from varying, too

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        for state in inputs[len(inputs) - len(self.auxiliary_names) :]:
            if not isinstance(state.primitive, Input):  # it would change a widened copy
                raise MXNetError(
                    f"Custom {context.graph.layer!r} cannot keep an auxiliary state in float16. "
                    "Cast its inputs to float32."
                )
        if context.layer_number not in context.kept:
            context.kept[context.layer_number] = _Instance(self, context.graph.layer, inputs)
        instance = context.kept[context.layer_number]
        function = instance.train if context.is_train else instance.predict
        primitive = _Forward(function, False, len(self.auxiliary_names), instance=instance)
        joined = context.graph.add(primitive, inputs, _joined_shape(instance.output_shapes))
        return _parts(joined, instance.output_shapes)


def _joined_shape(shapes: Sequence[Shape]) -> Shape:
    return (sum(prod(capacities(shape)) for shape in shapes),)


def _parts(joined: Node, shapes: Sequence[Shape]) -> list[Node]:
    sizes = [prod(capacities(shape)) for shape in shapes]
    return [
        reshape(slice_of(joined, (Range(start, size),)), shape)
        for start, size, shape in zip(accumulate(sizes, initial=0), sizes, shapes, strict=False)
    ]


class _Instance:
    """One executor's object of the user's class, which is made when it first runs."""

    def __init__(self, custom: Custom, layer: str, inputs: Sequence[Node]) -> None:
        self._description, self._layer, self._dtype = custom.description, layer, inputs[0].dtype
        arguments = inputs[: len(inputs) - len(custom.auxiliary_names)]
        self.argument_shapes = [capacities(x.shape) for x in arguments]
        self.output_shapes = [
            tuple(map(int, shape))
            for shape in self._description.infer_shape([*map(list, self.argument_shapes)])[1]
        ]
        # MXNet's way to ask what backward reads is to number the tensors.
        numbers = iter(range(len(arguments) + 2 * len(self.output_shapes)))
        heads, *others = (
            [next(numbers) for _ in shapes]
            for shapes in (self.output_shapes, self.argument_shapes, self.output_shapes)
        )
        read = self._description.declare_backward_dependency(list(heads), *others)
        self.needs_heads = not set(read).isdisjoint(heads)

    @cached_property
    def _object(self) -> Any:
        shapes = [*map(list, self.argument_shapes)]
        types = [np.dtype(self._dtype).type] * len(shapes)
        return self._description.create_operator(cpu(), shapes, types)

    def train(self, *operands: np.ndarray) -> np.ndarray:
        return self._forward(True, operands)

    def predict(self, *operands: np.ndarray) -> np.ndarray:
        return self._forward(False, operands)

    def _forward(self, is_train: bool, operands: Sequence[np.ndarray]) -> np.ndarray:
        outputs = self._zeros(self.output_shapes)
        with self._inputs(operands) as (arguments, states):
            requests = ["write"] * len(outputs)
            self._object.forward(
                is_train=is_train,
                req=requests,
                in_data=arguments,
                out_data=list(outputs),
                aux=states,
            )
        return _joined(outputs)

    def backward(self, *operands: np.ndarray) -> np.ndarray:
        """Takes the joined heads if it needs them, the joined outputs, and the inputs."""
        head = operands[0] if self.needs_heads else np.zeros_like(operands[0])
        outputs, *inputs = operands[self.needs_heads :]
        gradients = self._zeros(self.argument_shapes)
        with self._inputs(inputs) as (arguments, states):
            self._object.backward(
                req=["write"] * len(gradients),
                out_grad=self._outputs_in(head),
                in_data=arguments,
                out_data=self._outputs_in(outputs),
                in_grad=list(gradients),
                aux=states,
            )
        return _joined(gradients)

    @contextmanager
    def _inputs(
        self, operands: Sequence[np.ndarray]
    ) -> Iterator[tuple[list[NDArray], list[NDArray]]]:
        """Copies, since the user's object may keep them. The states are written back."""
        count = len(self.argument_shapes)
        copies = [array(values, cpu(), self._dtype) for values in operands]
        try:
            yield copies[:count], copies[count:]
        except Exception as error:
            error.add_note(f"This was raised in Custom {self._layer!r}.")
            raise
        for state, values in zip(copies[count:], operands[count:], strict=True):
            values[...] = state._data

    def _zeros(self, shapes: Sequence[tuple[int, ...]]) -> list[NDArray]:
        return [zeros(shape, cpu(), self._dtype) for shape in shapes]

    def _outputs_in(self, joined: np.ndarray) -> list[NDArray]:
        parts = np.split(joined, list(accumulate(map(prod, self.output_shapes))))
        pairs = zip(parts, self.output_shapes, strict=False)
        return [array(part.reshape(shape), cpu(), self._dtype) for part, shape in pairs]


def _joined(arrays: Sequence[NDArray]) -> np.ndarray:
    return np.concatenate([x._data.reshape(-1) for x in arrays])


@dataclass(frozen=True, kw_only=True)
class _Forward(HostCall):
    instance: _Instance

    @property
    def is_loss(self) -> bool:
        return not self.instance.needs_heads

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        shapes = self.instance.argument_shapes
        if index >= len(shapes):
            return None
        call = HostCall(self.instance.backward, False, self.updated_count)
        operands = [*[head] * self.instance.needs_heads, node, *node.inputs]
        # The graph gives the same node for each input, so the user's backward runs once.
        return _parts(node.graph.add(call, operands, _joined_shape(shapes)), shapes)[index]
