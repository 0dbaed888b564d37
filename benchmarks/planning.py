"""The tables of what the compiler plans, and how long that takes. None of them runs a step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

import graphc as mx
from benchmarks.networks import NETWORKS, Shape, weight_gradients
from benchmarks.tables import Row, mebibytes
from benchmarks.tiles import UNET_WIDTHS

T = TypeVar("T")

_WITHOUT_TILES = mx.Optimizations(tile=False)
_BUDGETS_MIB = {"densenet-bc-100": 192, "densenet-264": 600, "densenet-bc-1000": 900}
_WORDS, _UNITS, _LAYERS, _SENTENCES = 2000, 200, 2, 32


def _timed(work: Callable[[], T]) -> tuple[T, str]:
    mx.zoo.densenet(10).plan(data=(1, 3, 8, 8))  # so that no row pays for importing the back end
    start_s = perf_counter()
    result = work()
    return result, f"{perf_counter() - start_s:.1f} s"


def plans(networks: Sequence[str]) -> Iterator[Row]:
    yield (
        *("Network", "Batch", "`total_bytes`", "`arena_bytes`", "Arena over live at the peak"),
        *("`naive_bytes`", "In a Module", "In bfloat16", "For a GPU"),
    )
    for name in networks or NETWORKS:
        network = NETWORKS[name]
        symbol, shape = network.symbol(), network.data_shape()
        make = partial(symbol.plan, grad_req=weight_gradients(symbol), data=shape)
        plan, mixed = make(), make(optimizations=mx.Optimizations(bfloat16=True))
        others = _module_bytes(symbol, shape), mixed.total_bytes, make(mx.gpu()).total_bytes
        yield (
            *(name, str(network.training_batch)),
            *map(mebibytes, (plan.total_bytes, plan.arena_bytes)),
            f"{plan.arena_bytes / plan.lower_bound_bytes:.3f}",
            *map(mebibytes, (plan.naive_bytes, *others)),
        )


def _module_bytes(symbol: mx.sym.Symbol, data_shape: Shape) -> int:
    shapes = symbol.infer_shape(data=data_shape)[0]
    assert shapes
    arguments = zip(symbol.list_arguments(), shapes, strict=True)
    labels = [(name, shape) for name, shape in arguments if name.endswith("label")]
    module = mx.mod.Module(symbol, label_names=[name for name, _ in labels])
    module.bind([("data", data_shape)], labels)
    return module.memory_plan.total_bytes


def planning(networks: Sequence[str]) -> Iterator[Row]:
    def seconds(name: str, budget: str | None) -> str:
        network = NETWORKS[name]
        symbol, shape = network.symbol(), network.data_shape()  # a new one has no plans cached
        plan = partial(symbol.plan, mx.cpu(), weight_gradients(symbol), data=shape)
        return _timed(partial(plan, memory_budget=budget))[1]

    yield "Network", "`Symbol.plan`", "Budget", "With that budget"
    for name in networks or _BUDGETS_MIB:
        budget = f"{_BUDGETS_MIB[name]}MiB" if name in _BUDGETS_MIB else "min"
        yield name, seconds(name, None), budget, seconds(name, budget)


def advice(networks: Sequence[str]) -> Iterator[Row]:
    yield "Network", "Batch", "`plan.options()`", "Points", "Largest", "Smallest"
    for name in networks or ["densenet-121"]:
        network = NETWORKS[name]
        symbol = network.symbol()
        plan = symbol.plan(mx.cpu(), weight_gradients(symbol), data=network.data_shape())
        options, seconds = _timed(plan.options)
        totals = [option.total_bytes for option in options]
        ends = map(mebibytes, (max(totals), min(totals)))
        yield name, str(network.training_batch), seconds, str(len(totals)), *ends


def largest_batches(networks: Sequence[str]) -> Iterator[Row]:
    yield "`max_batch` for 2 GiB", "Without tiles", "Search", "With tiles", "Search"
    models = {x: (NETWORKS[x].symbol(), NETWORKS[x].data_shape()) for x in networks} or {
        "U-Net, 256²": (mx.zoo.unet(widths=UNET_WIDTHS), (1, 3, 256, 256)),
        "densenet-121": (mx.zoo.densenet(121), (1, 3, 224, 224)),
    }
    for name, (symbol, (_, *sample)) in models.items():
        requests = weight_gradients(symbol)
        search = partial(symbol.max_batch, "2GiB", mx.cpu(), requests, data=(None, *sample))
        found = (_timed(partial(search, optimizations=x)) for x in (_WITHOUT_TILES, None))
        yield name, *(str(x) for batch_and_seconds in found for x in batch_and_seconds)


def _fused_lstm() -> mx.rnn.BaseRNNCell:
    return mx.rnn.FusedRNNCell(_UNITS, _LAYERS, mode="lstm")


def _stacked_lstm() -> mx.rnn.BaseRNNCell:
    stack = mx.rnn.SequentialRNNCell()
    for layer in range(_LAYERS):
        stack.add(mx.rnn.LSTMCell(_UNITS, prefix=f"lstm{layer}_"))
    return stack


def _language_model(cell: mx.rnn.BaseRNNCell, steps: int) -> mx.sym.Symbol:
    words = mx.sym.Embedding(mx.sym.var("data"), input_dim=_WORDS, output_dim=_UNITS)
    states, _ = cell.unroll(steps, words, merge_outputs=True)
    scores = mx.sym.FullyConnected(mx.sym.reshape(states, shape=(-1, _UNITS)), num_hidden=_WORDS)
    labels = mx.sym.reshape(mx.sym.var("softmax_label"), shape=(-1,))
    return mx.sym.SoftmaxOutput(scores, labels, name="softmax")


def sequences(networks: Sequence[str]) -> Iterator[Row]:
    def seconds(cell: mx.rnn.BaseRNNCell, steps: int, budget: str | None) -> str:
        module = mx.mod.Module(_language_model(cell, steps), memory_budget=budget)
        shape = _SENTENCES, steps
        return _timed(partial(module.bind, [("data", shape)], [("softmax_label", shape)]))[1]

    yield "Cells", "35 steps", "60 steps", '60 steps, `"min"`'
    for name, cell in {"`FusedRNNCell`": _fused_lstm, "`LSTMCell`": _stacked_lstm}.items():
        yield name, *(seconds(cell(), *case) for case in ((35, None), (60, None), (60, "min")))
