"""A partition with its plans, and the means to run them."""

import weakref
from collections.abc import Collection, Mapping

import torch

from graphc._compiler.budget import shortage
from graphc._ir.primitives.boundary import ArrayKey
from graphc._ir.program import Phase
from graphc._runtime.borrowing import BorrowingRunner
from graphc._runtime.devices import device_able_to_run, device_for
from graphc._support.cache import LruCache
from graphc._support.units import exact_bytes
from graphc.base import MemoryBudgetError
from graphc.torch import _devices
from graphc.torch._memory import Arena, ModelMemory
from graphc.torch._options import Options
from graphc.torch._planning import Plan, Planner
from graphc.torch._translation import Heads, Partition

Arrays = dict[ArrayKey, torch.Tensor]

_MAX_PLANS = 8  # of one partition, which differ in their heads and their share of the budget
_OTHER_GRADIENTS = (
    "The weights have gradients already, or will get them from another call, so this call's share "
    "no memory with saved values. Unless you accumulate, call zero_grad() before the forward pass."
)


class CompiledPartition:
    def __init__(self, partition: Partition, options: Options, memory: ModelMemory) -> None:
        self.partition, self.options, self.memory = partition, options, memory
        self.heads = partition.all_heads  # those of the latest backward pass
        self.requests = partition.requests(self.heads)
        self.plan: Plan | None = None  # the latest
        self._weight: weakref.ref[torch.Tensor] | None = None
        self._context = _devices.context_of(partition.device)
        self._planner = Planner(partition, options, self._context)
        self._plans = LruCache[Plan](_MAX_PLANS, lambda _: 1)
        self._runner = BorrowingRunner(device_for(self._context))

    @property
    def has_model(self) -> bool:
        """False once the weights that it last ran on are gone. Dynamo keeps its code anyway."""
        return self._weight is None or self._weight() is not None

    def note_weights(self, weights: Collection[torch.Tensor]) -> None:
        self._weight = next(map(weakref.ref, weights), None)

    def planned(self, heads: Heads, other_bytes: int, *, is_sole: bool) -> Plan:
        """`is_sole` says that the weights have no other gradients, and that none are to come."""
        is_sole |= not heads  # with no gradients, one plan serves both
        key = heads, other_bytes, is_sole, torch.get_num_threads(), _devices.precisions()
        self.plan = self._plans.get(key, lambda: self._checked(heads, other_bytes, is_sole))
        return self.plan

    def _checked(self, heads: Heads, other_bytes: int, is_sole: bool) -> Plan:
        """The operating system would grant too much memory, and kill the process later."""
        try:
            plan = self._planner.plan(heads, other_bytes, is_sole=is_sole)
        except MemoryBudgetError as error:
            if not is_sole and self.options.switches.get("place_gradients", True):
                error.args = (f"{error}\n{_OTHER_GRADIENTS}",)
            raise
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
        self,
        plan: Plan,
        phase: Phase,
        arena: Arena,
        arrays: Mapping[ArrayKey, torch.Tensor],
        seed: int,
    ) -> None:
        addresses = tuple(map(torch.Tensor.data_ptr, arrays.values()))
        arena_address = arena.memory.data_ptr()
        with self.memory.queue.running_in(arena.memory):
            self._runner.run(plan.executable, phase, arena_address, arrays.keys(), addresses, seed)
