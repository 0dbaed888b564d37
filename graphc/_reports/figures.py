"""The totals and copies of a plan, which are cheap since they need no record for each tensor."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from graphc._compiler.executable import Executable
from graphc._frontend.network.layers import Entry
from graphc._frontend.network.weights import weight_names
from graphc._frontend.specialization import Specialization
from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._reports.copies import record_copies
from graphc._reports.document import CopyRecord, FallbackRecord
from graphc._reports.parts import Parts, find_parts
from graphc._support.concurrency import cached_property
from graphc.context import Context


@dataclass(frozen=True)
class Figures:
    """An executable, with what its front end knows of it."""

    executable: Executable
    bound_bytes: Mapping[ArrayKey, int]
    _: KW_ONLY
    is_train: bool
    context: Context
    budget_bytes: int | None
    weights: Container[str]  # among the arguments
    output_names: Sequence[str]
    naive_bytes: int  # with a buffer for each operator's result, and for its gradient
    pack_bytes: int = 0
    spare_bytes: int = 0
    fallbacks: Sequence[FallbackRecord] = ()

    @property
    def arena_bytes(self) -> int:
        return self.executable.assignment.arena_bytes

    @cached_property
    def array_bytes(self) -> Mapping[ArrayKey, int]:
        # Packs that last for one phase are allocated with the arena, but are none of its regions.
        executable = self.executable
        repack_bytes = executable.arena_bytes - executable.assignment.results_offset_bytes
        others = {
            ArrayKey(Role.PACK, "packed weights"): self.pack_bytes + repack_bytes,
            ArrayKey(Role.SPARE, "kept for other shapes"): self.spare_bytes,
        }
        bound = executable.without_placed(self.bound_bytes)
        return bound | {key: size for key, size in others.items() if size}

    @property
    def total_bytes(self) -> int:
        return self.arena_bytes + sum(self.array_bytes.values())

    @cached_property
    def parts(self) -> Parts:
        return find_parts(self.executable)

    @cached_property
    def copies(self) -> list[CopyRecord]:
        return record_copies(self.executable, self.parts)


def figures_of(specialization: Specialization, spare_bytes: int) -> Figures:
    """A snapshot, which does not change if the specialization compiles other modes later."""
    mode, network = specialization.largest_mode, specialization.network
    return Figures(
        specialization.executable(mode),
        specialization.array_bytes(),
        is_train=mode.is_train,
        context=specialization.context,
        budget_bytes=specialization.budget.limit_bytes,
        weights=weight_names(network.layers),
        output_names=[entry.name for entry in network.declared],
        naive_bytes=_naive_bytes(specialization),
        pack_bytes=specialization.pack_bytes,
        spare_bytes=spare_bytes,
    )


def _naive_bytes(specialization: Specialization) -> int:
    network = specialization.network
    outputs = set(network.outputs)
    has_gradient: set[Entry] = {network.arguments[name] for name in specialization.requests}
    total = 0
    for layer in network.layers:
        if not has_gradient.isdisjoint(layer.inputs):
            has_gradient.update(layer.outputs)
        for entry in layer.outputs:
            if layer.operator and entry not in outputs:
                total += network.size_bytes(entry) * (1 + (entry in has_gradient))
    return total
