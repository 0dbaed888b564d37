"""Runs a schedule: its partitions, what is left to PyTorch, and the writes to its inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import torch

from graphc._support.concurrency import cached_property
from graphc.torch._calls import call
from graphc.torch._compiled import CompiledPartition
from graphc.torch._partitioning import Schedule
from graphc.torch._saving import preserve
from graphc.torch._trace import Value
from graphc.torch._translation import Partition


class CompiledTrace:
    def __init__(
        self, schedule: Schedule, compile_partition: Callable[[Partition], CompiledPartition]
    ) -> None:
        self._schedule, trace = schedule, schedule.trace
        steps = schedule.steps
        self._compiled = {x: compile_partition(x) for x in steps if isinstance(x, Partition)}
        last_readers = {
            value: step
            for step in steps
            for value in (step.inputs if isinstance(step, Partition) else step.operands)
        }
        kept = {*trace.inputs, *(x.base for x in trace.outputs), *(x.value for x in trace.writes)}
        self._dying = defaultdict[object, list[Value]](list)
        for value in last_readers.keys() - kept:
            self._dying[last_readers[value]].append(value)
        # A backward pass may need what such an input held before it was written to.
        has_backward = any(x.requests for x in self._compiled.values()) or schedule.fallbacks
        exposed = {x.destination for x in schedule.writes}
        exposed.update(x for partition in self._compiled for x in _cloned_inputs(partition))
        self._cloned = [x for x in exposed if has_backward and x in last_readers]
        self._written = {x.destination for x in trace.writes}
        self._input_spans = [(x.metadata.span_bytes, x in self._written) for x in trace.inputs]

    @cached_property
    def _constants(self) -> dict[Value, torch.Tensor]:
        tensors: dict[Value, torch.Tensor] = {}
        with torch.inference_mode(False):
            for operation in self._schedule.folded:
                operation.run(tensors)
        return {x: tensors[x] for own in self._compiled for x in own.inputs if x in tensors}

    def writes_to_alias(self, inputs: Sequence[torch.Tensor]) -> bool:
        """Whether it would write to an input that overlaps another. The trace has them apart."""
        if not self._written:
            return False
        spans = sorted(zip(map(torch.Tensor.data_ptr, inputs), self._input_spans, strict=True))
        end = written_end = 0
        for start, (size_bytes, is_written) in spans:
            if size_bytes and start < (end if is_written else written_end):
                return True
            end = max(end, start + size_bytes)
            written_end = max(written_end, (start + size_bytes) * is_written)
        return False

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The trace has its casts and detaches in it, so it runs in a mode that adds none."""
        trace = self._schedule.trace
        given = dict(zip(trace.inputs, inputs, strict=True))
        with torch.enable_grad(), torch._C._DisableAutocast():
            tensors = self._compute(given)
            self._write(given, tensors)
            bases = {x.base: x.metadata for x in trace.outputs if x.base not in given}
            given |= {base: metadata.conformed(tensors[base]) for base, metadata in bases.items()}
            outputs = []
            for base, _, views in trace.outputs:
                outputs.append(given[base])
                for view in views:
                    outputs[-1] = view(outputs[-1])
        return outputs

    def _compute(self, given: dict[Value, torch.Tensor]) -> dict[Value, torch.Tensor]:
        tensors = given | {value: given[value].clone() for value in self._cloned}
        for step in self._schedule.steps:
            if isinstance(step, Partition):
                results = call(self._compiled[step], tensors | self._constants)
                tensors.update(zip(step.outputs, results, strict=True))
                del results
            else:
                step.run(tensors)
            for value in self._dying.get(step, ()):
                tensors.pop(value, None)
        return tensors

    def _write(self, given: dict[Value, torch.Tensor], tensors: dict[Value, torch.Tensor]) -> None:
        preserve([given[x.destination] for x in self._schedule.writes])
        for destination, value, is_recorded in self._schedule.writes:
            if is_recorded:
                given[destination].copy_(tensors[value])
            else:
                given[destination].data.copy_(tensors[value].detach())
                torch.autograd.graph.increment_version(given[destination])
        if increments := self._schedule.increments:
            counters, steps = zip(*increments, strict=True)
            torch._foreach_add_([given[counter] for counter in counters], list(steps))


def _cloned_inputs(partition: Partition) -> Iterator[Value]:
    """A model clones what will be written to, such as a queue, but a partition elides clones."""
    for operation in partition.operations:
        if operation.name == "clone.default":
            (value,), (result,) = operation.operands, operation.results
            while value.producer and value.producer.name == "detach.default":
                (value,) = value.producer.operands
            if value.producer is None and value.metadata == result.metadata:
                yield value
