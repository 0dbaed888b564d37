"""Holds one random network, bound in a random way, against the plain reference."""

from contextlib import nullcontext
from dataclasses import fields, replace
from unittest import mock

import numpy as np

import graphc as mx
from backends.cpu.backend import CpuBackend
from graphc._runtime import targets
from tests.compiler.random_graphs.checking import checking
from tests.compiler.random_graphs.growing import SMALL, Grower
from tests.compiler.random_graphs.repeats import compare_repeats
from tests.compiler.random_graphs.reshaping import LONG, ReshapingGrower
from tests.support.harness import (
    PLAIN,
    TOLERANCES,
    assert_close,
    assert_same_results,
    bind,
    draw,
    fill_like_a_network,
    heads_for,
)
from tests.support.tiling import forced_tiles

SWITCHES = [field.name for field in fields(mx.Optimizations) if field.default]
EARLIER_GRADIENT = 3


class Trial:
    optimizations, grower = mx.Optimizations(), Grower

    def __init__(self, random, dtype, scale=SMALL):
        self.dtype = dtype
        with mx.name.NameManager():
            grower = self.grower(random, is_smooth=dtype == "float32", scale=scale)
            self.symbol, self.rowless = grower.network()
        self.batches = [random.choice((2, 3, 1, 5)) for _ in range(random.randint(1, 3))]
        requests = random.choice([["write"], ["write", "add", "null"], ["add"], ["null"]])
        self.requests = {name: random.choice(requests) for name in self.symbol.list_arguments()}
        self.tightness = random.choice((None, None, "min", random.random()))
        self.switched_off = random.choice([None] * 3 * len(SWITCHES) + SWITCHES)
        self.threads = random.choice((1, 2, 3, 5))
        self.is_watched, self.seed = random.random() < 0.6, random.randint(0, 999)
        self.weight_block_bytes = random.choice((2**11, 2**22, 2**22))

    def __str__(self):
        settings = {key: value for key, value in vars(self).items() if key != "symbol"}
        return f"{self.symbol.debug_str()}\n{settings}"

    def shapes(self, rows):
        return {name: (rows, *shape) for name, shape in self.rowless.items()}

    def check(self, context):
        usual = targets.backend_for

        def backend_for(*arguments):
            backend = usual(*arguments)
            if not isinstance(backend, CpuBackend):
                return backend
            return replace(
                backend,
                threads=self.threads,
                min_elements_per_thread=16,
                weight_block_bytes=self.weight_block_bytes,
            )

        watching = checking() if self.is_watched and context.device_type != "gpu" else nullcontext()
        with mock.patch.object(targets, "backend_for", backend_for), watching:
            results = list(self._run(context))
        for _, values, actual in results:
            reference = self._reference(values, "float64")
            self._compare(values, actual, self._step(reference, {}))
        self._check_differences(reference, values)
        if self.tightness and set(self.requests.values()) != {"null"}:
            compare_repeats(results[-1][0])

    def _compare(self, values, actual, expected):
        try:
            assert_same_results(actual, expected, TOLERANCES[self.dtype])
        except AssertionError:
            if self.dtype == "float64":
                raise
            self._check_cancellation(values, actual, expected)

    def _reference(self, values, dtype):
        options = {"grad_req": self.requests, "optimizations": PLAIN}
        return bind(self.symbol, values, mx.reference(), dtype, **options)

    def _check_cancellation(self, values, actual, expected):
        """Large terms may cancel, as for a bias before a norm. NumPy's float32 shows how far."""
        rounded = self._step(self._reference(values, "float32"), {})
        for name, exact in expected.items():
            lost = abs(rounded[name] - exact).max() / max(1, abs(exact).max())
            assert_close(actual[name], exact, TOLERANCES["float32"] + 10 * lost, name)

    def _run(self, context):
        """For each batch, the executor, the values that it starts from and its results."""
        options = {
            "grad_req": self.requests,
            "optimizations": replace(
                self.optimizations, **dict.fromkeys(filter(None, [self.switched_off]), False)
            ),
        }
        budget = self._budget(context, options)
        values = fill_like_a_network(self.symbol, self.seed, **self.shapes(self.batches[0]))
        executor = bind(self.symbol, values, context, self.dtype, memory_budget=budget, **options)
        for number, rows in enumerate(self.batches):
            inputs = draw(self.shapes(rows), self.seed + number)
            states = {name: x.asnumpy() for name, x in executor.aux_dict.items()}
            yield executor, values | inputs | states, self._step(executor, inputs)
            assert not isinstance(budget, int) or executor.memory_plan.total_bytes <= budget

    def _budget(self, context, options):
        """One that every batch can meet."""
        if not isinstance(self.tightness, float):
            return self.tightness
        types = dict.fromkeys(self.rowless, self.dtype)

        def total_bytes(rows, budget):
            settings = options | self.shapes(rows) | {"type_dict": types, "memory_budget": budget}
            return self.symbol.plan(context, **settings).total_bytes

        least = max(total_bytes(rows, "min") for rows in set(self.batches))
        return least + int(self.tightness * max(total_bytes(max(self.batches), None) - least, 0))

    def _step(self, executor, inputs):
        gradients = [name for name, request in self.requests.items() if request != "null"]
        mx.random.seed(self.seed)
        outputs = executor.forward(bool(gradients), **inputs)
        results = {f"output {n}": output.asnumpy() for n, output in enumerate(outputs)}
        for name in gradients:
            executor.grad_dict[name][:] = EARLIER_GRADIENT
        executor.backward(heads_for(outputs))
        results |= {f"gradient of {name}": executor.grad_dict[name].asnumpy() for name in gradients}
        results |= {name: state.asnumpy() for name, state in executor.aux_dict.items()}
        return results | {f"prediction {n}": x.asnumpy() for n, x in enumerate(executor.forward())}

    def _check_differences(self, reference, values):
        """Along one random direction through all the arguments that have gradients."""
        gradients = {
            name: reference.grad_dict[name].asnumpy() - EARLIER_GRADIENT * (request == "add")
            for name, request in self.requests.items()
            if request != "null"
        }
        directions = draw({name: x.shape for name, x in gradients.items()}, self.seed + 1000)
        terms = [gradients[name] * directions[name] for name in gradients]
        heads = [
            np.ones_like(head) if name.startswith("makeloss") else head
            for name, head in zip(
                self.symbol.list_outputs(), heads_for(reference.outputs), strict=True
            )
        ]

        def objective(step):
            mx.random.seed(self.seed)
            moved = {
                name: values[name] + step * direction for name, direction in directions.items()
            }
            pairs = zip(reference.forward(True, **moved), heads, strict=True)
            return sum(np.vdot(output.asnumpy(), head) for output, head in pairs)

        slope, scale = sum(x.sum() for x in terms), 1 + sum(abs(x).sum() for x in terms)
        # A step may cross a kink, but not all of these will.
        slopes = ((objective(step) - objective(-step)) / (2 * step) for step in (1e-6, 1e-7, 1e-8))
        assert not terms or any(abs(x - slope) < 1e-6 * scale for x in slopes), "finite differences"


