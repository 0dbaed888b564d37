"""Placed gradients on every back end. tests/torch has what their caller must do."""

import numpy as np

from graphc._compiler import pipeline
from graphc._compiler.options import Optimizations
from graphc._composites.linear import dense
from graphc._ir.graph import Graph
from graphc._ir.primitives.boundary import PLACED_GRADIENTS, ArrayKey, Role, load, store
from graphc._ir.primitives.elementwise import tanh
from graphc._ir.program import GradientRequest, Program
from graphc._ir.types import TensorType
from graphc._runtime.arena import Arena
from graphc._runtime.buffers import Buffer, Version
from graphc._runtime.devices import HOST, device_for
from graphc._runtime.loaded import LoadedExecutable
from graphc._runtime.targets import backend_for
from tests.support.harness import assert_close

ROWS, WIDTHS = 48, (16, 16, 16, 64, 128, 128, 128)


def build(is_movable):
    graph, requests = Graph(), {}
    x = load(graph, ArrayKey(Role.ARGUMENT, "data"), TensorType((ROWS, WIDTHS[0]), "float32"))
    for number, width in enumerate(WIDTHS):
        kind = TensorType((width, x.shape[1]), "float32")
        requests[f"w{number}"] = GradientRequest(kind, is_movable=is_movable)
        x = tanh(dense(x, load(graph, ArrayKey(Role.ARGUMENT, f"w{number}"), kind)))
    return Program((store(x, ArrayKey(Role.OUTPUT, "0")),), requests=requests)


def gradients(executable, device):
    memory, random = {}, np.random.default_rng(0)
    for key, (shape, dtype) in sorted(executable.signature.types.items(), key=lambda x: str(x[0])):
        values = random.normal(0, 0.2, shape).astype(dtype)
        memory[key] = device.take(values.reshape(-1).view(np.uint8))
    placed = memory[PLACED_GRADIENTS] = device.allocate(executable.placed_gradient_bytes)
    for key, start in executable.gradient_offsets.items():
        memory[key] = placed[start : start + len(memory[key])]
    arena = Arena(device)
    arena.reserve(executable.arena_bytes, executable.pack_bytes)
    loaded = LoadedExecutable(
        executable, arena, {x: Buffer(y, Version()) for x, y in memory.items()}
    )
    loaded.backward(loaded.forward(sizes={}, seed=0), sizes={})
    return {x: HOST.take(y).view("float32") for x, y in memory.items() if x.role is Role.GRADIENT}


def test_placed_gradients_have_the_same_values_in_less_memory(context):
    target = backend_for(context, Optimizations())
    plain, placed = (
        pipeline.compile(build(x), target, pipeline.CompileOptions()) for x in (False, True)
    )
    assert not plain.gradient_offsets
    assert placed.gradient_offsets
    assert placed.arena_bytes < plain.arena_bytes
    expected, actual = (gradients(x, device_for(context)) for x in (plain, placed))
    for key in expected:
        assert_close(actual[key], expected[key], 0)
