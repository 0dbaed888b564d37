"""The distinct convolutions of a network, their operands, and a check of a few results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import graphc as mx
from backends.instructions import Convolve, Window, channels_last
from backends.sizes import capacities
from backends.views import View, dense_strides
from benchmarks.networks import Network, Shape, weight_gradients
from graphc._ir.program import Phase

# Runs of one convolution in a CUDA graph, so that Python's launch is hidden behind the card's work.
REPEATS = 8
# Each direction, by the tensor whose value or gradient it gives.
DIRECTIONS = {"output": "forward", "data": "data gradient", "weight": "weight gradient"}

_SAMPLED_ELEMENTS = 6


@dataclass(frozen=True)
class Layer:
    data: Shape
    weight: Shape
    output: Shape
    window: Window
    groups: int

    @staticmethod
    def of(forward: Convolve) -> "Layer":
        data, weight, output = (
            capacities(x.shape) for x in (forward.data, forward.weight, forward.epilogue)
        )
        return Layer(data, weight, output, forward.window, forward.groups)

    @property
    def flop_count(self) -> int:
        return 2 * prod(self.output) * prod(self.weight[1:])

    @property
    def views(self) -> dict[str, View]:
        """As a step has them: images with their channels last, and the weight as it is bound."""
        return {
            "data": View(
                "data", 0, self.data, dense_strides(self.data, channels_last(4)), "float32"
            ),
            "weight": View("weight", 0, self.weight, dense_strides(self.weight), "float32"),
            "output": View(
                "output", 0, self.output, dense_strides(self.output, channels_last(4)), "float32"
            ),
        }


class Case(NamedTuple):
    layer: Layer
    result: str  # a key of DIRECTIONS
    uses: int  # in one training step

    @property
    def sampled_elements(self) -> list[Shape]:
        shape = getattr(self.layer, self.result)
        inner = np.random.default_rng(0).integers(shape, size=(_SAMPLED_ELEMENTS - 2, 4)).tolist()
        return [(0, 0, 0, 0), tuple(size - 1 for size in shape), *map(tuple, inner)]


def cases_of(network: Network) -> list[Case]:
    """Those with the most work first."""
    symbol = network.symbol()
    plan = symbol.plan(mx.gpu(), weight_gradients(symbol), data=network.data_shape())
    layers = [
        Layer.of(x)
        for x in (task.instruction for task in plan._executable.tasks(Phase.FORWARD))
        if isinstance(x, Convolve) and not x.transposed
    ]
    counts = Counter(layers)
    return [
        Case(layer, result, counts[layer] - (result == "data" and layer == layers[0]))
        for layer in sorted(counts, key=lambda layer: -layer.flop_count * counts[layer])
        for result in DIRECTIONS
    ]


class Operands:
    """Random elements, of which each layer's tensors take the first."""

    def __init__(self, cases: Sequence[Case]) -> None:
        generator = np.random.default_rng(0)
        self.elements = {
            key: generator.standard_normal(
                max(prod(getattr(case.layer, key)) for case in cases), np.float32
            )
            for key in DIRECTIONS
        }
        self._expected: dict[Case, list[tuple[float, float]]] = {}

    def error(self, case: Case, sampled_values: Sequence[float]) -> float:
        """The worst error, each relative to the 2-norm of its sum's terms. NaN stays NaN."""
        if case not in self._expected:
            all_terms = (self._terms(case, element) for element in case.sampled_elements)
            self._expected[case] = [(x.sum(), max(1, np.sqrt((x * x).sum()))) for x in all_terms]
        sums, scales = np.transpose(self._expected[case])
        return float(np.max(np.abs(sampled_values - sums) / scales))

    def _terms(self, case: Case, element: Shape) -> NDArray[np.float64]:
        layer = case.layer
        data, weight, output = (self._tensor(view) for view in layer.views.values())
        down, across = (_links(case, axis, element[2 + axis]) for axis in (0, 1))
        at = {key: (slice(None), down[key][:, None], across[key]) for key in DIRECTIONS}
        filters, channels = layer.weight[0] // layer.groups, layer.weight[1]
        if case.result == "output":
            first = element[1] // filters * channels
            left = data[element[0], first : first + channels][at["data"]]
            right = weight[element[1]][at["weight"]]
        elif case.result == "data":
            first = element[1] // channels * filters
            left = output[element[0], first : first + filters][at["output"]]
            right = weight[first : first + filters, element[1] % channels][at["weight"]]
        else:
            left = data[:, element[0] // filters * channels + element[1]][at["data"]]
            right = output[:, element[0]][at["output"]]
        terms: NDArray[np.float64] = left.astype(np.float64) * right
        return terms

    def _tensor(self, view: View) -> NDArray[Any]:
        elements = self.elements[view.buffer]
        strides = [stride * elements.itemsize for stride in view.strides]
        return np.ndarray(capacities(view.shape), elements.dtype, elements, 0, strides)


def _links(case: Case, axis: int, position: int) -> dict[str, NDArray[np.intp]]:
    """Along one axis of the image, where each term of a result's position lies in each tensor."""
    layer, window = case.layer, case.layer.window
    outputs, taps = np.indices((layer.output[2 + axis], window.kernel[axis]))
    sources = outputs * window.stride[axis] + taps * window.dilation[axis] - window.padding[axis]
    links = {"output": outputs, "weight": taps, "data": sources}
    is_term = (sources >= 0) & (sources < layer.data[2 + axis]) & (links[case.result] == position)
    return {key: places[is_term] for key, places in links.items()}