class MixedTrial(Trial):
    optimizations = mx.Optimizations(bfloat16=True)

    def __init__(self, random, scale=SMALL):
        super().__init__(random, "float32", scale)

    def _compare(self, values, actual, expected):
        """Errors grow as NumPy's do in float32, from a unit that is 2**16 times larger.

        One small tensor's error says little of that growth, so those of a kind are taken together.
        """
        rounded = self._step(self._reference(values, "float32"), {})
        for kind in "output", "gradient", "prediction":
            found, single, exact = (
                np.concatenate([[0], *(x[name].ravel() for name in x if name.startswith(kind))])
                for x in (actual, rounded, expected)
            )
            error, lost, size = map(np.linalg.norm, (found - exact, single - exact, exact))
            assert error <= 2**-7 * size + 4 * 2**16 * lost, kind


class TiledTrial(Trial):
    """Its axes, its loops, their counts of tiles and what they recompute are drawn too."""

    grower = ReshapingGrower

    def __init__(self, random, dtype, scale=LONG):
        Trial.__init__(self, random, dtype, scale)
        self.tightness, self.tiling_seed = None, random.randrange(2**32)
        self.is_watched = random.random() < 0.1  # that takes time in the square of the tiles
        if self.switched_off in ("tile", "recompute", "reuse_memory"):
            self.switched_off = None

    def _run(self, context):
        with forced_tiles(self.tiling_seed):
            yield from super()._run(context)

    def _check_differences(self, reference, values):
        """The other trials hold the reference against finite differences."""


class MixedTiledTrial(TiledTrial, MixedTrial):
    def __init__(self, random, scale=LONG):
        super().__init__(random, "float32", scale)
