"""Divides a trace between graphc and PyTorch.

    for each operation that computes something:
        if graphc lacks it:  PyTorch runs it as soon as its operands are there
        else:                it joins the latest partition, unless it has to wait for PyTorch or
                             needs another device or precision, and then it starts a new one

Views and constants cost nothing, so they are repeated on each side that reads them. A constant that
graphc cannot make, such as a range of integers, is folded: PyTorch computes it once.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from graphc.torch._converters import PRODUCTS
from graphc.torch._operators import running_mean, running_variance
from graphc.torch._trace import Operation, Trace, Value, Write, producers
from graphc.torch._translation import Partition, why_unsupported


class Fallback(NamedTuple):
    operator: str
    layer: str
    reason: str


class Schedule(NamedTuple):
    trace: Trace
    folded: Sequence[Operation]
    steps: Sequence[Operation | Partition]
    increments: Sequence[tuple[Value, int]]  # of counters, such as a norm's of its batches
    writes: Sequence[Write]  # those that neither a partition nor an increment does
    fallbacks: Sequence[Fallback]


@dataclass
class _Stage:
    """A partition in the making, and the operations that PyTorch runs after it."""

    device: torch.device | None = None
    is_bfloat16: bool | None = None  # its products, of which mixed precision rounds all or none
    compiled: list[Operation] = field(default_factory=list)
    eager: list[Operation] = field(default_factory=list)


def schedule(trace: Trace) -> Schedule:
    results = [*(x.base for x in trace.outputs), *(x.value for x in trace.writes)]
    operations = producers(results, lambda _: True)
    reads = Counter([*results, *(x for operation in operations for x in operation.operands)])
    increments = {x: chain for x in trace.writes if (chain := _chain(x, reads, _increments))}
    counting = {x for chain in increments.values() for x in chain}
    operations = [x for x in operations if x not in counting]

    reasons = {x: reason for x in operations if (reason := why_unsupported(x, reads))}
    constants: set[Operation] = set()
    for operation in operations:
        if not operation.is_random and all(x.producer in constants for x in operation.operands):
            constants.add(operation)
    repeated = {x for x in operations if (x.is_view or x in constants) and x not in reasons}
    stages = _stages([x for x in operations if x not in constants], reasons, repeated)

    updates = [x for x in trace.writes if _is_update(x, reads, stages)]
    writes = [x for x in trace.writes if x not in increments and x not in updates]
    needed = {*(x.base for x in trace.outputs), *(x.value for x in writes)}
    steps = _steps(stages, needed, updates, repeated, constants)
    folded = [x for step in steps if isinstance(step, Partition) for x in step.inputs]
    fallbacks = [
        Fallback(x.name.partition(".")[0], x.layer, reason)
        for x, reason in reasons.items()
        if x not in constants
    ]
    counters = [
        (x.destination, sum(y.arguments[1] for y in chain)) for x, chain in increments.items()
    ]
    folded_operations = producers(folded, constants.__contains__)
    return Schedule(trace, folded_operations, steps, counters, writes, fallbacks)


def _chain(
    write: Write, reads: Mapping[Value, int], is_link: Callable[[Operation], bool]
) -> list[Operation]:
    """The operations that lead from an input to its new value, if nothing else reads any of it."""
    chain, value = [], write.value
    while reads[value] == 1 and value.producer and is_link(value.producer):
        chain.append(value.producer)
        value = value.producer.operands[0]
    return chain if value is write.destination and reads[value] == 1 else []


def _increments(operation: Operation) -> bool:
    is_integer = operation.results[0].metadata.dtype is torch.int64
    kinds = [type(x) for x in (*operation.arguments, *operation.keywords.values())]
    return operation.name == "add.Tensor" and is_integer and kinds == [Value, int]


def _moves_statistic(operation: Operation) -> bool:
    return operation.function in (running_mean, running_variance)


def _stages(
    operations: Iterable[Operation], unsupported: Collection[Operation], repeated: set[Operation]
) -> list[_Stage]:
    stages = [_Stage()]  # the first has only what PyTorch runs ahead of all else
    # When each result is there: at 2n after the partition of stage n, at 2n + 1 after all of it.
    times: dict[Operation | None, int] = {}
    for operation in operations:
        ready = max((times.get(x.producer, 0) for x in operation.operands), default=0)
        if operation in repeated:
            times[operation] = ready
        elif operation in unsupported:
            stages[ready // 2].eager.append(operation)
            times[operation] = ready | 1
        else:
            metadata, latest = operation.results[0].metadata, stages[-1]
            is_bfloat16 = metadata.dtype is torch.bfloat16 if operation.name in PRODUCTS else None
            precisions = {is_bfloat16, latest.is_bfloat16} - {None}
            if (
                ready > 2 * (len(stages) - 1)
                or latest.device != metadata.device
                or precisions == {True, False}
            ):
                latest = _Stage(metadata.device)
                stages.append(latest)
            latest.compiled.append(operation)
            latest.is_bfloat16 = latest.is_bfloat16 if is_bfloat16 is None else is_bfloat16
            times[operation] = 2 * (len(stages) - 1)
    return stages


def _is_update(write: Write, reads: Mapping[Value, int], stages: Sequence[_Stage]) -> bool:
    """Whether one partition can do it in place."""
    chain = _chain(write, reads, _moves_statistic) if write.destination.metadata.is_dense else []
    return bool(chain) and any(all(x in stage.compiled for x in chain) for stage in stages)


def _steps(
    stages: Sequence[_Stage],
    results: Collection[Value],
    updates: Sequence[Write],
    repeated: set[Operation],
    constants: set[Operation],
) -> list[Operation | Partition]:
    def with_repeated(
        own: Sequence[Operation], values: Iterable[Value], extra: set[Operation]
    ) -> list[Operation]:
        return sorted([*own, *producers(values, extra.__contains__)], key=lambda x: x.serial)

    def operands(operations: Iterable[Operation]) -> list[Value]:
        return [x for operation in operations for x in operation.operands]

    on_demand = repeated | constants
    last = with_repeated([], results, on_demand)
    needed = {*results, *operands(last)}
    backwards: list[Operation | Partition] = [*reversed(last)]
    for stage in reversed(stages):
        eager = with_repeated(stage.eager, operands(stage.eager), on_demand)
        backwards += reversed(eager)
        needed.update(operands(eager))
        if stage.compiled:
            operations = with_repeated(stage.compiled, operands(stage.compiled), repeated)
            made = {x for operation in operations for x in operation.results}
            inputs = list(dict.fromkeys(x for x in operands(operations) if x not in made))
            outputs = [x for own in stage.compiled for x in own.results if x in needed]
            moved = {x.destination: x.value for x in updates if x.value in made}
            backwards.append(Partition(operations, inputs, outputs, moved, stage.device))
            needed.update(inputs)
    return list(dict.fromkeys(reversed(backwards)))
