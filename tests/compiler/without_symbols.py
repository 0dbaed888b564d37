"""The smallest front end: it builds a network from nodes, compiles it within a budget and runs it.

tests/project/test_layering.py runs it in a process that cannot have loaded any Symbol code.
"""

import numpy as np

from graphc._compiler import pipeline
from graphc._compiler.budget import Budget
from graphc._compiler.options import Optimizations
from graphc._composites.linear import dense
from graphc._ir.graph import Graph
from graphc._ir.primitives.boundary import ArrayKey, Role, load, store
from graphc._ir.primitives.elementwise import tanh
from graphc._ir.program import GradientRequest, Program
from graphc._ir.types import TensorType
from graphc._runtime.arena import Arena
from graphc._runtime.buffers import Buffer, Version
from graphc._runtime.devices import HOST
from graphc._runtime.loaded import LoadedExecutable
from graphc._runtime.targets import backend_for
from graphc.context import cpu

ROWS, WIDTH, DEPTH = 2048, 16, 8
DATA, WEIGHT = ArrayKey(Role.ARGUMENT, "data"), ArrayKey(Role.ARGUMENT, "weight")
OUTPUT, HEAD = ArrayKey(Role.OUTPUT, "0"), ArrayKey(Role.HEAD, "0")
GRADIENT = ArrayKey(Role.GRADIENT, "weight")


def build():
    graph, weight_type = Graph(), TensorType((WIDTH, WIDTH), "float64")
    x = load(graph, DATA, TensorType((ROWS, WIDTH), "float64"))
    weight = load(graph, WEIGHT, weight_type)
    for _ in range(DEPTH):
        x = tanh(dense(x, weight))
    return Program(outputs=(store(x, OUTPUT),), requests={"weight": GradientRequest(weight_type)})


def run(executable, given):
    arrays = {key: np.zeros(*kind) for key, kind in executable.signature.types.items()} | given
    buffers = {key: Buffer(x.reshape(-1).view(np.uint8), Version()) for key, x in arrays.items()}
    arena = Arena(HOST)
    arena.reserve(executable.arena_bytes, executable.pack_bytes)
    loaded = LoadedExecutable(executable, arena, buffers)
    loaded.backward(loaded.forward(sizes={}, seed=0), sizes={})
    return arrays[OUTPUT], arrays[GRADIENT]


def by_hand(data, weight, head):
    layers, gradient = [data], 0
    for _ in range(DEPTH):
        layers.append(np.tanh(layers[-1] @ weight.T))
    for before, after in zip(layers[-2::-1], layers[:0:-1], strict=True):
        head = head * (1 - after**2)
        gradient, head = gradient + head.T @ before, head @ weight
    return layers[-1], gradient


def main():
    target = backend_for(cpu(), Optimizations())
    plain, smallest = (
        pipeline.compile(build(), target, pipeline.CompileOptions(budget=Budget(limit)))
        for limit in (None, "min")
    )
    assert smallest.arena_bytes < 0.7 * plain.arena_bytes

    random = np.random.default_rng(0)
    given = {x: random.normal(0, 0.3, plain.signature.types[x].shape) for x in (DATA, WEIGHT, HEAD)}
    # An executable is tied to no address, so one can be loaded twice.
    for executable in plain, plain, smallest:
        for actual, expected in zip(run(executable, given), by_hand(*given.values()), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


if __name__ == "__main__":
    main()
