"""Runs a partition on PyTorch's tensors, as one node of autograd's graph.

Every tensor is used where it lies, and each call has new outputs and gradients. The backward pass
replays the forward pass, with its seed and without moving any statistic, if it finds that
- another call has taken its arena, or an earlier backward pass has used that up,
- an output that it would read has been written to, or
- other outputs have gradients than were planned for.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphc._compiler.budget import shortage
from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._ir.program import Phase
from graphc._runtime.borrowing import BorrowingRunner
from graphc._runtime.devices import device_able_to_run, device_for
from graphc._support.cache import LruCache
from graphc._support.concurrency import lock_of
from graphc._support.units import exact_bytes
from graphc.base import MXNetError
from graphc.torch import _devices
from graphc.torch._memory import Arena, ModelMemory
from graphc.torch._options import Options
from graphc.torch._planning import Plan, Planner, precisions
from graphc.torch._trace import Value
from graphc.torch._translation import Heads, Partition

Tensors = Sequence[torch.Tensor]

_MAX_PLANS = 8  # of one partition, which differ in their heads and their share of the budget


class CompiledPartition:
    def __init__(self, partition: Partition, options: Options, memory: ModelMemory) -> None:
        self.partition, self.options, self.memory = partition, options, memory
        self.heads = partition.all_heads  # those of the latest backward pass
        self.plan: Plan | None = None  # the latest
        self._weight: weakref.ref[torch.Tensor] | None = None
        self._context = _devices.context_of(partition.device)
        self._planner = Planner(partition, options, self._context)
        self._plans = LruCache[Plan](_MAX_PLANS, lambda _: 1)
        self._runner = BorrowingRunner(device_for(self._context))
        self.requests = partition.requests(self.heads)
        self.array_bytes = sum(partition.array_bytes(self.heads).values())

    @property
    def has_model(self) -> bool:
        """False once the weights that it last ran on are gone. Dynamo keeps its code anyway."""
        return self._weight is None or self._weight() is not None

    def __call__(self, tensors: Mapping[Value, torch.Tensor]) -> Tensors:
        call = _Call(self, tensors)
        self._weight = next(map(weakref.ref, call._weights.values()), None)
        if not self.requests:
            return call.forward()
        outputs: Tensors = _Step.apply(call, *map(tensors.__getitem__, self.requests))
        return outputs

    def planned(self, heads: Heads, other_bytes: int) -> Plan:
        key = heads, other_bytes, torch.get_num_threads(), precisions()
        self.plan = self._plans.get(key, lambda: self._checked(heads, other_bytes))
        return self.plan

    def _checked(self, heads: Heads, other_bytes: int) -> Plan:
        """The operating system would grant too much memory, and kill the process later."""
        plan = self._planner.plan(heads, other_bytes)
        capacity_bytes = device_able_to_run(plan.executable.target, self._context).capacity_bytes
        arrays = plan.budget.array_bytes(plan.executable)
        if (total_bytes := sum(arrays.values()) + plan.executable.arena_bytes) > capacity_bytes:
            problem = (
                f"The plan needs {exact_bytes(total_bytes)}, "
                f"and {self._context} has {exact_bytes(capacity_bytes)}."
            )
            planner = Planner(self.partition, self.options._replace(limit="min"), self._context)
            smallest = planner.plan(heads).executable
            raise shortage(problem, capacity_bytes, arrays, smallest, is_device=True)
        return plan

    def run(
        self, plan: Plan, phase: Phase, arena: Arena, arrays: Mapping[ArrayKey, Any], seed: int
    ) -> None:
        addresses = {key: tensor.data_ptr() for key, tensor in arrays.items()}
        with self.memory.queue.running_in(arena.memory):
            self._runner.run(plan.executable, phase, arena.memory.data_ptr(), addresses, seed)


class _Call:
    def __init__(self, compiled: CompiledPartition, tensors: Mapping[Value, torch.Tensor]) -> None:
        self._compiled, self._partition, self._memory = (
            compiled,
            compiled.partition,
            compiled.memory,
        )
        self._arrays: dict[ArrayKey, torch.Tensor] = {}  # the inputs, and then the saved outputs
        self._weights: dict[Value, torch.Tensor] = {}
        self._held: dict[int, int] = {}
        self._versions: dict[ArrayKey, object] = {}
        self._seed = 0
        self._plan: Plan | None = None
        with torch.no_grad():
            for value, key in self._partition.keys.items():
                tensor = self._arrays[key] = value.metadata.conformed(tensors[value])
                if isinstance(tensor, torch.nn.Parameter):
                    self._weights[value] = tensor

    def held_bytes(self) -> Mapping[int, int]:
        return self._held

    def forward(self) -> Tensors:
        compiled, memory = self._compiled, self._memory
        outputs = self._new_outputs()
        with lock_of(memory):
            self._account(outputs)
            other_bytes = self._other_bytes()
            plan = compiled.planned(compiled.heads, other_bytes)
            self._seed = _devices.draw_seed(self._partition.device) if plan.is_random else 0
            arena = self._acquire(plan, other_bytes)
            compiled.run(plan, Phase.FORWARD, arena, self._arrays | outputs, self._seed)
            if states := [self._arrays[self._partition.keys[x]] for x in self._partition.updates]:
                compiled.run(plan, Phase.UPDATE, arena, self._arrays | outputs, self._seed)
                torch.autograd.graph.increment_version(states)
            if compiled.requests:
                self._save(plan, arena, outputs)
        return tuple(outputs.values())

    def _new_outputs(self) -> dict[ArrayKey, torch.Tensor]:
        numbered = enumerate(self._partition.outputs)
        return {ArrayKey(Role.OUTPUT, str(n)): x.metadata.dense().empty() for n, x in numbered}

    def _save(self, plan: Plan, arena: Arena, outputs: Mapping[ArrayKey, torch.Tensor]) -> None:
        # An output itself would refer to this call through its `grad_fn`, and never be freed.
        self._arrays |= {
            key: x.detach() for key, x in outputs.items() if key in plan.executable.backward_reads
        }
        self._versions = {key: _version(tensor) for key, tensor in self._arrays.items()}
        self._plan = plan
        # Whoever hooks saved tensors, as `checkpoint` around this call does, wants none to be kept.
        is_hooked = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        self._memory.keep(self, arena, is_reserved=not is_hooked)

    def _account(self, outputs: Mapping[ArrayKey, torch.Tensor]) -> None:
        requests = set(self._compiled.requests)
        pending = [x for x in self._memory.pending if isinstance(x, _Call)]
        # Autograd holds one call's gradient of a shared weight until it has the other's.
        shared = {id(weight) for call in pending for weight in call._weights.values()}
        for value, weight in self._weights.items():
            self._memory.note_weight(weight, (value in requests) * (1 + (id(weight) in shared)))
        if self._compiled.options.limit is not None:
            inputs = ((x, self._arrays[key]) for x, key in self._partition.keys.items())
            self._held = {
                y.data_ptr(): x.metadata.span_bytes for x, y in inputs if x not in self._weights
            }
            self._held |= {x.data_ptr(): x.nbytes for x in outputs.values()}

    def _other_bytes(self) -> int:
        """What counts against the budget besides this call's own arrays and the arenas."""
        if not isinstance(self._compiled.options.limit, int):
            return 0
        trained = (x for x in self._compiled.requests if x in self._weights)
        own_bytes = sum(x.metadata.size_bytes for x in (*self._weights, *trained))
        total_bytes = self._memory.bytes_outside_arenas(self)
        return max(total_bytes - own_bytes - sum(self._held.values()), 0)

    def _spare_bytes(self, other_bytes: int) -> int:
        limit = self._compiled.options.limit
        if isinstance(limit, int):
            return limit - self._compiled.array_bytes - other_bytes
        return 0 if limit else sys.maxsize

    def _acquire(self, plan: Plan, other_bytes: int) -> Arena:
        size_bytes, spare_bytes = plan.executable.arena_bytes, self._spare_bytes(other_bytes)
        return self._memory.acquire(self, size_bytes, spare_bytes and max(spare_bytes, size_bytes))

    def backward(self, given: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        compiled, partition, memory = self._compiled, self._partition, self._memory
        if self._plan is None:
            raise MXNetError(
                "Trying to backward through the graph a second time. Specify retain_graph=True "
                "in the first call to backward."
            )
        heads = frozenset(n for n in partition.all_heads if given[n] is not None)
        if not heads:
            return [None] * len(compiled.requests)
        requests = compiled.requests if heads == partition.all_heads else partition.requests(heads)
        with lock_of(memory):
            for value in requests:
                if value in self._weights and self._weights[value].grad is not None:
                    memory.note_weight(self._weights[value], 2)  # the new one is added to the old
            compiled.heads = heads
            plan, arena, arrays = self._restored(self._plan, heads)
            for n in sorted(heads):
                layout = partition.outputs[n].metadata.dense()
                arrays[ArrayKey(Role.HEAD, str(n))] = layout.conformed(given[n])
            gradients = {value: value.metadata.dense().empty() for value in requests}
            arrays |= {partition.gradient_key(x): tensor for x, tensor in gradients.items()}
            compiled.run(plan, Phase.BACKWARD, arena, arrays, self._seed)
            if not torch._C._autograd._get_current_graph_task_keep_graph():
                memory.pending.discard(self)
                self._plan, self._arrays, self._weights = None, {}, {}
        return [gradients.get(value) for value in compiled.requests]

    def _restored(
        self, plan: Plan, heads: Heads
    ) -> tuple[Plan, Arena, dict[ArrayKey, torch.Tensor]]:
        """A plan for these heads, with an arena and arrays that hold its forward pass."""
        changed = [x for x, tensor in self._arrays.items() if _version(tensor) != self._versions[x]]
        other_bytes, saved_bytes = self._other_bytes(), self._memory.saved_bytes(self)
        is_intact = (
            heads == plan.heads
            and saved_bytes is not None
            and saved_bytes <= (self._spare_bytes(other_bytes) or saved_bytes)
            and not any(key.role is Role.OUTPUT for key in changed)
        )
        for key in changed:
            if key.role is Role.ARGUMENT and (
                not is_intact or key in plan.executable.backward_reads
            ):
                raise MXNetError(
                    f"{key.name!r} is needed for gradient computation, but has been modified by an "
                    "inplace operation since the forward pass. Give the compiled model a clone."
                )
        if is_intact:
            return plan, self._acquire(plan, other_bytes), dict(self._arrays)
        plan, arrays = (
            self._compiled.planned(heads, other_bytes),
            self._arrays | self._new_outputs(),
        )
        arena = self._acquire(plan, other_bytes)
        self._compiled.run(plan, Phase.FORWARD, arena, arrays, self._seed)
        return plan, arena, arrays


def _version(tensor: torch.Tensor) -> object:
    """Assigning to `.data` moves no counter, and kernels check no bounds."""
    writes = None if tensor.is_inference() else tensor._version
    return writes, tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(node: Any, call: _Call, *_: torch.Tensor) -> Tensors:
        outputs, heads = call.forward(), call._partition.all_heads
        node.call = call
        node.set_materialize_grads(False)
        node.mark_non_differentiable(*(x for n, x in enumerate(outputs) if n not in heads))
        return outputs

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(node: Any, *heads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise MXNetError(
                "graphc has no gradients of gradients, which create_graph=True asks for. Call the "
                "model itself, and not its compiled form, for that term of the loss."
            )
        return None, *node.call.backward(heads)
