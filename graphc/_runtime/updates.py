"""Runs one elementwise rule in place on many arrays, as an optimiser does, in one routine.

Each weight costs one pass over its elements. The numbers that change from step to step are read
from a table, so one kernel serves every weight at every rate.
"""

from collections.abc import Callable, Sequence

import numpy as np

from backends.backend import ARENA, Task
from backends.instructions import Epilogue, Map, Output
from backends.views import View
from graphc._compiler.formulas import write_formula
from graphc._compiler.options import Optimizations
from graphc._ir.graph import Graph, Node
from graphc._ir.primitives.boundary import ArrayKey, Input, Role
from graphc._ir.primitives.elementwise import Elementwise
from graphc._runtime import targets
from graphc._runtime.buffers import Buffer
from graphc._runtime.devices import device_for, explaining_failure
from graphc.context import Context

_TABLE = "settings"

# (settings, a row of arrays) -> the new values of all but the first array
Rule = Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]]


class Update:
    """Each row is a gradient, a weight and its states, of one size and of these `dtypes`.

    The rule computes in float32 or float64, whichever holds them all.
    """

    def __init__(
        self,
        rule: Rule,
        setting_count: int,
        rows: Sequence[Sequence[Buffer]],
        dtypes: Sequence[str],
        context: Context,
    ) -> None:
        dtype = np.result_type(np.float32, *dtypes).name
        self._rows, self._dtype, self._device = rows, dtype, device_for(context)
        item_bytes = np.dtype(dtype).itemsize
        self._table = self._device.allocate(setting_count * len(rows) * item_bytes)
        memory = {_TABLE: self._table, ARENA: self._device.allocate(item_bytes)}
        tasks = []
        for number, row in enumerate(rows):
            shape = (len(row[0].memory) // np.dtype(dtypes[0]).itemsize,)
            arrays = [View(f"{number}.{n}", 0, shape, (1,), dtypes[n]) for n in range(len(row))]
            memory |= {view.buffer: x.memory for view, x in zip(arrays, row, strict=True)}
            offsets = range(number, setting_count * len(rows), len(rows))
            settings = [View(_TABLE, offset, shape, (0,), dtype) for offset in offsets]
            tasks.append(Task(Map(dtype, _traced(rule, settings, arrays, dtype)), 0, 0))
        with explaining_failure(context):
            code = targets.backend_for(context, Optimizations()).assemble(tasks)
            self._routine = code.link(memory, self._device)

    def run(self, settings: Sequence[float | Sequence[float]]) -> None:
        """Each setting is one number, or one for each row."""
        table = np.array([np.broadcast_to(x, len(self._rows)) for x in settings], self._dtype)
        self._device.copy(table.reshape(-1).view(np.uint8), self._table)
        for _, *written in self._rows:
            for buffer in written:
                buffer.version.writes += 1
        self._routine.run({}, seed=0)


def _traced(rule: Rule, settings: Sequence[View], arrays: Sequence[View], dtype: str) -> Epilogue:
    graph, shape = Graph(), arrays[0].shape
    views: dict[Node, View] = {}

    def load(view: View) -> Node:
        node = graph.add(Input(ArrayKey(Role.ARGUMENT, str(len(views)))), [], shape, dtype)
        views[node] = view
        return node

    results = rule([*map(load, settings)], [*map(load, arrays)])
    operands, formula = write_formula(
        results, shape, lambda node: isinstance(node.primitive, Elementwise), views.__getitem__
    )
    return Epilogue(shape, operands, formula, tuple(map(Output, arrays[1:])))
